"""The plan of an unfinished run, from its own folder. It does not depend on today's defaults."""

from contextlib import suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from seqgym.config.config_diff import settings_in
from seqgym.config.options import DEFAULT_ENV, Precision, TrainOptions
from seqgym.config.resolving import AGENT, WARM_START, Phase, RunConfig, checked_phase, fitted_mdp
from seqgym.core.devices import Machine
from seqgym.core.distributed import Ranks
from seqgym.core.errors import UsageError
from seqgym.core.settings import Count, Natural, checked
from seqgym.data.examples import SPLITS
from seqgym.envs import cards
from seqgym.envs.config import parse_keywords
from seqgym.envs.mdp import load_mdp
from seqgym.models.registry import Architecture
from seqgym.runs import folder as files
from seqgym.runs.run import Run
from seqgym.training.foreign import NAMES, find_kind

_NOT_SETTINGS = ("out", "resume", "device", "precision", "cuda_graph", "quiet", "data", "init")


def takes_own_settings(folder: Path, options: TrainOptions) -> bool:
    """True if the options say only where things are, and hand over code that no folder holds.

    Otherwise they are a whole command. One with no environment would mean the default one, which
    is refused unless the folder shows that it was meant.
    """
    given = {each.name for each in fields(options) if getattr(options, each.name) is not None}
    settings = given - set(_NOT_SETTINGS)
    settings -= {"metric"} if callable(options.metric) else set()
    settings -= {"agent"} if _is_own_class(options.agent) else set()
    names_environment = bool(given & {"env", "data", "init"})
    if not (folder / files.CONFIG).is_file():
        if not (settings or names_environment):
            raise UsageError(
                f"There is no run in {folder} to resume: if one was stopped, it had not begun to "
                "train. Start it with its whole command, which names --env or --data."
            )
        return False
    env_id = settings_in(files.read_config(folder)).get("env.id")
    if settings and not names_environment and env_id != DEFAULT_ENV:
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in sorted(settings))
        raise UsageError(
            f"A run is resumed with the settings that it has: leave out {flags}, or repeat the "
            "whole command. To train a finished run further, start a new one with --init."
        )
    return not settings


def saved_plan(folder: Path, options: TrainOptions, ranks: Ranks) -> RunConfig:
    config = files.read_config(folder)
    try:
        values = dict(config["env"])
        env_id, function = values.pop("id"), values.pop("metric_function", None)
        agent = _phase(AGENT, config["agent"], options.agent)
        has_warm_start = config["warm_start"]["updates"]
        warm_start = _phase(WARM_START, config["warm_start"]) if has_warm_start else None
        init = _init(options.init or config["init"]["folder"]) if "init" in config else None
        original = init.architecture.original if init else folder / files.PRETRAINED
        is_copied = original is not None and original.is_dir()
        architecture = Architecture.from_table(config["model"], original if is_copied else None)
        for name in (*SPLITS, "source_tokenizer", "target_tokenizer"):
            checked(name, config["hashes"][name], str)
        seed = checked("seed", config["seed"], Natural)
        eval_examples = checked("eval_examples", config.get("eval_examples"), Count | None)
        precision = config["machine"].get("precision", "float32")
        options = replace(
            options, precision=options.precision or checked("precision", precision, Precision)
        )
    except (AttributeError, KeyError, TypeError) as error:
        raise UsageError(f"{folder / files.CONFIG} is damaged ({error!r}).") from error
    if options.init and not init:
        raise UsageError(f"The run in {folder} did not start from another: leave out --init.")
    if function and options.metric is None:
        raise UsageError(
            f"The metric of {folder} was the Python function {function}, which is not saved with "
            "it. Give it again: seqgym.train(out=..., resume=True, metric=...)."
        )
    given = {"data": options.data, "metric": options.metric}
    values |= {key: value for key, value in given.items() if value is not None}
    keywords, source = parse_keywords(values | cards.absolute_paths(values))

    tokenizers = None
    with suppress(OSError, ValueError):  # If they are not written yet, they are learnt again.
        tokenizers = files.read_tokenizers(folder, config)
    mdp = fitted_mdp(load_mdp(keywords, source, tokenizers), keywords, source)
    return RunConfig(
        env_id=env_id,
        keywords=replace(keywords, max_length=mdp.task.max_length),
        source=source,
        mdp=mdp,
        architecture=architecture,
        init=init,
        warm_start=warm_start,
        agent=agent,
        seed=seed,
        machine=Machine.of(options, ranks),
        eval_examples=eval_examples,
    )


def _phase(name: str, table: dict[str, Any], own_class: Any = None) -> Phase:
    """Importing a module runs it, so only the user, and never the folder, may name one."""
    keys = dict(table)
    agent = keys.pop("name")
    if agent not in NAMES and own_class is None:
        raise UsageError(
            f"The run's agent {agent!r} is not one of seqgym's, and a run folder never gets to "
            f"import code. If you trust that class, add --agent {agent}."
        )
    return checked_phase(name, *find_kind(own_class or agent), keys)[0]


def _init(folder: Any) -> Run:
    if not Path(folder).expanduser().exists():
        raise UsageError(f"The run started from {folder}. Say where that is now, with --init.")
    return Run(folder, device="cpu")


def _is_own_class(agent: object) -> bool:
    if not isinstance(agent, str):
        return isinstance(agent, type)
    return "." in agent and ":" not in agent and not agent.endswith(".toml")
