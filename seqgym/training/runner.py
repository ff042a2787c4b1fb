"""A whole run: the warm start, the agent's phase, then the test."""

import json
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from gymnasium.envs.registration import parse_env_id

from seqgym.agents.registry import AGENTS
from seqgym.agents.rollouts import World
from seqgym.decoding.policy import Policy
from seqgym.errors import UsageError
from seqgym.printing import one_line
from seqgym.storage import cache_folder, write_atomically, write_to_cache
from seqgym.training import folder as files
from seqgym.training.config import describe, warm_start_key
from seqgym.training.devices import seeded
from seqgym.training.display import Display
from seqgym.training.evaluation import Evaluation, Validator, evaluate
from seqgym.training.logs import RunLog
from seqgym.training.options import TrainOptions
from seqgym.training.plan import AGENT, WARM_START, Phase, Plan, make_plan
from seqgym.training.run import Run
from seqgym.training.tensors import Tensors, read_tensors, serialize, snapshot
from seqgym.training.trainer import Record, Trainer

_STREAMS = {"model": 1, WARM_START: 2, AGENT: 3}  # Of random numbers, under one seed.


def run_training(options: TrainOptions) -> Run:
    out = None if options.out is None else Path(options.out).expanduser()
    if out:
        files.check_free(out, options.resume)
    elif options.resume:
        raise UsageError("--resume needs --out, the folder of the run to continue.")
    plan = make_plan(options)
    _ = plan.rules.scorer  # What is wrong with the metric shows before the warm start, not after.
    config, display = describe(plan), Display(plan, options.quiet)
    label = f"{parse_env_id(plan.env_id)[1].lower()}-{plan.agent.agent}".replace(":", "-")
    with files.claim(out, label, config, options.resume) as folder:
        if (folder / files.RESULT).is_file():
            display.say(f"The run in {folder} has finished already.")
            display.scores(Run(folder, device="cpu").result)
        else:
            _check_saved_state(folder)
            with closing(RunLog(folder)) as log:
                Runner(plan, folder, log, display).run(warm_start_key(config))
    return Run(folder, device=options.device)


def _check_saved_state(folder: Path) -> None:
    """The log is written again from these files, so it is left alone if they cannot be read."""
    for path in (folder / files.CHECKPOINT, folder / files.WEIGHTS[WARM_START]):
        try:
            if path.exists():
                read_tensors(path)
        except UsageError as error:
            raise UsageError(f"{error} Delete it to train that phase again.") from None


