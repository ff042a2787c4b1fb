"""One update of an agent: the only code of ours that steps an optimizer."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from seqgym.agents.base import Agent, Loss
from seqgym.agents.losses import episode_mean
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.splitting import pieces, row_counts
from seqgym.agents.statistics import Pooled, weighted
from seqgym.config.schedule import Schedule
from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import UsageError
from seqgym.runs.tensors import Tensors, load_moments, moments, under_prefix, with_prefix
from seqgym.training.checks.nonfinite import describe_nonfinite, not_finite
from seqgym.training.pooling import all_reduce_gradients, pooled_log, share_of

Log = dict[str, Tensor]
_COMMON_LOGS = {
    *("phase", "update", "episodes", "seconds", "training_seconds", "loss", "gradient_norm"),
    *("reward", "length", "capped", "replay_age", "greedy_reward", "entropy", "kl"),
}


class Learner:
    """In a run of several processes each has one, and all take the same steps."""

    def __init__(self, agent: Agent, schedule: Schedule) -> None:
        self.agent, self.schedule = agent, schedule
        self._model, self._ranks = agent.policy.model, agent.world.ranks
        self._groups = (trainable(self._model), trainable(agent))
        if set(self._groups[0]) & set(self._groups[1]):
            raise UsageError(
                "The agent holds the model as an attribute of its own, so it would be trained "
                "twice. Use self.policy.model where it is needed."
            )
        self._parameters = [*self._groups[0], *self._groups[1]]
        self._ranks.broadcast_tensors(self._parameters)  # Another processor may round differently.
        self._optimizer = _optimizer(*self._groups, schedule)

    @property
    def has_changed_model(self) -> bool:
        """False while only the agent's own parameters have had a gradient."""
        return any(parameter in self._optimizer.state for parameter in self._groups[0])

    def learn(self, batch: Batch, update: int) -> list[Log]:
        """Collect from `batch` and take the agent's steps. Returns what is to be logged.

        `batch` is this process's part of the update's.
        """
        agent = self.agent
        agent.update, agent.updates = update, self.schedule.updates
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak"] * self.schedule.rate_factor(update)
        with torch.no_grad():
            experience = agent.collect(batch)
            share, means = share_of(self._ranks, len(batch.indices)), self._episode_log(experience)
            logs = [pooled_log(self._ranks, {k: weighted(v, share) for k, v in means.items()})]
            logs += [self._step(step, batch) for step in steps_of(agent, experience)]
        share_of(self._ranks, None)
        return logs

    def _step(self, experience: Any, batch: Batch) -> Log:
        log, is_finite = self._gradient(experience, self._share(experience, batch), self._ranks)
        if not is_finite:
            raise not_finite(self.agent.update, self._culprit(experience, batch))
        self._optimizer.step()
        if isinstance(experience, Rollout) and experience.age:
            log["replay_age"] = log["loss"].new_tensor(experience.age)
        return log

    def _share(self, experience: Any, batch: Batch) -> float:
        """By the step's own sources, where its arrays show them, since a minibatch has fewer."""
        sizes = row_counts(experience) if self._ranks.world_size > 1 else set()
        return share_of(self._ranks, sizes.pop() if len(sizes) == 1 else len(batch.indices))

    def _culprit(self, experience: Any, batch: Batch) -> str:
        """That of a process whose own gradient is at fault."""

        def is_finite(part: Any) -> bool:
            return self._gradient(part, 1.0, ALONE)[1]

        culprit = describe_nonfinite(experience, batch, self.agent.world.mdp, is_finite)
        return min(self._ranks.all_gather((is_finite(experience), culprit)))[1]

    def _gradient(self, experience: Any, share: float, ranks: Ranks) -> tuple[Log, bool]:
        """Set each parameter's clipped gradient. Returns the log, and whether all is finite."""
        self._optimizer.zero_grad()
        log = pooled_log(ranks, backward(self.agent, experience, self.schedule.accumulate, share))
        all_reduce_gradients(ranks, self._parameters)
        norms = [
            nn.utils.clip_grad_norm_(group, self.schedule.clip, foreach=True)
            if any(parameter.grad is not None for parameter in group)
            else log["loss"].new_zeros(())
            for group in self._groups
        ]
        return log | {"gradient_norm": norms[0]}, bool((log["loss"] + sum(norms)).isfinite())

    def _episode_log(self, experience: Any) -> Log:
        if self.agent.imitates or not isinstance(experience, Rollout):
            return {}
        lengths = experience.mask.sum(dim=-1, keepdim=True)
        last = experience.tokens.gather(-1, lengths - 1)
        log = {"reward": episode_mean(experience.rewards, experience.mask)}
        tokenizer = self.agent.policy.tokenizer
        if not tokenizer.writes_tags:
            log |= {
                "length": lengths.float().mean(),
                "capped": (last != tokenizer.eos_id).float().mean(),
            }
        return log

    def state(self) -> Tensors:
        """What is not a weight, such as a replay buffer, is kept for each process."""
        tensors, own = with_prefix("model", self._model.state_dict()), self.agent.state_dict()
        weights = dict(self.agent.named_parameters(remove_duplicate=False))
        others = self._ranks.all_gather({k: v.cpu() for k, v in own.items() if k not in weights})
        for rank, state in enumerate(others[1:], 1):
            tensors |= with_prefix(f"rank{rank}", state)
        return tensors | with_prefix("agent", own) | moments(self._optimizer)

    def restore(self, tensors: Tensors) -> None:
        self._model.load_state_dict(under_prefix("model", tensors))
        own = under_prefix(f"rank{self._ranks.rank}", tensors)
        self.agent.load_state_dict(under_prefix("agent", tensors) | own)
        load_moments(self._optimizer, tensors)


