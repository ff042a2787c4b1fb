"""Resolving a run's environment: from a card, an earlier run or a folder, and then the flags."""

from collections.abc import Mapping
from typing import Any

from seqgym.config.options import (
    DATA_ENV,
    DEFAULT_ENV,
    TREEBANK_ENV,
    StartOptions,
    as_keys,
    merge_flag,
)
from seqgym.config.stored import Stored
from seqgym.core.errors import UsageError
from seqgym.core.huggingface import is_pretrained, located
from seqgym.core.settings import key_names
from seqgym.data.user_data import ReadingOptions, UserData
from seqgym.envs import cards
from seqgym.rewards.specs import metric_names
from seqgym.runs.saved import SavedRun, environment_in, metric_not_given

_FLAGS = ("data", "metric", "tokenizer", "prompt", "max_length", "labelled")


def environment_keywords(
    options: StartOptions, init: SavedRun | None, stored: Stored | None
) -> tuple[str, dict[str, Any]]:
    """The id, and its unchecked keywords."""
    given = as_keys(options.env_options)
    for key in (*_FLAGS, *key_names(ReadingOptions)):
        merge_flag(given, key, getattr(options, key))
    if stored:
        env_id, values = _of_folder(options, stored, "metric" in given)
    else:
        env_id, values = _of_card(options, init, given.get("metric"))
    values |= given
    if values.get("split", "train") != "train":
        raise UsageError("Training plays the train split only: leave out the keyword split.")
    return env_id, values | cards.absolute_paths(values)


def _of_folder(options: StartOptions, stored: Stored, has_metric: bool) -> tuple[str, dict]:
    """A user's own card is part of the command, and may hold rows or a function."""
    env_id, values = environment_in(stored.config)
    if options.env is not None:
        named, card = cards.find(options.env)
        if named != env_id:
            return named, card
        values |= card if cards.is_card(options.env) or env_id not in cards.built_in else {}
    if not (has_metric or "metric" in values):
        raise metric_not_given(stored.folder, stored.config)
    return env_id, values


def _of_card(options: StartOptions, init: SavedRun | None, metric: object) -> tuple[str, dict]:
    """Or those of the run that it starts from, unless another environment is named."""
    env_id, values = cards.find(options.env or _default_env(options))
    names_none = options.env is None and options.data is None
    names_the_same = init and init.environment[0] == env_id and not cards.is_card(options.env or "")
    if init and (names_none or names_the_same):
        env_id = init.environment[0]
        values = init.keywords_under(metric, keeps_costs="hamming" in metric_names(metric))
        # When to pay was the choice of that run's agent, so it goes back to the id's default.
        values.pop("reward", None)
        defaults = cards.find(env_id)[1] if env_id in cards.descriptions else {}
        values |= {key: value for key, value in defaults.items() if key == "reward"}
    return env_id, values


def _default_env(options: StartOptions) -> str:
    if options.data is None:
        return DEFAULT_ENV
    data = UserData(data=options.data, **options.reading_keys())
    return TREEBANK_ENV if data.is_treebank() else DATA_ENV


def tokenizer_keyword(values: Mapping[str, Any], model: Any, options: StartOptions) -> dict:
    """A Hugging Face model brings its own, unless one is asked for. That one must then match."""
    given, chosen = as_keys(options.env_options), values.get("tokenizer", "")
    if is_pretrained(chosen):
        return {"tokenizer": located(chosen)}
    if is_pretrained(model) and not (options.tokenizer or "tokenizer" in given):
        return {"tokenizer": model}
    if (options.prompt or "prompt" in given) and not is_pretrained(model):
        raise UsageError("A prompt would have no effect: it needs --model hf:NAME_OR_PATH.")
    return {}
