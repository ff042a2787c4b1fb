"""From a user's options to a `RunConfig`. Nothing after this reads the options.

Each setting comes from the highest layer that has it: the flags and specs, the user's recipe, and
then either the folder that is being resumed or today's card, recipes and sizing.
"""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from seqgym.agents.registry import AGENTS, find_agent
from seqgym.config.environment import choose_environment, make_environment
from seqgym.config.options import DEFAULT_AGENT, Precision, TrainOptions, as_keys, merge_flag
from seqgym.config.recipes import (
    WARM_START_AGENT,
    AgentSpec,
    Layer,
    Table,
    layers,
    overlay,
    parse_agent,
    recipe_keys,
    shipped_recipes,
    without_key,
)
from seqgym.config.references import need_for_references
from seqgym.config.run_config import Environment, Init, Machine, Phase, RunConfig
from seqgym.config.schedule import BUDGETS
from seqgym.config.sizing import sized_recipe
from seqgym.config.stored import Stored
from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import UsageError
from seqgym.core.parts import Part, slots_of
from seqgym.core.plugins import find, is_path, is_same_part, not_given
from seqgym.core.settings import Count, checked, key_names
from seqgym.data.user_data import UserData
from seqgym.data.vocabularies import writes_tags
from seqgym.envs.config import EnvConfig
from seqgym.envs.diagnostics.registry import is_diagnostic
from seqgym.games.registry import is_game
from seqgym.huggingface import is_pretrained
from seqgym.models.registry import Architecture, overlay_model, parse_model
from seqgym.rewards.batched import BatchedMetric
from seqgym.rewards.function import Function
from seqgym.runs import folder as files
from seqgym.runs.run import Run
from seqgym.runs.saved import SavedRun

_OF_ANY_START = {*BUDGETS, "max_epochs", "evaluations", "patience", "accumulate"}


def resolve(
    options: TrainOptions,
    stored: Stored | None = None,
    ranks: Ranks = ALONE,
    may_start_by_default: bool = True,
    recipes: Mapping[str, Table] | None = None,
    is_imitated: bool = False,
) -> RunConfig:
    """`recipes` stand for today's. The data `is_imitated` if a rival in a study trains on it."""
    saved = stored.config if stored else {}
    machine, init = _machine(options, saved.get("machine", {}), ranks), _init(options, stored)
    choice = choose_environment(options, init.run if init else None, stored)
    spec, env_id, traits = parse_agent(options.agent), choice.recipe_id, _task_traits(choice.values)

    # The environment comes first, and needs only the model's name, for its tokenizer.
    chosen, users = _chosen_models(options, init), [*layers(spec.recipe, env_id, traits)]
    model = _model([saved.get("model", {})], users, chosen).get("name")
    env = make_environment(choice, model, options, init.run if init else None, stored)
    has_references = not isinstance(env.source, UserData) or env.mdp.task.corpus.has_references
    if has_turns := traits == ["turns"]:
        has_references = len(env.mdp.task.labelled_rows("all")) > 0

    # The task, the data and the model decide which tables of the recipes apply.
    is_default_start = stored.is_default_start if stored else None
    if is_default_start is None:
        is_default_start = may_start_by_default and not (chosen or _changes_start(options, users))
    if is_pretrained(model) or not has_references:
        traits = ["pretrained"] if is_pretrained(model) else ["turns"] * has_turns
        traits += ["no_references"] * (not has_references)
    traits += ["default_start"] * (is_default_start and not is_pretrained(model))
    users = [*layers(spec.recipe, env_id, traits)]
    recipes = shipped_recipes() | dict(recipes or {})
    if choice.wrapper:  # It keeps its own timing of rewards, unless the user says.
        recipes = {name: without_key(recipe, "reward") for name, recipe in recipes.items()}
    agent, given = _agent(options, spec, users, saved, recipes, env, env_id, traits)

    # All agents start alike, from the model and the warm start in the recipe of mle.
    lowest = [*layers(recipes[WARM_START_AGENT], env_id, traits)]
    limit = stored.batch_limit if stored else None
    if "own_data" in traits and "agent" not in saved:
        lowest += layers(sized_recipe(env.mdp.task, env.keywords.labelled), env_id, traits)
        limit = limit or lowest[-1].warm_start["batch_size"]
    if stored:
        warm_keys = {key: value for key, value in saved["warm_start"].items() if key != "name"}
        lowest = [Layer({}, saved["model"], warm_keys)]
    if limit and "batch_size" not in [*given, *key_names(agent.kind.Settings)]:
        # The recipes' sizes are for sentences, and would not fit in memory with long texts.
        agent = agent.scheduled(batch_size=min(agent.schedule.batch_size, limit))
    table = _model([layer.model for layer in lowest], users, chosen)
    architecture = Architecture.from_table(table, _original(options, init, stored))
    warm_start = _warm_start(options, lowest, users, bool(init), saved)
    need = need_for_references(agent, warm_start, has_turns)
    if need and not has_references:
        raise need
    if (need or is_imitated) and is_pretrained(model) and not has_turns:
        is_chat = getattr(env.mdp.task.source_tokenizer, "is_chat", False)
        env = replace(env, is_imitated=True) if is_chat else env
    if init:
        init.run.require_tokenizers(env.mdp.task.source_tokenizer, env.mdp.task.target_tokenizer)
        architecture.require_same(init.run.model_table, init.run.folder)
    eval_examples = options.eval_examples or saved.get("eval_examples")
    return RunConfig(
        env=env,
        architecture=architecture,
        init=init,
        warm_start=warm_start and _in_updates(warm_start, env),
        agent=_in_updates(agent, env),
        seed=saved.get("seed", 0) if options.seed is None else options.seed,
        machine=machine,
        eval_examples=checked("eval_examples", eval_examples, Count | None),
        eval_head=bool(saved.get("eval_head")),
        batch_limit=limit,
        traits=tuple(traits),
    )


