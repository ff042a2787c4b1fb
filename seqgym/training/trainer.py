"""The one training loop. It names no algorithm."""

import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from typing import Any, Literal

import torch

from seqgym.config.run_config import Phase
from seqgym.core.devices import seeded
from seqgym.decoding.policy import Policy
from seqgym.runs.folder import without_none
from seqgym.runs.tensors import Tensors, snapshot, under_prefix, with_prefix
from seqgym.training.callbacks.base import Callbacks, Record
from seqgym.training.evaluation import Validator
from seqgym.training.learner import Learner, Log
from seqgym.training.meter import Meter, Spent

LOG_EVERY = 10


def opening_record(validate: Validator, policy: Policy) -> Record:
    """The line for update 0: the model as it is now, under the policy's search."""
    return {"update": 0, **Spent()._asdict(), **validate(policy)[0], "seconds": 0.0}


class Trainer:
    """Runs one learner for one phase, validates it, and keeps its best weights.

    An update's batch and random numbers follow from the seed and its number. So the weights and the
    learner's state are all that must be saved for a resumed phase to equal an unbroken one.
    """

    def __init__(
        self,
        phase: Phase,
        learner: Learner,
        seed: list[int],
        validate: Validator,
        in_precision: Callable[[], AbstractContextManager] = nullcontext,
    ) -> None:
        """Updates are made `in_precision`. Measurements are not, so they stay comparable."""
        self.phase, self.learner = phase, learner
        self._seed, self._validate, self._in_precision = seed, validate, in_precision
        self.update = 0
        """How many updates have been made."""
        self.was_evaluated = True
        """False if an update has been made since the last evaluation."""
        self.records: list[Record] = []
        """The log: means over the last few updates, with the validation scores where taken."""
        self.best: Tensors = {}
        """The weights with the best validation score, of those that this phase has changed."""
        self.best_update = 0
        self.was_restored = False
        self.ended_by: Literal["patience", "callback"] | None = None
        """What ended the phase early."""
        self.is_learning = False
        """True within an update, and after an error in one."""
        self._logs: list[Log] = []  # Of the updates since the last line of the log.
        self._so_far: Record = {}  # What had been spent, where a checkpoint lies between two lines.
        self._best_merit: tuple[float, ...] = ()
        self._evaluations = self._evaluations_since_gain = 0

    def run(self, callbacks: Callbacks) -> None:
        """Make the remaining updates."""
        learner, world = self.learner, self.learner.world
        last = self._so_far or (self.records[-1] if self.records else {})
        self._start, self._meter = time.perf_counter() - last.get("seconds", 0), Meter(world, last)
        stream = [world.ranks.rank] if world.ranks.world_size > 1 else []
        self._project()
        while not self._is_over:
            self.update += 1
            world.mdp.ledger.set_progress(self.update - 1, learner.schedule.updates)
            seed = [*self._seed, 1, self.update, *stream]
            self.is_learning = True
            with seeded(seed, world.device), self._in_precision(), self._meter.running():
                self._logs += learner.learn(self.update)
            self.is_learning = False
            self._project()
            due, record = learner.schedule.evaluations_due(self.update), None
            self.was_evaluated = due > self._evaluations
            self._evaluations = max(due, self._evaluations)
            if self.was_evaluated or self.update % LOG_EVERY == 0:
                record = self._record(_means(self._logs) | callbacks.measure())
                self._logs.clear()
            callbacks.on_update(self, record)
            if record and callbacks.log(self.phase.name, record) and not self._is_over:
                self.end(callbacks)

    def end(self, callbacks: Callbacks) -> None:
        """End the phase here, as a callback asks: evaluated, saved, and with its best weights."""
        self.ended_by, record = "callback", None
        if not self.was_evaluated:
            self.was_evaluated = True
            record = self._record({})
        if not self.best:
            self._keep_as_best()
        callbacks.on_update(self, record)
        if record:
            callbacks.log(self.phase.name, record)

    def take_back_update(self) -> bool:
        """After an error in an update, stand as before it, if that can still be done.

        Several processes cannot, since the others would have to know of it.
        """
        if not (self.learner.is_unchanged and self.learner.world.ranks.world_size == 1):
            return False
        self.update -= 1
        seconds = time.perf_counter() - self._start
        self._so_far = without_none(self._meter.reading()._asdict()) | {"seconds": seconds}
        self.is_learning = False
        return True

    @property
    def _is_over(self) -> bool:
        return self.ended_by is not None or self.update >= self.learner.schedule.updates

    def _project(self) -> None:
        if (schedule := self.learner.schedule).is_open_ended:
            episodes, _, seconds = self._meter.reading()
            self.learner.schedule = schedule.projected(self.update, episodes, seconds)

    def _record(self, figures: Record) -> Record:
        record = {"update": self.update, **without_none(self._meter.reading()._asdict()), **figures}
        record |= self._evaluate() if self.was_evaluated else {}
        record["seconds"] = time.perf_counter() - self._start
        self.records.append(record)
        return record

    def _evaluate(self) -> Record:
        record, merit = self._validate(self.learner.policy)
        if not (self.learner.has_changed_model or self._is_over):
            return record
        has_gained = merit > self._best_merit
        self._evaluations_since_gain = 0 if has_gained else self._evaluations_since_gain + 1
        if merit >= self._best_merit:
            self._keep_as_best()
            self._best_merit = merit
        if self._evaluations_since_gain == self.learner.schedule.patience and not self._is_over:
            self.ended_by = "patience"
        return record

    def _keep_as_best(self) -> None:
        self.best, self.best_update = snapshot(self.learner.policy.model), self.update

    def state(self) -> tuple[Tensors, dict[str, Any]]:
        """What `restore` needs: tensors, and notes that JSON can hold."""
        scores = self.learner.policy.global_scores
        unlogged = [{name: value.item() for name, value in log.items()} for log in self._logs]
        return self.learner.state() | with_prefix("best", self.best), {
            **({"unlogged": unlogged, "so_far": self._so_far} if unlogged else {}),
            "update": self.update,
            "evaluations": self._evaluations,
            "records": self.records,
            "best_update": self.best_update,
            "best_merit": self._best_merit,
            "evaluations_since_gain": self._evaluations_since_gain,
            "ended_by": self.ended_by,
            "global_scores": scores and asdict(scores),  # For decoding from the checkpoint.
        }

    def restore(self, tensors: Tensors, notes: dict[str, Any]) -> None:
        self.learner.restore(tensors)
        self.best, self.best_update = under_prefix("best", tensors), notes["best_update"]
        self.update, self.records = notes["update"], notes["records"]
        self._evaluations, self.ended_by = notes["evaluations"], notes["ended_by"]
        self._evaluations_since_gain = notes["evaluations_since_gain"]
        self._best_merit = tuple(notes["best_merit"])
        self._so_far, device = notes.get("so_far", {}), self.learner.world.device
        self._logs = [
            {name: torch.tensor(value, device=device) for name, value in log.items()}
            for log in notes.get("unlogged", ())
        ]
        self.was_restored = True


def _means(logs: list[Log]) -> Record:
    values = defaultdict(list)
    for log in logs:
        for name, value in log.items():
            values[name].append(value)
    return {name: torch.stack(series).mean().item() for name, series in values.items()}
