"""From a `RunConfig` to the things that train: the model, its world, agents and trainers."""

from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from seqgym.agents.base import Agent
from seqgym.agents.game_world import world_of
from seqgym.agents.world import World
from seqgym.config.record import describe, warm_start_key
from seqgym.config.run_config import Phase, RunConfig
from seqgym.core.devices import seeded
from seqgym.core.errors import UsageError
from seqgym.core.process import fit_threads
from seqgym.core.storage import cache_folder, write_to_cache
from seqgym.decoding.policy import Policy
from seqgym.envs.diagnostics.fork import Fork
from seqgym.envs.wrapped import WrappedEnv
from seqgym.graphs.cache import Graphs
from seqgym.models.contract import check_model
from seqgym.models.markov import Markov
from seqgym.models.own import OwnModel
from seqgym.models.precision import bfloat16
from seqgym.models.table import Table
from seqgym.rewards.batched import BatchedMetric
from seqgym.rewards.models import require_room
from seqgym.runs.folder import AGENT, WARM_START
from seqgym.runs.other_models import open_model
from seqgym.runs.tensors import Tensors, read_tensors, serialize
from seqgym.training.agent_learner import AgentLearner
from seqgym.training.evaluation import Validator
from seqgym.training.learner import Learner
from seqgym.training.trainer import Trainer

_STREAMS = {"model": 1, WARM_START: 2, AGENT: 3, "check": 4}  # Of random numbers, under one seed.


class WarmStart(NamedTuple):
    weights: Tensors
    notes: dict[str, Any]
    """The `update` that gave the weights, and the phase's `log`."""


def learner_of(phase: Phase) -> type[Learner]:
    return AgentLearner if issubclass(phase.kind, Agent) else phase.kind


class TrainingSetup:
    def __init__(
        self, config: RunConfig, warm_start_file: Path | None = None, fits_threads: bool = False
    ) -> None:
        """`warm_start_file` keeps the warm start as the cache does, and is asked first.

        With `fits_threads`, this may change torch's number of threads.
        """
        self.config, task, ranks = config, config.mdp.task, config.machine.ranks
        for phase in filter(None, (config.agent, config.warm_start)):
            learner_of(phase).require_machine(phase, config)
        self.graphs = Graphs(config.device if config.machine.cuda_graph else None)
        with seeded([config.seed, _STREAMS["model"]], config.device):
            model = config.architecture.make(task.source_tokenizer, task.target_tokenizer)
        if isinstance(model, OwnModel):
            tokenizers = task.source_tokenizer, task.target_tokenizer
            check_model(model, *tokenizers, task.max_length, is_new=not config.env.is_stored)
        game = config.mdp.game  # How long its episodes are shows only in play.
        model.require_room(task.longest_source, game.turn_length if game else task.max_length)
        if game and game.language.marks_replies and isinstance(model, Table):
            raise UsageError(
                "The model table sees only the last token, which in a game of text is the end of "
                "a reply. Use lstm, or give the game a Discrete space."
            )
        if config.init:
            model.load_state_dict(config.init.run.read_weights())
        elif not config.warm_start:
            model.prepare_to_explore()
            if game:
                model._prepare_to_play()
            if isinstance(fork := config.env.source, Fork) and isinstance(model, Markov):
                model.start_from(*fork.habit(task.source_tokenizer, config.seed))
        self.model = model.to(config.device)
        # A batched reward may run a large model of its own.
        if fits_threads and not any(isinstance(p, BatchedMetric) for p in config.mdp.judge.parts):
            fit_threads(sum(weight.numel() for weight in model.parameters()))
        self.policy = Policy(
            self.model,
            task.target_tokenizer,
            task.max_length,
            has_turns=bool(game),
            graphs=self.graphs,
        )
        inherited = config.init.run.global_scores if config.init and not config.warm_start else None
        self.warm_policy = replace(self.policy, global_scores=inherited)
        """The same model, searched as the warm start is."""
        self.world = self.world_for(config)
        judge, valid = config.mdp.judge, config.scored("valid")
        judge.prepare()
        if not config.env.is_stored:
            require_room(judge.parts, task)
        self.validate = self._validate_warm_start = Validator(
            task.source_tokenizer, valid, judge, ranks
        )
        if self.world.wrapped:
            judge = self.world.wrapped.judging(judge, has_begun=config.env.is_stored)
            self.validate = Validator(task.source_tokenizer, valid, judge, ranks)
        self.record = describe(config, model, learner_of(config.agent).library)
        """What `config.toml` holds."""
        key = warm_start_key(self.record) if config.warm_start and ranks.is_writer else None
        self._copies = [warm_start_file] if warm_start_file else []
        self._copies += [cache_folder() / "warm-starts" / f"{key}.safetensors"] if key else []

    def world_for(self, config: RunConfig) -> World:
        """For this run, or for another agent on the same environment."""
        mdp, wrapper = config.mdp, config.env.wrapper
        labelled = config.env.keywords.labelled
        wrapped = WrappedEnv(wrapper, mdp) if wrapper else None
        world = world_of(mdp, labelled, config.device, config.machine.ranks, wrapped)
        world.open_model = cache(partial(open_model, task=mdp.task, device=config.device))
        return world

    def in_precision(self) -> AbstractContextManager:
        """Within the block, models use the run's precision."""
        return bfloat16(self.config.machine.precision == "bf16")

    def agent(self, phase: Phase, world: World | None = None) -> Agent:
        """A new agent, for which the model as it is now is the warm start."""
        self.graphs.clear()
        with seeded([self.config.seed, _STREAMS[phase.name]], self.config.device):
            return learner_of(phase).make_agent(phase, self.warm_policy, world or self.world)

    def trainer(self, phase: Phase) -> Trainer:
        self.graphs.clear()
        seed = [self.config.seed, _STREAMS[phase.name]]
        with seeded(seed, self.config.device):
            learner = learner_of(phase).of(phase, self.warm_policy, self.world, seed)
        validate = self._validate_warm_start if phase.name == WARM_START else self.validate
        return Trainer(phase, learner, seed, validate, self.in_precision)

    def check(self, phase: Phase, world: World | None = None) -> None:
        """Find what is wrong with an agent before the warm start, and not after it.

        In float32 at any precision, since rounding would hide a small fault.
        """
        with seeded([self.config.seed, _STREAMS["check"]], self.config.device):
            learner_of(phase).check(phase, self.warm_policy, world or self.world)

    def cached_warm_start(self) -> WarmStart | None:
        for place, path in enumerate(self._copies):
            with suppress(UsageError):
                warm = WarmStart(*read_tensors(path))
                for lacking in self._copies[:place]:
                    write_to_cache(lacking, serialize(*warm))
                return warm
        return None

    def keep_warm_start(self, trainer: Trainer) -> WarmStart:
        """The outcome of a finished warm start, which is put in the cache.

        One that a callback ended is not. Nor is a resumed one, which may have begun with other code
        or on another machine.
        """
        warm = WarmStart(trainer.best, {"update": trainer.best_update, "log": trainer.records})
        for path in () if trainer.was_restored or trainer.ended_by == "callback" else self._copies:
            write_to_cache(path, serialize(*warm))
        return warm