def _chosen_models(options: TrainOptions, init: Init | None) -> list[Table]:
    given: Any = options.model
    if given is None and isinstance(options.init, Run):  # A loaded run holds its code.
        given = options.init.architecture.own
    inherited = [init.run.model_table] if init else []
    return inherited if given is None else [*inherited, parse_model(given)]


def _task_traits(keywords: Mapping[str, Any]) -> list[str]:
    if is_game(keywords.get("corpus")):
        return ["turns"]
    if is_diagnostic(keywords.get("corpus")):
        return ["tagging", "diagnostic"]
    if writes_tags(keywords.get("tokenizer")):
        return ["tagging"]
    is_of_any_size = keywords.get("corpus", EnvConfig.corpus) in ("files", "g2p")
    return ["own_data"] if is_of_any_size else []


def _changes_start(options: TrainOptions, users: Sequence[Layer]) -> bool:
    """Whether the user's keys say more than how long the warm start lasts and is watched.

    The tuned start of an id is a model and an optimizer that suit each other, and such keys
    might suit neither.
    """
    keys = set(as_keys(options.warm_start)).union(*(layer.warm_start for layer in users))
    return any(layer.model for layer in users) or not keys <= _OF_ANY_START


def _machine(options: TrainOptions, saved: Mapping[str, Any], ranks: Ranks) -> Machine:
    precision = options.precision or saved.get("precision", "float32")
    had_none = saved.get("device", "cpu") != "cpu" and not saved.get("cuda_graph")
    cuda_graph = not had_none if options.cuda_graph is None else options.cuda_graph
    return Machine.of(options.device, checked("precision", precision, Precision), cuda_graph, ranks)


def _init(options: TrainOptions, stored: Stored | None) -> Init | None:
    before = stored.config.get("init") if stored else None
    if is_pretrained(options.init):
        raise UsageError(f"--init takes a run folder. Write --model {options.init}.")
    if stored and options.init and not before:
        raise UsageError(f"{stored.folder} did not start from another run: leave out --init.")
    weights = options.weights or getattr(options.init, "weights", None)
    if (folder := options.init) is None:
        if not before:
            if weights not in (None, "best", "final"):
                raise UsageError(f"--weights {weights} needs --init, the run that has them.")
            return None
        if not Path(folder := before.get("folder", "?")).exists():
            raise UsageError(f"It started from {folder}. Say where that is now, with --init.")
    run = SavedRun(folder, weights or (before and before.get("checkpoint", "final")))
    table = {
        "folder": str(run.folder),
        "weights": run.weights_hash,
        "checkpoint": None if run.weights == "final" else run.weights,
        "unfinished_at": None if run.is_finished else run.update,
    }
    if stored and before and "unfinished_at" in before and stored.has_warm_start:
        table |= {**before, "folder": str(run.folder)}  # That run may have gone on meanwhile.
    return Init(run, table)


def _model(lowest: Sequence[Table], users: Sequence[Layer], chosen: Sequence[Table]) -> Table:
    return reduce(
        overlay_model, [*lowest, *(parse_model(each.model) for each in users), *chosen], {}
    )


def _original(options: TrainOptions, init: Init | None, stored: Stored | None) -> Path | None:
    """A folder's copy of a pretrained model. One that is named again is read from its name."""
    folder = init.run.folder if init else stored.folder if stored and not options.model else None
    return folder / files.PRETRAINED if folder and (folder / files.PRETRAINED).is_dir() else None


