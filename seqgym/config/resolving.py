"""From a user's options to every setting of a run."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from typing import Any

import torch
from gymnasium.envs.registration import parse_env_id

from seqgym.agents.registry import AGENTS
from seqgym.config.options import DATA_ENV, DEFAULT_AGENT, DEFAULT_ENV, TREEBANK_ENV, TrainOptions
from seqgym.config.recipes import WARM_START_AGENT, load_recipe, overlay
from seqgym.config.schedule import Schedule
from seqgym.config.sizing import sized_recipe, without_outliers
from seqgym.core.devices import Machine
from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import UsageError
from seqgym.core.huggingface import is_pretrained, located
from seqgym.core.settings import build_each, parse_keys
from seqgym.data.task import CorpusSource
from seqgym.data.user_data import ReadingOptions, UserData
from seqgym.data.vocabularies import writes_tags
from seqgym.envs import cards
from seqgym.envs.config import EnvConfig, RewardTiming, parse_keywords
from seqgym.envs.mdp import MDP, load_mdp
from seqgym.models.registry import Architecture, parse_model
from seqgym.runs.run import Run
from seqgym.training.foreign import ForeignAgent, Kind

WARM_START, AGENT = "warm_start", "agent"
_ENV_OPTIONS = (
    *("data", "metric", "tokenizer", "prompt", "max_length", "labelled"),
    *(field.name for field in fields(ReadingOptions)),
)


@dataclass(frozen=True)
class Phase:
    """One agent's turn in the training loop."""

    name: str
    """WARM_START or AGENT."""
    agent: str
    kind: Kind
    settings: Any
    schedule: Schedule

    def to_table(self) -> dict[str, Any]:
        schedule = {k: v for k, v in asdict(self.schedule).items() if k not in self.kind.lacks}
        return {"name": self.agent, **schedule, **asdict(self.settings)}


@dataclass(frozen=True)
class RunConfig:
    env_id: str
    keywords: EnvConfig
    source: CorpusSource
    mdp: MDP
    architecture: Architecture
    init: Run | None
    warm_start: Phase | None
    agent: Phase
    seed: int
    machine: Machine
    eval_examples: int | None

    def __post_init__(self) -> None:
        processes, kind = self.machine.ranks.world_size, self.agent.kind
        if self.machine.cuda_graph and self.architecture.name != "transformer":
            raise UsageError(
                f"--cuda-graph needs the model transformer: {self.architecture.name} has no "
                "step of a fixed shape."
            )
        if issubclass(kind, ForeignAgent) and (processes > 1 or self.machine.cuda_graph):
            how = "in one process" if processes > 1 else "with no --cuda-graph"
            raise UsageError(
                f"{self.agent.agent} trains inside {kind.library}, {how}. "
                "Use one of seqgym's own agents, such as ppo or a2c."
            )
        for phase in filter(None, (self.warm_start, self.agent)):
            examples = _pool_size(phase, self.mdp, self.keywords)
            if (smallest := phase.schedule.smallest_batch(examples)) < processes:
                raise UsageError(
                    f"The {phase.name.replace('_', ' ')} cuts its {examples} examples into even "
                    f"batches as small as {smallest}, and each of the {processes} processes needs "
                    f"a source. Start fewer{', or raise its batch_size' * (examples >= processes)}."
                )

    @property
    def device(self) -> torch.device:
        return self.machine.device

    @property
    def env_name(self) -> str:
        """For the names of folders."""
        return parse_env_id(self.env_id)[1].lower()


@dataclass(frozen=True)
class _Reward:
    """A key of every agent's spec that is handed on to the environment."""

    reward: RewardTiming | None = None


