"""A whole run: the warm start, the agent's phase, then the test."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path

from seqgym.config.run_config import Phase
from seqgym.core.errors import UsageError, is_out_of_memory
from seqgym.core.storage import folder_written_atomically, write_atomically
from seqgym.models.hf.files import save_network
from seqgym.runs import folder as files
from seqgym.runs.folder import AGENT, WARM_START
from seqgym.runs.tensors import Tensors, read_tensors, serialize, snapshot
from seqgym.training.callbacks.base import Callback, Callbacks, Record
from seqgym.training.callbacks.checkpoints import Checkpoints
from seqgym.training.callbacks.logs import Curves, JsonLines, TensorBoard
from seqgym.training.callbacks.own import OwnCallbacks
from seqgym.training.callbacks.probe import ProbeCallback
from seqgym.training.checks import memory
from seqgym.training.display import Display, ProgressBar
from seqgym.training.report import Outcome, score_outcomes
from seqgym.training.setup import TrainingSetup, WarmStart
from seqgym.training.trainer import Trainer, opening_record

_EARLY = {"patience": "validation has stopped improving", "callback": "a callback asked for it"}


class Runner:
    """Takes one model through the phases, from wherever the folder shows that it had got to.

    Every process runs one. Only the writer's reads or writes the folder.
    """

    def __init__(
        self, setup: TrainingSetup, folder: Path, display: Display, own: OwnCallbacks | None = None
    ) -> None:
        self._setup, self._folder, self._display = setup, folder, display
        self._config, self._model, self._own = setup.config, setup.model, own or OwnCallbacks()
        self._ranks = ranks = setup.config.machine.ranks
        # The log is written again from these two, so it is left alone if they cannot be read.
        self._checkpoints = Checkpoints(folder, ranks)
        path = folder / files.WEIGHTS[WARM_START]
        self._saved_warm_start = _read_warm_start(path) if ranks.is_writer else None
        self._callbacks = Callbacks(
            [ProbeCallback(), self._checkpoints, ProgressBar(display)], ranks
        )

    def run(self) -> None:
        with self._running():
            warm = self._begin()
            trainer = self._train(self._config.agent)
            final = Outcome(trainer.best, trainer.best_update, trainer.learner.policy)
            last = Outcome(snapshot(self._model), trainer.update, trainer.learner.policy)
            self._finish(warm, final, last, trainer.records)

    def adopt(self, weights: Tensors, updates: int) -> None:
        """Fill the folder for weights that were trained elsewhere, from the run's warm start."""
        policy, validate = self._setup.policy, self._setup.validate
        with self._running():
            warm = self._begin()
            start = opening_record(validate, policy)
            self._model.load_state_dict(weights)
            for record in (start, {"update": updates, **validate(policy)[0]}):
                self._callbacks.log(AGENT, record)
            adopted = Outcome(weights, updates, policy)
            self._finish(warm, adopted, adopted, [])

    @contextmanager
    def _running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._setup.graphs.clear)
            for callback in self._writers_callbacks() if self._ranks.is_writer else ():
                stack.callback(callback.close)
                self._callbacks.all.append(callback)
            yield

    def _writers_callbacks(self) -> Iterator[Callback]:
        """The user's come last, so that they find the line in the log and the checkpoint saved."""
        yield from (log(self._folder) for log in (JsonLines, TensorBoard, Curves))
        yield from self._own.trackers(self._folder, self._setup.record)
        yield self._own

    def _begin(self) -> WarmStart:
        """Bring the model to its warm start."""
        size = sum(parameter.numel() for parameter in self._model.parameters())
        self._display.opening(self._folder, size)
        if self._ranks.is_writer:
            self._make_self_contained()
        warm = self._warm_start()
        self._model.load_state_dict(warm.weights)
        return warm

    def _make_self_contained(self) -> None:
        task = self._config.mdp.task
        tokenizers = (task.source_tokenizer, task.target_tokenizer)
        for name, tokenizer in zip(files.TOKENIZERS, tokenizers, strict=True):
            write_atomically(self._folder / name, tokenizer.to_json())
        architecture, original = self._config.architecture, self._folder / files.PRETRAINED
        if architecture.is_pretrained and not original.is_dir():
            with folder_written_atomically(original) as partial:
                save_network(architecture.load_original(), partial)

    def _warm_start(self) -> WarmStart:
        """From this folder, else from the cache, else trained."""
        if warm := self._ranks.broadcast(self._saved_warm_start):
            self._callbacks.replay(WARM_START, warm.notes["log"])
            return warm
        warm = self._setup.cached_warm_start()
        if warm and self._own.would_end(WARM_START, warm.notes["log"]):
            warm = None
        if warm := self._ranks.broadcast(warm):
            self._display.say("The warm start is in the cache.")
            for record in warm.notes["log"]:
                self._callbacks.log(WARM_START, record)
        elif phase := self._config.warm_start:
            warm = self._setup.keep_warm_start(self._train(phase))
        else:
            warm = WarmStart(snapshot(self._model), {"update": 0, "log": []})
            if scores := self._setup.warm_policy.global_scores:
                warm.notes["global_scores"] = asdict(scores)
        if self._ranks.is_writer:
            write_atomically(self._folder / files.WEIGHTS[WARM_START], serialize(*warm))
        return warm

    def _train(self, phase: Phase) -> Trainer:
        trainer, callbacks = self._setup.trainer(phase), self._callbacks
        validate, policy = self._setup.validate, trainer.learner.policy
        with callbacks.phase(trainer):
            opening = [opening_record(validate, policy)] if phase.name == AGENT else []
            if self._checkpoints.restore(trainer):
                callbacks.replay(phase.name, [*opening, *trainer.records])
                self._display.say(f"Resuming after update {trainer.update}.")
            elif opening and callbacks.log(phase.name, *opening):
                trainer.end(callbacks)
            try:
                trainer.run(callbacks)
            except Exception as error:
                if trainer.is_learning and is_out_of_memory(error):
                    raise self._out_of_memory(error, trainer) from error
                if trainer.is_learning and policy.has_turns and trainer.take_back_update():
                    self._checkpoints.save(trainer)  # A game may fail in one episode of millions.
                raise
        if trainer.ended_by:
            self._display.say(f"Ended after update {trainer.update}: {_EARLY[trainer.ended_by]}.")
        return trainer

    def _out_of_memory(self, error: Exception, trainer: Trainer) -> UsageError:
        """Save the updates before this one, if it has changed nothing, and explain."""
        phase, update, demand = trainer.phase.name, trainer.update, trainer.learner.demand()
        memory.release(error)
        had_graphs = len(self._setup.graphs) > 0
        self._setup.graphs.clear()
        self._model.zero_grad()
        if trainer.take_back_update():
            try:
                self._checkpoints.save(trainer)
            except Exception as again:  # The last checkpoint is whole.
                if not is_out_of_memory(again):
                    raise
        return UsageError(
            f"{memory.culprit(error)}Update {update:,} of the {phase.replace('_', ' ')} ran out of "
            f"memory on {self._config.device}. "
            + memory.during_update(demand, phase, self._folder, self._setup.record)
            + memory.WITHOUT_GRAPHS * had_graphs
        )

    def _finish(
        self, warm: WarmStart, final: Outcome, last: Outcome, records: list[Record]
    ) -> None:
        """`result.json` comes last, and marks the run finished."""
        if not self._ranks.is_writer:
            return
        for name, outcome in [("final", final), ("last", last)]:
            write_atomically(self._folder / files.WEIGHTS[name], serialize(outcome.weights))
        start = Outcome(warm.weights, warm.notes["update"], self._setup.warm_policy)
        report = score_outcomes(self._setup, start, final, last)
        logs = {WARM_START: warm.notes["log"], AGENT: records}
        seconds = {phase: log[-1]["seconds"] if log else 0 for phase, log in logs.items()}
        spent = {key: records[-1].get(key) for key in ("episodes", "scored") if records}
        result = report.result | files.without_none(spent) | {"seconds": seconds}
        for callback in self._callbacks.all:
            callback.on_result(result)
        write_atomically(self._folder / files.HYPOTHESES, report.hypotheses)
        write_atomically(self._folder / files.RESULT, json.dumps(result, indent=2) + "\n")
        self._display.outputs(report.examples, report.outputs[WARM_START], report.outputs["final"])
        self._display.scores(result)


def _read_warm_start(path: Path) -> WarmStart | None:
    try:
        return WarmStart(*read_tensors(path)) if path.exists() else None
    except UsageError as error:
        raise UsageError(f"{error} Delete it to train that phase again.") from None