def _agent(
    options: TrainOptions,
    spec: AgentSpec,
    users: Sequence[Layer],
    saved: Mapping[str, Any],
    recipes: Mapping[str, Table],
    env: Environment,
    env_id: str,
    traits: Collection[str],
) -> tuple[Phase, Table]:
    """The agent's phase, and the keys that the user gave it."""
    keys = dict(saved.get("agent", {}))
    chosen = reduce(operator.or_, [*(layer.keys for layer in users), spec.keys], keys)
    before = keys.pop("name", None)
    if spec.agent is None and is_path(before):
        raise not_given("agent", before, files.own_parts_as_flags(saved))
    name, kind = find_agent((before or DEFAULT_AGENT) if spec.agent is None else spec.agent)
    traits = [*traits, *_scheme_traits(chosen.get("credit"), kind, env)]
    users = [*layers(spec.recipe, env_id, traits)]
    if before and is_same_part(before, name, kind):
        name, keys = before, keys | {"reward": saved["env"].get("reward")}
    else:
        keys = recipe_keys(name, kind, recipes, env_id, traits)

    flags, below = dict(spec.keys), dict(keys)
    given: Table = {}
    merge_flag(flags, "reward", as_keys(options.env_options).get("reward"), "--env-options")
    for key in ("reward", "updates", "patience"):
        merge_flag(flags, key, getattr(options, key))
    for above in [*(layer.keys for layer in users), flags]:
        overlay(keys, above)
        given |= above
    keys |= _parts_given_again(kind, below, given, files.own_parts_as_flags(saved))
    phase = Phase.of(files.AGENT, name, kind, keys, name)
    if unused := [key for key in getattr(phase.settings, "ignored_keys", ()) if key in given]:
        raise UsageError(f"The algorithm takes no {' or '.join(unused)}: leave that out.")
    keys = phase.to_table()
    if keys.get("baseline") == "batch-mean" and keys.get("samples") == keys["batch_size"] == 1:
        raise UsageError(
            "A batch of one episode is its own batch-mean, and teaches nothing. "
            "Raise batch_size or samples, or use baseline=running-mean."
        )
    return phase, given


def _scheme_traits(chosen: Any, kind: Any, env: Environment) -> list[str]:
    """A user's scheme gets per-step rewards only from a metric that is known to score prefixes."""
    if chosen == "counterfactual":
        return ["counterfactual"]
    credit = chosen or kind.Settings.credit if "credit" in slots_of(kind.Settings) else None
    if credit == "immediate":  # A reward that may pay each token by itself needs no prefixes.
        is_wanted = all(getattr(p, "is_per_token", False) is False for p in env.mdp.metric.parts)
    else:
        is_wanted = (is_path(credit) or callable(credit)) and not any(
            isinstance(part, BatchedMetric | Function) for part in env.mdp.metric.parts
        )
    return ["step_rewards"] * is_wanted


def _parts_given_again(kind: Any, below: Table, given: Table, flags: str) -> dict[str, Part]:
    """For each of the user's parts that a folder names, the code that the command gives for it."""
    parts = {}
    for key, slot in slots_of(kind.Settings).items():
        if is_path(before := below.get(key)):
            again = given.get(key, getattr(kind.Settings, key))
            name, code = find(slot.kind, again, slot.built_ins) if again else ("", None)
            if is_same_part(before, name, code):
                parts[key] = Part(before, code, {})
            elif key not in given:
                raise not_given(slot.kind, before, flags)
            else:
                raise UsageError(f"Cannot resume: agent.{key} was {before} and is now {name}.")
    return parts


def _warm_start(
    options: TrainOptions,
    lowest: Sequence[Layer],
    users: Sequence[Layer],
    has_init: bool,
    saved: Mapping[str, Any],
) -> Phase | None:
    keys: Table = dict(lowest[0].warm_start)
    for layer in [*lowest[1:], *users]:
        overlay(keys, layer.warm_start)
    if has_init:  # Its weights take the place of a warm start, unless a flag asks for one.
        keys["updates"] = saved.get("warm_start", {}).get("updates", 0)
    given = as_keys(options.warm_start)
    merge_flag(given, "updates", options.warm_start_updates, "--warm-start-updates")
    overlay(keys, given)
    if "reward" in keys:
        raise UsageError("The warm start is paid no reward: give reward to the agent.")
    is_skipped = keys.get("updates") in (0, "0")
    keys |= {"updates": 1} if is_skipped else {}
    kind = AGENTS[WARM_START_AGENT]
    phase = Phase.of(files.WARM_START, WARM_START_AGENT, kind, keys, "warm start")
    return None if is_skipped else phase


def _in_updates(phase: Phase, env: Environment) -> Phase:
    """The phase with its `max_epochs` turned into updates."""
    return phase.scheduled(updates=phase.schedule.length(env.pool_size(phase)), max_epochs=None)