def resolve(options: TrainOptions, init_weights: str = "final", ranks: Ranks = ALONE) -> RunConfig:
    """Check the options, and then read the data."""
    machine = Machine.of(options, ranks)
    if is_pretrained(options.init):
        raise UsageError(f"--init takes a run folder. Write --model {options.init}.")
    init = None if options.init is None else Run(options.init, init_weights, device="cpu")
    env_id, values = _environment(options, init)
    is_tagging = writes_tags(values.get("tokenizer"))
    choose = partial(_choose, options, init, env_id, is_tagging)
    architecture, warm_start, agent, reward = choose()
    values |= _tokenizer(values, architecture, options)
    keywords, source = parse_keywords(values | ({"reward": reward} if reward else {}))

    mdp = fitted_mdp(load_mdp(keywords, source), keywords, source)
    if isinstance(source, UserData) and not is_tagging:
        sized = sized_recipe(mdp.task, keywords.labelled)
        architecture, warm_start, agent, reward = choose(sized)
        keywords = replace(keywords, reward=reward or keywords.reward)
        mdp = replace(mdp, reward=keywords.reward)
    if init:
        _check_init(init, architecture, mdp)
    return RunConfig(
        env_id=env_id,
        keywords=replace(keywords, max_length=mdp.task.max_length),
        source=source,
        mdp=mdp,
        architecture=architecture,
        init=init,
        warm_start=warm_start and _fitted(warm_start, mdp, keywords),
        agent=_fitted(agent, mdp, keywords),
        seed=options.seed or 0,
        machine=machine,
        eval_examples=options.eval_examples,
    )


def fitted_mdp(mdp: MDP, keywords: EnvConfig, source: CorpusSource) -> MDP:
    """The environment's rules as a run plays them."""
    for split in ("valid", "test"):
        mdp.task.split(split)
    if not isinstance(source, UserData) or mdp.task.target_tokenizer.writes_tags:
        return mdp
    return replace(mdp, task=without_outliers(mdp.task, keywords.max_length))


def _choose(
    options: TrainOptions,
    init: Run | None,
    env_id: str,
    is_tagging: bool,
    sized: Mapping[str, Any] | None = None,
) -> tuple[Architecture, Phase | None, Phase, RewardTiming | None]:
    """All that the recipes decide: the model, the warm start, the agent and when it is paid."""
    models = [init.architecture.to_table()] if init else []
    models += [parse_model(options.model)] if options.model else []
    spec = DEFAULT_AGENT if options.agent is None else options.agent
    recipe, spec_keys = load_recipe(spec, env_id, models, is_tagging, sized)
    _merge(spec_keys, "reward", options.reward, "--reward")
    _merge(spec_keys, "reward", _as_keys(options.env_options).get("reward"), "--env-options")
    _merge(spec_keys, "updates", options.updates, "--updates")
    overlay(recipe.keys, spec_keys)
    agent, reward = checked_phase(AGENT, recipe.agent, recipe.kind, recipe.keys)
    original = init.architecture.original if init else None
    architecture = Architecture.from_table(recipe.model, original)
    if init:
        recipe.warm_start["updates"] = 0
    return architecture, _warm_start(recipe.warm_start, options), agent, reward


def checked_phase(
    name: str, agent: str, kind: Kind, keys: Mapping[str, Any]
) -> tuple[Phase, RewardTiming | None]:
    own = {field.name for field in fields(kind.Settings)}
    taken = own & {"name", "reward", *(field.name for field in fields(Schedule))}
    if taken and not issubclass(kind, ForeignAgent):  # Its batch_size has its library's meaning.
        raise UsageError(
            f"Rename {' and '.join(sorted(taken))} in the Settings of {agent}: "
            "every agent has such a key already, with a meaning of its own."
        )
    for key, reason in kind.lacks.items():
        if key in keys and key not in own:
            raise UsageError(f"{agent} has no key {key}: {reason}.")
    classes = [kind.Settings, Schedule, _Reward]
    settings, schedule, timing = build_each(classes, keys, agent)
    return Phase(name, agent, kind, settings, schedule), timing.reward


