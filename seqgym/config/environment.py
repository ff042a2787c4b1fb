"""Resolving a run's environment: from a card, a folder or a user's own, and then the flags."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym

from seqgym.config.options import (
    DATA_ENV,
    DEFAULT_ENV,
    TREEBANK_ENV,
    StartOptions,
    as_keys,
    merge_flag,
)
from seqgym.config.run_config import Environment
from seqgym.config.stored import Stored
from seqgym.core.errors import UsageError
from seqgym.core.plugins import import_from_here, not_given
from seqgym.core.settings import key_names
from seqgym.data.task import load_corpus
from seqgym.data.user_data import ReadingOptions, UserData
from seqgym.envs import cards
from seqgym.envs.config import all_keywords, parse_keywords
from seqgym.envs.diagnostics.registry import is_diagnostic
from seqgym.envs.wrapped import inner_of, wrapper_name
from seqgym.games.registry import is_game
from seqgym.huggingface import is_pretrained, located
from seqgym.rewards.specs import metric_names
from seqgym.runs.saved import SavedRun, environment_in, require_functions

_FLAGS = ("data", "metric", "eval_metric", "tokenizer", "prompt", "max_length", "labelled")
_OF_THE_RUN = ("eval_metric", "labelled", "reward")
"""The keywords that a run may change in a user's environment that is made already."""
_NOT_INHERITED = ("reward", "reward_model_version", "unguarded")
_OF_THE_DATA = ("reader_version", "group", "group_by", "keep_overlap", "bleu_tokenize")
_OF_THE_MODEL = ("chat_template", "stop_ids", "src_lang", "tgt_lang")
_OF_THE_TOKENIZERS = ("tokenizer", "source_tokenizer", "prompt", *_OF_THE_MODEL)


class Choice(NamedTuple):
    id: str
    values: dict[str, Any]
    """Its unchecked keywords."""
    made: gym.Env | None = None
    """The environment, if the user or Gymnasium has made it."""

    @property
    def recipe_id(self) -> str:
        """An environment that only Gymnasium knows takes the recipes of ours on the same corpus."""
        return self.id if self.id in cards.descriptions or not self.made else _alike(self.values)

    @property
    def wrapper(self) -> gym.Env | None:
        """The same, unless its rewards are just ours."""
        return self.made if self.made and wrapper_name(self.made) else None


def choose_environment(
    options: StartOptions, init: SavedRun | None, stored: Stored | None
) -> Choice:
    given = as_keys(options.env_options)
    for key in (*_FLAGS, *key_names(ReadingOptions)):
        merge_flag(given, key, getattr(options, key))
    if own := _users_own(options.env, given):
        # A stored run's tokenizers and cap are its own, whatever the defaults now are.
        kept = environment_in(stored.config)[1] if stored else {}
        choice = own._replace(values=kept | own.values)
    else:
        env_id, values = (
            _of_folder(options, stored, given) if stored else _of_card(options, init, given)
        )
        if "prompt" in given:
            values.setdefault("chat_template", False)
        choice = Choice(env_id, values | given)
    if choice.values.get("split", "train") != "train":
        raise UsageError("Training plays the train split only: leave out the keyword split.")
    return choice._replace(values=choice.values | cards.absolute_paths(choice.values))


def _users_own(env: Any, given: Mapping[str, Any]) -> Choice | None:
    """A Gymnasium environment, or an id that was given to `gym.register`."""
    if isinstance(env, str) and not cards.is_card(env):
        module, _, name = env.rpartition(":")
        if {name, f"seqgym/{name}"} & cards.descriptions.keys() or not (
            module or name in gym.registry
        ):
            return None
        import_from_here()
        try:
            env = gym.make(env, **{k: v for k, v in given.items() if k not in _OF_THE_RUN})
            given = {key: value for key, value in given.items() if key in _OF_THE_RUN}
        except (gym.error.Error, ModuleNotFoundError, TypeError) as error:
            raise UsageError(f"Gymnasium cannot make {env}: {error}") from error
    elif not isinstance(env, gym.Env | gym.vector.VectorEnv):
        return None
    inner = inner_of(env)
    values = {key: value for key, value in inner._keywords.items() if key != "render_mode"}
    return Choice(inner.spec.id if inner.spec else _alike(values), values | dict(given), env)


def _alike(values: Mapping[str, Any]) -> str:
    """The built-in id with the same corpus, and if there are several, the same source."""
    keywords = {env_id: gym.spec(env_id).kwargs for env_id in sorted(cards.built_in)}
    corpus = values.get("corpus", "files")
    alike = [env_id for env_id, own in keywords.items() if own["corpus"] == corpus]
    if not alike and is_diagnostic(corpus):
        return cards.find(corpus)[0]
    return max(alike, key=lambda env_id: keywords[env_id].get("source") == values.get("source"))


def _require_no_wrapper(config: Mapping[str, Any]) -> None:
    if name := config["env"].get("wrapper"):
        raise not_given("environment", name, "in Python as env, or with --env MODULE:ID")


def _of_folder(options: StartOptions, stored: Stored, given: Mapping) -> tuple[str, dict]:
    """A user's own card is part of the command, and may hold rows or a function."""
    _require_no_wrapper(stored.config)
    env_id, values = environment_in(stored.config)
    if isinstance(options.env, str | os.PathLike | type):
        named, card = cards.find(options.env)
        if named != env_id:
            return named, card
        values |= card if cards.is_card(options.env) or env_id not in cards.built_in else {}
    require_functions(stored.folder, stored.config, values | dict(given))
    return env_id, values


