"""The one training loop. It names no algorithm."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from seqgym.agents.base import Agent
from seqgym.agents.rollouts import Batch
from seqgym.errors import UsageError
from seqgym.training.devices import seeded
from seqgym.training.evaluation import Validator
from seqgym.training.schedule import Schedule, batches
from seqgym.training.tensors import Tensors, snapshot, under_prefix, with_prefix

Record = dict[str, Any]
LOG_EVERY = 10


class Trainer:
    """Runs one agent for one phase.

    An update's batch and random numbers follow from the seed and its number. So the weights and the
    optimizer's state are all that must be saved for a resumed phase to equal an unbroken one.
    """

    def __init__(
        self, agent: Agent, schedule: Schedule, seed: list[int], validate: Validator
    ) -> None:
        self.agent, self.schedule = agent, schedule
        self._seed, self._validate = seed, validate
        self._model = agent.policy.model
        self._optimizer = _optimizer(self._model, agent, schedule)
        self.update = 0
        """How many updates have been made."""
        self.records: list[Record] = []
        """The log: means over the last few updates, with the validation scores where taken."""
        self.best: Tensors = {}
        """The weights with the best validation score after at least one update."""
        self.best_update = 0
        self._best_merit: tuple[float, ...] = ()

    def run(self, after_update: Callable[[Record | None], None]) -> None:
        """Make the remaining updates. After one that is evaluated, `state` may be saved."""
        world, schedule = self.agent.world, self.schedule
        pool = world.labelled if self.agent.imitates else world.rules.task.labelled("all")
        order = batches(
            pool, world.sources.lengths, schedule.batch_size, [*self._seed, 0], self.update
        )
        start = time.perf_counter() - (self.records[-1]["seconds"] if self.records else 0)
        logs: list[dict[str, Tensor]] = []
        while self.update < schedule.updates:
            self.update += 1
            with seeded([*self._seed, 1, self.update], world.device):
                logs.append(self._learn(world.batch(next(order))))
            is_evaluated, record = schedule.is_evaluated(self.update), None
            if is_evaluated or self.update % LOG_EVERY == 0:
                record = {"update": self.update, **_means(logs)}
                record |= self._evaluate() if is_evaluated else {}
                record["seconds"] = time.perf_counter() - start
                self.records.append(record)
                logs.clear()
            after_update(record)

    def _learn(self, batch: Batch) -> dict[str, Tensor]:
        with torch.no_grad():
            experience = self.agent.collect(batch)
        loss = self.agent.loss(experience)
        self._optimizer.zero_grad()
        loss.value.backward()
        norms = [
            nn.utils.clip_grad_norm_(module.parameters(), self.schedule.clip, foreach=True)
            for module in (self._model, self.agent)
            if next(module.parameters(), None) is not None
        ]
        if not (loss.value + sum(norms)).isfinite():
            raise UsageError(
                f"The loss or its gradient is not finite at update {self.update}. "
                "Lower learning_rate, or scale the rewards down."
            )
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak"] * self.schedule.rate_factor(self.update)
        self._optimizer.step()
        logs = {"loss": loss.value, **loss.logs, "gradient_norm": norms[0]}
        return {name: value.detach() for name, value in logs.items()}

    def _evaluate(self) -> Record:
        record, merit = self._validate()
        if merit >= self._best_merit:
            self.best, self.best_update = snapshot(self._model), self.update
            self._best_merit = merit
        return record

    def state(self) -> tuple[Tensors, dict[str, Any]]:
        """What `restore` needs: tensors, and notes that JSON can hold."""
        tensors = with_prefix("model", self._model.state_dict()) | with_prefix("best", self.best)
        tensors |= with_prefix("agent", self.agent.state_dict())
        for number, moments in self._optimizer.state_dict()["state"].items():
            tensors |= with_prefix(f"optimizer.{number}", moments)
        best = {"best_update": self.best_update, "best_merit": self._best_merit}
        return tensors, {"update": self.update, "records": self.records, **best}

    def restore(self, tensors: Tensors, notes: dict[str, Any]) -> None:
        self._model.load_state_dict(under_prefix("model", tensors))
        self.agent.load_state_dict(under_prefix("agent", tensors))
        moments: dict[int, Tensors] = defaultdict(dict)
        for key, value in under_prefix("optimizer", tensors).items():
            number, name = key.split(".")
            moments[int(number)][name] = value
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": moments})
        self.best, self.best_update = under_prefix("best", tensors), notes["best_update"]
        self.update, self.records = notes["update"], notes["records"]
        self._best_merit = tuple(notes["best_merit"])


def _optimizer(model: nn.Module, agent: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    """AdamW, with weight decay on the model's matrices only."""
    matrices = [p for p in model.parameters() if p.dim() > 1]
    vectors = [p for p in model.parameters() if p.dim() <= 1]
    groups = [
        {"params": matrices, "peak": schedule.learning_rate, "weight_decay": schedule.weight_decay},
        {"params": vectors, "peak": schedule.learning_rate},
        {"params": list(agent.parameters()), "peak": schedule.critic_learning_rate},
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True)


def _means(logs: list[dict[str, Tensor]]) -> Record:
    values = defaultdict(list)
    for log in logs:
        for name, value in log.items():
            values[name].append(value)
    return {name: torch.stack(series).mean().item() for name, series in values.items()}
