"""The learner for an `Agent`: it draws each update's batch, collects, and takes the steps."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from seqgym.agents.base import Agent
from seqgym.agents.losses import episode_mean
from seqgym.agents.registry import find_agent
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.splitting import row_counts
from seqgym.agents.statistics import weighted
from seqgym.agents.world import World
from seqgym.config.run_config import Phase, RunConfig
from seqgym.config.schedule import Schedule, batches
from seqgym.core.errors import NoTurnsError, UsageError
from seqgym.core.parts import parts_of
from seqgym.core.plugins import attributing_errors, is_path
from seqgym.decoding.policy import Policy
from seqgym.runs.tensors import Tensors, load_moments, moments, under_prefix, with_prefix
from seqgym.training.checks.agreement import check_agreement
from seqgym.training.checks.nonfinite import describe_nonfinite, not_finite
from seqgym.training.learner import Demand, Learner, Log, own_name
from seqgym.training.pooling import pooled_log, share_of
from seqgym.training.stepping import Stepper


class AgentLearner(Learner):
    """In a run of several processes each has one, and all take the same steps."""

    def __init__(self, agent: Agent, schedule: Schedule, seed: Sequence[int] = ()) -> None:
        """`seed` decides the order of the examples."""
        super().__init__(agent.policy, agent.world, schedule)
        self.agent, self._seed, self._name = agent, [*seed, 0], find_agent(type(agent))[0]
        self._batches: Iterator[NDArray] | None = None
        self._examples: NDArray = np.zeros(1, np.int64)
        self._step_shape: tuple[int, int | None] = (0, None)
        """The sources and the longest output of the present step, as far as they are known."""
        self._model, self._ranks = agent.policy.model, agent.world.ranks
        self._stepper = Stepper(agent, schedule)
        self._optimizer = self._stepper.optimizer
        # Another processor may round differently.
        self._ranks.broadcast_tensors(self._stepper.parameters)

    @classmethod
    def of(cls, phase: Phase, policy: Policy, world: World, seed: list[int]) -> "AgentLearner":
        return cls(cls.make_agent(phase, policy, world), phase.schedule, seed)

    @classmethod
    def make_agent(cls, phase: Phase, policy: Policy, world: World) -> Agent:
        with attributing_errors("agent", phase.agent):
            return phase.kind(phase.settings, policy, world).to(world.device)

    @classmethod
    def require_machine(cls, phase: Phase, config: RunConfig) -> None:
        examples, processes = config.env.pool_size(phase), config.machine.ranks.world_size
        if (smallest := phase.schedule.smallest_batch(examples)) < processes:
            raise UsageError(
                f"The {phase.name.replace('_', ' ')} cuts its {examples} examples into even "
                f"batches as small as {smallest}, and each of the {processes} processes needs "
                f"a source. Start fewer{', or raise its batch_size' * (examples >= processes)}."
            )

    @classmethod
    def check(cls, phase: Phase, policy: Policy, world: World) -> None:
        names = [phase.agent, *(part.name for part in parts_of(phase.settings))]
        with attributing_errors("agent", phase.agent):
            if policy.has_turns:
                cls._try_turns(phase, policy, world)
            check_agreement(cls.make_agent(phase, policy, world), any(map(is_path, names)))

    @classmethod
    def _try_turns(cls, phase: Phase, policy: Policy, world: World) -> None:
        """Whatever would go round the replies is refused where it tries to."""
        try:
            agent = cls.make_agent(phase, policy, world)
            with torch.no_grad():
                experience = agent.collect(world.batch(agent.pool[:2]))
            agent.loss(experience)
        except NoTurnsError as error:
            raise error.of(f"The agent {phase.agent}") from None

    @property
    def has_changed_model(self) -> bool:
        return any(parameter in self._optimizer.state for parameter in self._stepper.groups[0])

    def learn(self, update: int) -> list[Log]:
        """Updates come in order. An agent that plays no episode spends one on each source."""
        world, size = self.world, self.schedule.batch_size
        if self._batches is None:
            lengths = world.sources.lengths
            self._batches = batches(self.agent.pool, lengths, size, self._seed, update - 1)
        self._examples = self._ranks.shard(next(self._batches))
        self.is_unchanged, self._step_shape = True, (0, None)
        batch, before = world.batch(self._examples), world.played
        with attributing_errors("agent", self._name):
            logs = self.learn_from(batch, update)
        world.played = max(world.played, before + len(batch.indices))
        return logs

    def learn_from(self, batch: Batch, update: int) -> list[Log]:
        """Collect from `batch` and take the agent's steps. Returns what is to be logged.

        `batch` is this process's part of the update's.
        """
        agent = self.agent
        self._stepper.begin_update(update, self.schedule)
        self.world.take_figures()  # Those of a check or a measurement.
        with torch.no_grad():
            experience = agent.collect(batch)
            share, means = share_of(self._ranks, len(batch.indices)), self._episode_log(experience)
            logs = [pooled_log(self._ranks, {k: weighted(v, share) for k, v in means.items()})]
            logs += [self._step(step, batch) for step in steps_of(agent, experience)]
        share_of(self._ranks, None)
        figures = {own_name(name): each for name, each in self.world.take_figures().items()}
        logs[0] |= pooled_log(self._ranks, figures)
        return logs

    def _step(self, experience: Any, batch: Batch) -> Log:
        self._step_shape = (len(batch.indices), None)
        if isinstance(experience, Rollout):
            self._step_shape = (len(experience.tokens), experience.tokens.shape[-1])
        share = self._share(experience, batch)
        log, is_finite = self._stepper.gradient(experience, share, self._ranks)
        if not is_finite:
            raise not_finite(self.agent.update, self._faulty_example(experience, batch), self._name)
        self.is_unchanged = False
        self._stepper.step()
        if isinstance(experience, Rollout) and experience.age:
            log["replay_age"] = log["loss"].new_full((), experience.age)
        return log

    def _share(self, experience: Any, batch: Batch) -> float:
        """This process's share of the step's sources, which in a minibatch are not the batch's."""
        sizes = row_counts(experience) if self._ranks.world_size > 1 else set()
        return share_of(self._ranks, sizes.pop() if len(sizes) == 1 else len(batch.indices))

    def _faulty_example(self, experience: Any, batch: Batch) -> str:
        """Describe the example that made the gradient non-finite, on whichever rank it occurred."""
        is_finite = self._stepper.is_finite
        culprit = describe_nonfinite(experience, batch, self.agent.world.mdp, is_finite)
        return min(self._ranks.all_gather((is_finite(experience), culprit)))[1]

    def _episode_log(self, experience: Any) -> Log:
        if self.agent.imitates or not isinstance(experience, Rollout):
            return {}
        lengths = experience.mask.sum(dim=-1, keepdim=True)
        last = experience.tokens.gather(-1, lengths - 1)
        log = {"reward": episode_mean(experience.rewards, experience.mask)}
        log |= {own_name(k): log["reward"].new_full((), v) for k, v in experience.figures.items()}
        if not (stopping := self.policy.stopping).has_fixed_length:
            log["length"] = lengths.float().mean()
            if not self.policy.has_turns:
                log["capped"] = (~stopping.is_stop(last)).float().mean()
        return log

    def demand(self) -> Demand:
        task, examples, (sources, length) = self.world.mdp.task, self._examples, self._step_shape
        if length is None and self.agent.imitates:
            length = min(task.max_length, int(task.targets("train").lengths[examples].max()))
        rows = f"{len(examples):,} sources"
        if samples := getattr(self.agent.settings, "samples", None):
            rows += f" times {samples} samples"
        longest = int(self.world.sources.lengths[examples].max())
        keys = ("batch_size", "samples", "beam")
        return Demand(rows, longest, length or task.max_length, keys, sources)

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
