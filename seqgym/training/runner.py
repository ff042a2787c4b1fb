"""A whole run: the warm start, the agent's phase, then the test."""

from pathlib import Path

from seqgym.config.resolving import AGENT, WARM_START, Phase
from seqgym.core.errors import UsageError
from seqgym.core.storage import folder_written_atomically, write_atomically
from seqgym.decoding.policy import Policy
from seqgym.models.hf.files import save_network
from seqgym.runs import folder as files
from seqgym.runs.tensors import Tensors, read_tensors, serialize, snapshot
from seqgym.training.callbacks.checkpoints import Checkpoints
from seqgym.training.callbacks.logs import RunLog
from seqgym.training.display import Display
from seqgym.training.meter import Spent
from seqgym.training.report import Outcome, write_report
from seqgym.training.setup import TrainingSetup, WarmStart
from seqgym.training.trainer import Record, Trainer


class Runner:
    """Takes one model through the phases, from wherever the folder shows that it had got to.

    Every process runs one. Only the writer's reads or writes the folder.
    """

    def __init__(self, setup: TrainingSetup, folder: Path, display: Display) -> None:
        self._setup, self._folder, self._display = setup, folder, display
        self._config, self._task, self._model = setup.config, setup.config.mdp.task, setup.model
        self._ranks = ranks = setup.config.machine.ranks
        # The log is written again from these two, so it is left alone if they cannot be read.
        self._checkpoints = Checkpoints(folder, ranks)
        path = folder / files.WEIGHTS[WARM_START]
        self._saved_warm_start = _read_warm_start(path) if ranks.is_writer else None
        self._log = RunLog(folder) if ranks.is_writer else None

    def close(self) -> None:
        if self._log:
            self._log.close()

    def run(self) -> None:
        warm = self._begin()
        trainer = self._train(self._config.agent)
        final = Outcome(trainer.best, trainer.best_update, trainer.agent.policy)
        last = Outcome(snapshot(self._model), trainer.update, trainer.agent.policy)
        self._finish(warm, final, last, trainer.records)

    def adopt(self, weights: Tensors, updates: int) -> None:
        """Fill the folder for weights that were trained elsewhere, from the plan's warm start."""
        warm = self._begin()
        self._log_start(self._setup.policy)
        self._model.load_state_dict(weights)
        adopted = Outcome(weights, updates, self._setup.policy)
        self._add_to_log(AGENT, [{"update": updates, **self._setup.validate(adopted.policy)[0]}])
        self._finish(warm, adopted, adopted, [])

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
        tokenizers = (self._task.source_tokenizer, self._task.target_tokenizer)
        for name, tokenizer in zip(files.TOKENIZERS, tokenizers, strict=True):
            write_atomically(self._folder / name, tokenizer.to_json())
        architecture, original = self._config.architecture, self._folder / files.PRETRAINED
        if architecture.is_pretrained and not original.is_dir():
            with folder_written_atomically(original) as partial:
                save_network(architecture.load_original(), partial)

    def _add_to_log(self, phase: str, records: list[Record]) -> None:
        if self._log:
            self._log.add(phase, records)

    def _log_start(self, policy: Policy) -> None:
        """The warm start under the agent's search, where the agent's curve begins."""
        record = {"update": 0, **Spent()._asdict(), **self._setup.validate(policy)[0]}
        self._add_to_log(AGENT, [record | {"seconds": 0.0}])

    def _finish(
        self, warm: WarmStart, final: Outcome, last: Outcome, records: list[Record]
    ) -> None:
        if not self._log:
            return
        start = Outcome(warm.weights, warm.notes["update"], self._setup.warm_policy)
        outcomes = {WARM_START: start}
        if final.policy.global_scores != start.policy.global_scores:
            outcomes["same_search"] = start._replace(policy=final.policy)
        outcomes |= {"final": final, "last": last}
        for name in ("final", "last"):
            write_atomically(self._folder / files.WEIGHTS[name], serialize(outcomes[name][0]))
        self._log.plot(self._setup.validate.criterion)
        logs = {WARM_START: warm.notes["log"], AGENT: records}
        seconds = {phase: log[-1]["seconds"] if log else 0 for phase, log in logs.items()}
        self._checkpoints.drop_previous()
        write_report(self._setup, self._folder, outcomes, seconds, self._display)

    def _warm_start(self) -> WarmStart:
        """From this folder, else from the cache, else trained."""
        path, phase = self._folder / files.WEIGHTS[WARM_START], self._config.warm_start
        warm = self._saved_warm_start
        if not warm and (warm := self._setup.cached_warm_start()):
            self._display.say("The warm start is in the cache.")
        if warm := self._ranks.broadcast(warm):
            self._add_to_log(WARM_START, warm.notes["log"])
        elif phase:
            warm = self._setup.keep_warm_start(self._train(phase))
        else:
            warm = WarmStart(snapshot(self._model), {"update": 0, "log": []})
        if self._ranks.is_writer:
            write_atomically(path, serialize(*warm))
        return warm

    def _train(self, phase: Phase) -> Trainer:
        trainer = self._setup.trainer(phase)
        if phase.name == AGENT:
            self._log_start(trainer.agent.policy)
        if self._checkpoints.restore(phase.name, trainer):
            self._add_to_log(phase.name, trainer.records)
            self._display.say(f"Resuming after update {trainer.update}.")

        with self._display.progress(phase, trainer) as advance:

            def after_update(record: Record | None) -> None:
                if trainer.was_evaluated or (record and self._checkpoints.is_due):
                    self._checkpoints.save(phase.name, trainer)
                self._add_to_log(phase.name, [record] if record else [])
                advance(record)

            trainer.run(after_update)
        return trainer


def _read_warm_start(path: Path) -> WarmStart | None:
    try:
        return WarmStart(*read_tensors(path)) if path.exists() else None
    except UsageError as error:
        raise UsageError(f"{error} Delete it to train that phase again.") from None