class Runner:
    """Takes one model through the phases, from wherever the folder shows that it had got to."""

    def __init__(self, plan: Plan, folder: Path, log: RunLog, display: Display) -> None:
        self._plan, self._folder, self._log, self._display = plan, folder, log, display
        self._task = task = plan.rules.task
        with seeded([plan.seed, _STREAMS["model"]], plan.device):
            model = plan.architecture.make(task.source_tokenizer, task.target_tokenizer)
        if plan.init:
            model.load_state_dict(plan.init.model.state_dict())
        self._model = model.to(plan.device)
        self._policy = Policy(self._model, task.target_tokenizer, task.max_length)
        self._world = World(plan.rules, task.labelled(plan.keywords.labelled), plan.device)
        valid = task.split("valid")[: plan.eval_examples]
        self._validate = Validator(self._policy, task.source_tokenizer, valid, plan.rules.metric)

    def run(self, cache_key: str | None) -> None:
        size = sum(parameter.numel() for parameter in self._model.parameters())
        self._display.opening(self._folder, size, self._validate.criterion)
        tokenizers = (self._task.source_tokenizer, self._task.target_tokenizer)
        for name, tokenizer in zip(files.TOKENIZERS, tokenizers, strict=True):
            write_atomically(self._folder / name, tokenizer.to_json())

        warm, notes = self._warm_start(cache_key)
        self._model.load_state_dict(warm)
        start, _ = self._validate()
        self._log.add(AGENT, [{"update": 0, **start, "seconds": 0.0}])
        trainer = self._train(self._plan.agent)

        last = snapshot(self._model)
        write_atomically(self._folder / files.WEIGHTS["final"], serialize(trainer.best))
        write_atomically(self._folder / files.WEIGHTS["last"], serialize(last))
        self._log.plot(self._validate.criterion)
        checkpoints = {
            "warm_start": (warm, notes["update"]),
            "final": (trainer.best, trainer.best_update),
            "last": (last, trainer.update),
        }
        logs = {WARM_START: notes["log"], AGENT: trainer.records}
        self._report(checkpoints, {k: log[-1]["seconds"] if log else 0 for k, log in logs.items()})

    def _warm_start(self, key: str | None) -> tuple[Tensors, dict[str, Any]]:
        """From this folder, else from the cache, else trained."""
        path, phase = self._folder / files.WEIGHTS[WARM_START], self._plan.warm_start
        cached = cache_folder() / "warm-starts" / f"{key}.safetensors" if key and phase else None
        found = read_tensors(path) if path.is_file() else None
        if not found and cached:
            with suppress(UsageError):
                found = read_tensors(cached)
                self._display.say("The warm start is in the cache.")
        if found:
            weights, notes = found
            self._log.add(WARM_START, notes["log"])
        elif phase:
            trainer = self._train(phase)
            weights, notes = trainer.best, {"update": trainer.best_update, "log": trainer.records}
            if cached:
                write_to_cache(cached, serialize(weights, notes))
        else:
            weights, notes = snapshot(self._model), {"update": 0, "log": []}
        write_atomically(path, serialize(weights, notes))
        return weights, notes

    def _train(self, phase: Phase) -> Trainer:
        seed = [self._plan.seed, _STREAMS[phase.name]]
        with seeded(seed, self._plan.device):
            agent = AGENTS[phase.agent](phase.settings, self._policy, self._world)
        trainer = Trainer(agent.to(self._plan.device), phase.schedule, seed, self._validate)
        checkpoint = self._folder / files.CHECKPOINT
        if checkpoint.is_file():
            tensors, notes = read_tensors(checkpoint)
            if notes["phase"] == phase.name:
                trainer.restore(tensors, notes)
                self._log.add(phase.name, trainer.records)
                self._display.say(f"Resuming after update {trainer.update}.")

        with self._display.progress(phase, trainer.update) as advance:

            def after_update(record: Record | None) -> None:
                if phase.schedule.is_evaluated(trainer.update):
                    tensors, notes = trainer.state()
                    write_atomically(checkpoint, serialize(tensors, {"phase": phase.name, **notes}))
                self._log.add(phase.name, [record] if record else [])
                advance(record)

            trainer.run(after_update)
        return trainer

    def _evaluate(self, split: str) -> Evaluation:
        examples = self._task.split(split)[: self._plan.eval_examples]
        return evaluate(
            self._policy, self._task.source_tokenizer, examples, self._plan.rules.metric
        )

    def _report(
        self, checkpoints: dict[str, tuple[Tensors, int]], seconds: dict[str, float]
    ) -> None:
        """Only here is the test split read. `result.json` comes last and marks the run finished."""
        result: dict[str, Any] = {"env": self._plan.env_id, "agent": self._plan.agent.agent}
        outputs = {}
        for name, (weights, update) in checkpoints.items():
            self._model.load_state_dict(weights)
            valid, test = self._evaluate("valid"), self._evaluate("test")
            result[name] = {"update": update, "valid": valid.scores, "test": test.scores}
            outputs[name] = test.hypotheses
        result |= {"selected_by": self._validate.criterion, "seconds": seconds}
        lines = "".join(f"{one_line(text)}\n" for text in outputs["final"])
        write_atomically(self._folder / files.HYPOTHESES, lines)
        write_atomically(self._folder / files.RESULT, json.dumps(result, indent=2) + "\n")
        examples = self._task.split("test")[: self._plan.eval_examples]
        self._display.outputs(examples, outputs["warm_start"], outputs["final"])
        self._display.scores(result)