def steps_of(agent: Agent, experience: Any) -> Iterator[Any]:
    steps = agent.steps(experience)
    if not isinstance(steps, Iterator | list):
        raise UsageError("An agent's `steps` must yield each step's experience, or return a list.")
    return iter(steps)


@torch.enable_grad()
def backward(
    agent: Agent, experience: Any, accumulate: int = 1, weight: float = 1.0
) -> dict[str, Pooled]:
    """Add `weight` times the gradient of the agent's loss to each parameter's, in pieces."""
    log: dict[str, Pooled] = {}
    for part, piece in pieces(experience, accumulate):
        loss, share = _checked(agent.loss(piece)), weight * part
        if loss.value.requires_grad:
            (share * loss.value).backward()
        elif trainable(agent.policy.model):
            raise UsageError(
                "The agent's loss has no gradient. A rollout's log_probs are only a record: "
                "take them from self.score(rollout) inside `loss`."
            )
        own = {_own_name(name): figure for name, figure in loss.logs.items()}
        for name, figure in {"loss": loss.value, **own}.items():
            if not isinstance(figure, Pooled):
                figure = weighted(torch.as_tensor(figure, device=loss.value.device), share)
            log[name] = (
                figure._replace(sums=figure.sums + log[name].sums) if name in log else figure
            )
    return log


def _own_name(name: str) -> str:
    """An agent's figure never takes the place of one that every run logs."""
    return f"agent_{name}" if name in _COMMON_LOGS or name.startswith("valid_") else name


def trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _checked(loss: object) -> Loss:
    loss = Loss(loss) if isinstance(loss, Tensor) else loss
    if not (isinstance(loss, Loss) and isinstance(loss.value, Tensor) and loss.value.numel() == 1):
        raise UsageError("An agent's `loss` must return a scalar tensor, or Loss(scalar, logs).")
    return loss


def _optimizer(
    model: list[nn.Parameter], agent: list[nn.Parameter], schedule: Schedule
) -> torch.optim.Optimizer:
    """AdamW, with weight decay on the model's matrices only."""
    matrices, vectors = [p for p in model if p.dim() > 1], [p for p in model if p.dim() <= 1]
    groups = [
        {"params": matrices, "peak": schedule.learning_rate, "weight_decay": schedule.weight_decay},
        {"params": vectors, "peak": schedule.learning_rate},
        {"params": agent, "peak": schedule.critic_learning_rate},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True)
