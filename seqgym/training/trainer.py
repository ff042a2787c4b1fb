"""The one training loop. It names no algorithm."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from seqgym.agents.base import Agent
from seqgym.config.schedule import Schedule, batches
from seqgym.core.devices import seeded
from seqgym.runs.tensors import Tensors, snapshot, under_prefix, with_prefix
from seqgym.training.callbacks.probe import Probe
from seqgym.training.evaluation import Validator
from seqgym.training.foreign import ForeignAgent
from seqgym.training.learner import Learner, Log
from seqgym.training.meter import Meter

Record = dict[str, Any]
LOG_EVERY = 10


class Trainer:
    """Runs one agent for one phase.

    An update's batch and random numbers follow from the seed and its number. So the weights and the
    optimizer's state are all that must be saved for a resumed phase to equal an unbroken one.
    A foreign agent goes on from those too, but with new episodes.
    """

    def __init__(
        self,
        agent: Agent | ForeignAgent,
        schedule: Schedule,
        seed: list[int],
        validate: Validator,
        accelerated: Callable[[], AbstractContextManager] = nullcontext,
    ) -> None:
        """Updates are made within `accelerated`. Measurements are not, so they stay comparable."""
        self.agent, self.schedule = agent, schedule
        self._seed, self._validate, self._accelerated = seed, validate, accelerated
        self._learner = agent if isinstance(agent, ForeignAgent) else Learner(agent, schedule)
        self._probe = None if agent.imitates else Probe(agent.policy, agent.world)
        self.update = 0
        """How many updates have been made."""
        self.was_evaluated = False
        """Whether the last of them was."""
        self.records: list[Record] = []
        """The log: means over the last few updates, with the validation scores where taken."""
        self.best: Tensors = {}
        """The weights with the best validation score, of those that this phase has changed."""
        self.best_update = 0
        self.was_restored = False
        self._best_merit: tuple[float, ...] = ()
        self._evaluations = 0

    def run(self, after_update: Callable[[Record | None], None]) -> None:
        """Make the remaining updates. After one that gives a record, `state` may be saved."""
        world, learn = self.agent.world, self._learning()
        last = self.records[-1] if self.records else {}
        start, meter = time.perf_counter() - last.get("seconds", 0), Meter(world, last)
        logs: list[Log] = []
        stream = [world.ranks.rank] if world.ranks.world_size > 1 else []
        self._project(meter)
        while self.update < self.schedule.updates:
            self.update += 1
            seed = [*self._seed, 1, self.update, *stream]
            with seeded(seed, world.device), self._accelerated(), meter.running():
                logs += learn(self.update, meter)
            self._project(meter)
            due, record = self.schedule.evaluations_due(self.update), None
            self.was_evaluated = due > self._evaluations
            self._evaluations = max(due, self._evaluations)
            if self.was_evaluated or self.update % LOG_EVERY == 0:
                record = {"update": self.update, **meter.reading()._asdict(), **_means(logs)}
                record |= self._probe() if self._probe else {}
                record |= self._evaluate() if self.was_evaluated else {}
                record["seconds"] = time.perf_counter() - start
                self.records.append(record)
                logs.clear()
            after_update(record)

    def _project(self, meter: Meter) -> None:
        if self.schedule.is_open_ended:
            self.schedule = self.schedule.projected(self.update, *meter.reading())
            self._learner.schedule = self.schedule

    def _learning(self) -> Callable[[int, Meter], list[Log]]:
        """The function that makes each of the remaining updates."""
        learner, world = self._learner, self.agent.world
        if isinstance(learner, ForeignAgent):
            return lambda update, _: learner.learn(update)
        pool, size, seed = learner.agent.pool, self.schedule.batch_size, [*self._seed, 0]
        order = batches(pool, world.sources.lengths, size, seed, self.update)

        def learn(update: int, meter: Meter) -> list[Log]:
            batch = world.batch(world.ranks.shard(next(order)))
            meter.sources = len(batch.indices)
            return learner.learn(batch, update)

        return learn

    def _evaluate(self) -> Record:
        record, merit = self._validate(self.agent.policy)
        counts = self._learner.has_changed_model or self.update == self.schedule.updates
        if counts and merit >= self._best_merit:
            self.best, self.best_update = snapshot(self.agent.policy.model), self.update
            self._best_merit = merit
        return record

    def state(self) -> tuple[Tensors, dict[str, Any]]:
        """What `restore` needs: tensors, and notes that JSON can hold."""
        tensors = self._learner.state() | with_prefix("best", self.best)
        best = {"best_update": self.best_update, "best_merit": self._best_merit}
        done = {"update": self.update, "evaluations": self._evaluations}
        return tensors, {**done, "records": self.records, **best}

    def restore(self, tensors: Tensors, notes: dict[str, Any]) -> None:
        self._learner.restore(tensors)
        self.best, self.best_update = under_prefix("best", tensors), notes["best_update"]
        self.update, self.records = notes["update"], notes["records"]
        self._evaluations = notes.get("evaluations", self.schedule.evaluations_due(self.update))
        self._best_merit, self.was_restored = tuple(notes["best_merit"]), True


def _means(logs: list[Log]) -> Record:
    values = defaultdict(list)
    for log in logs:
        for name, value in log.items():
            values[name].append(value)
    return {name: torch.stack(series).mean().item() for name, series in values.items()}