def _environment(options: TrainOptions, init: Run | None) -> tuple[str, dict[str, Any]]:
    env_id, values = cards.find(options.env or _default_env(options))
    names_none = options.env is None and options.data is None
    names_the_same = init and init.environment[0] == env_id and not cards.is_card(options.env or "")
    if init and (names_none or names_the_same):
        env_id, values = init.environment[0], init.keywords_under(options.metric)
        if isinstance(options.metric, str) and "hamming" in options.metric:
            values = init.environment[1]  # With its costs, which still apply.
        # When to pay was the choice of that run's agent, so it goes back to the id's default.
        values.pop("reward", None)
        defaults = cards.find(env_id)[1] if env_id in cards.descriptions else {}
        values |= {key: value for key, value in defaults.items() if key == "reward"}
    given = _as_keys(options.env_options)
    for key in _ENV_OPTIONS:
        _merge(given, key, getattr(options, key), f"--{key.replace('_', '-')}")
    values |= given
    if values.get("split", "train") != "train":
        raise UsageError("Training plays the train split only: leave out the keyword split.")
    return env_id, values | cards.absolute_paths(values)


def _default_env(options: TrainOptions) -> str:
    if options.data is None:
        return DEFAULT_ENV
    data = UserData(data=options.data, **options.reading_keys())
    return TREEBANK_ENV if data.is_treebank() else DATA_ENV


def _tokenizer(
    values: Mapping[str, Any], architecture: Architecture, options: TrainOptions
) -> dict[str, str]:
    """A Hugging Face model brings its own, unless one is asked for. That one must then match."""
    given, chosen = _as_keys(options.env_options), values.get("tokenizer", "")
    if is_pretrained(chosen):
        return {"tokenizer": located(chosen)}
    if architecture.is_pretrained and not (options.tokenizer or "tokenizer" in given):
        return {"tokenizer": architecture.name}
    if (options.prompt or "prompt" in given) and not architecture.is_pretrained:
        raise UsageError("A prompt would have no effect: it needs --model hf:NAME_OR_PATH.")
    return {}


def _warm_start(keys: dict[str, Any], options: TrainOptions) -> Phase | None:
    given = _as_keys(options.warm_start)
    _merge(given, "updates", options.warm_start_updates, "--warm-start-updates")
    overlay(keys, given)
    is_skipped = keys.get("updates") in (0, "0")
    kind = AGENTS[WARM_START_AGENT]
    classes = [kind.Settings, Schedule]
    built = build_each(classes, keys | ({"updates": 1} if is_skipped else {}), "warm start")
    return None if is_skipped else Phase(WARM_START, WARM_START_AGENT, kind, *built)


def _fitted(phase: Phase, mdp: MDP, keywords: EnvConfig) -> Phase:
    """The phase with its `max_epochs` turned into updates."""
    updates = phase.schedule.length(_pool_size(phase, mdp, keywords))
    return replace(phase, schedule=replace(phase.schedule, updates=updates, max_epochs=None))


def _pool_size(phase: Phase, mdp: MDP, keywords: EnvConfig) -> int:
    return len(mdp.task.labelled(keywords.labelled if phase.kind.imitates else "all"))


def _check_init(init: Run, architecture: Architecture, mdp: MDP) -> None:
    init.require_tokenizers(mdp.task.source_tokenizer, mdp.task.target_tokenizer)
    if architecture != init.architecture:
        raise UsageError(f"The model comes from {init.folder}: leave out --model.")


def _as_keys(keys: str | Mapping[str, Any] | None) -> dict[str, Any]:
    return parse_keys(keys) if isinstance(keys, str) else dict(keys or {})


def _merge(keys: dict[str, Any], key: str, value: Any, flag: str) -> None:
    """Add an option that can also be written as a key. The two may not disagree."""
    if value is None:
        return
    if str(keys.get(key, value)) != str(value):
        raise UsageError(f"{key}={keys[key]} and {flag} {value} disagree: give one of them.")
    keys[key] = value