def _of_card(options: StartOptions, init: SavedRun | None, given: Mapping) -> tuple[str, dict]:
    """Or those of the run that it starts from, unless another environment is named."""
    named = options.env if isinstance(options.env, str | os.PathLike | type) else ""
    env_id, values = cards.find(named or _default_env(options, init))
    names_none = options.env is None and options.data is None
    names_the_same = init and init.environment[0] == env_id and not cards.is_card(named)
    if init and (names_none or names_the_same):
        if names_none:
            _require_no_wrapper(init.config)
        env_id, metric = init.environment[0], given.get("metric")
        values = init.keywords_under(given, keeps_costs="hamming" in metric_names(metric))
        # That run's agent chose the timing of rewards, and a new run gets today's rewards.
        values = {key: value for key, value in values.items() if key not in _NOT_INHERITED}
        is_other_data = cards.absolute_paths(dict(given)).get("data") != values.get("data")
        is_other_data &= "data" in given
        if is_pretrained(values.get("tokenizer")) and is_other_data:
            # They were chosen for that data. Learnt tokenizers need the same examples.
            values = {key: value for key, value in values.items() if key not in _OF_THE_DATA}
        defaults = cards.find(env_id)[1] if env_id in cards.descriptions else {}
        values |= {key: value for key, value in defaults.items() if key == "reward"}
    elif init:  # A model keeps its template, its stop ids and its languages.
        values |= {k: v for k, v in init.environment[1].items() if k in _OF_THE_MODEL}
    return env_id, values


def _default_env(options: StartOptions, init: SavedRun | None) -> str:
    if options.data is None:
        return DEFAULT_ENV
    data = UserData(data=options.data, **options.reading_keys())
    if data.is_treebank():
        return TREEBANK_ENV
    # A run of an earlier version hands on its keywords, and so its tokenizers.
    return init.environment[0] if init and cards.serves(init.environment[0], DATA_ENV) else DATA_ENV


def make_environment(
    choice: Choice, model: Any, options: StartOptions, init: SavedRun | None, stored: Stored | None
) -> Environment:
    values = choice.values | _tokenizer_keyword(choice.values, model, options)
    tokenizers = stored.tokenizers if stored else None
    env = Environment(choice.id, *parse_keywords(values), tokenizers, choice.wrapper, bool(stored))
    if choice.wrapper and is_game(env.keywords.corpus):
        raise UsageError(
            f"Cannot train on the environment {wrapper_name(choice.wrapper)}. To change a game's "
            "rewards, wrap the game itself, and give a function that makes it as game=."
        )
    if choice.wrapper:
        _require_as_made(choice.wrapper, env, options)
    elif init and not (tokenizers or is_game(env.keywords.corpus)):
        env = _with_tokenizers_of(init, env, values, options)
    return env


def _with_tokenizers_of(
    init: SavedRun, env: Environment, values: dict[str, Any], options: StartOptions
) -> Environment:
    """Where this run or that has no references, their tokenizers would not come out the same."""
    has_references = load_corpus(env.source).has_references
    had_references = not getattr(init.tokenizers[0], "is_verbatim", False)
    is_asked = (
        options.tokenizer
        or options.prompt
        or as_keys(options.env_options).keys() & _OF_THE_TOKENIZERS
    )
    if has_references and had_references and is_pretrained(env.keywords.tokenizer):
        # Equal ones may still begin an output in another way than that run's weights have learnt.
        task = env.mdp.task
        if (task.source_tokenizer, task.target_tokenizer) == init.tokenizers:
            keywords = replace(env.keywords, max_length=task.max_length)
            return replace(env, keywords=keywords, tokenizers=init.tokenizers)
    if is_asked or (has_references and had_references):
        return env
    values = values | {key: init.environment[1].get(key) for key in _OF_THE_TOKENIZERS}
    cap = env.mdp.task.max_length if has_references else values.get("max_length") or init.max_length
    keywords, _ = parse_keywords(values | {"max_length": cap})
    return replace(env, keywords=keywords, tokenizers=init.tokenizers)


def _require_as_made(wrapper: gym.Env, env: Environment, options: StartOptions) -> None:
    """A wrapper may have read the task, so the run cannot hand it another."""
    inner = inner_of(wrapper)
    made = all_keywords(*parse_keywords(inner._keywords | {"render_mode": None}))
    made |= {"max_length": inner.task.max_length}
    wanted = all_keywords(env.keywords, env.source) | {"max_length": env.mdp.task.max_length}
    if is_pretrained(made["tokenizer"]):
        made["tokenizer"] = located(made["tokenizer"])
    free = (*_OF_THE_RUN, "chat_template", "stop_ids")
    keys = [key for key in wanted if key not in free and wanted[key] != made.get(key)]
    tokenizers = [
        (task.source_tokenizer, task.target_tokenizer) for task in (inner.task, env.mdp.task)
    ]
    if keys or tokenizers[0] != tokenizers[1]:
        differences = " and ".join(f"{key}={wanted[key]!r:.80}" for key in keys)
        raise UsageError(
            f"The environment {wrapper_name(wrapper)} is made already, and this run needs it with "
            f"{differences or 'other tokenizers'}. Give that where it is made, as to gym.make."
        )


def _tokenizer_keyword(values: Mapping[str, Any], model: Any, options: StartOptions) -> dict:
    """A Hugging Face model brings its own, unless one is asked for. That one must then match."""
    given, chosen = as_keys(options.env_options), values.get("tokenizer", "")
    if is_pretrained(chosen):
        return {"tokenizer": located(chosen)}
    if is_pretrained(model) and not (options.tokenizer or "tokenizer" in given):
        return {"tokenizer": model}
    if (options.prompt or "prompt" in given) and not is_pretrained(model):
        raise UsageError("A prompt would have no effect: it needs --model hf:NAME_OR_PATH.")
    return {}
