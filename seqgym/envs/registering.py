"""Registering environments with Gymnasium."""

import os
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import parse_env_id

from seqgym.core.errors import UsageError
from seqgym.core.storage import catalogue
from seqgym.data.reading.memory import held
from seqgym.envs.cards import absolute_paths, built_in, descriptions, is_card, own_corpus, read_card

ENTRY_POINT = "seqgym.envs.single:SequenceEnv"
VECTOR_ENTRY_POINT = "seqgym.envs.vector:SequenceVectorEnv"


def register(id_or_card: str | os.PathLike, /, **keywords: Any) -> str:
    """Register an environment with Gymnasium, and return its id.

    Give an id and the environment's keywords, as in
    `register("mine/Legal-v0", data="legal/", source="de", target="en")`,
    or the path of a card; keywords then replace the card's.
    """
    from seqgym.envs.config import check_keywords  # Loads the metrics, so not at import.

    card: dict[str, Any] = {"id": id_or_card}
    if is_card(id_or_card):
        card = read_card(Path(id_or_card))
    card |= keywords
    card |= absolute_paths(card) | own_corpus(card)
    if "data" in card:
        card["data"] = held(card["data"])
    env_id, description = card.pop("id"), card.pop("description", "")
    try:
        parse_env_id(env_id)
    except (gym.error.Error, TypeError):
        raise UsageError(f"{env_id!r} is not an id: write it like mine/Legal-v0.") from None
    check_keywords(card)
    if env_id not in gym.registry:
        _register(env_id, description, card)
    elif env_id not in descriptions or gym.spec(env_id).kwargs != card:
        raise UsageError(
            f"{env_id} is already registered with other keywords. Choose another name or version."
        )
    return env_id


def register_catalogue() -> None:
    """Register the environments that come with seqgym."""
    for path in sorted(catalogue("envs").glob("*.toml")):
        card = read_card(path)
        built_in.add(card["id"])
        if card["id"] not in gym.registry:
            _register(card.pop("id"), card.pop("description"), card)


def _register(env_id: str, description: str, keywords: dict[str, Any]) -> None:
    gym.register(env_id, ENTRY_POINT, vector_entry_point=VECTOR_ENTRY_POINT, kwargs=keywords)
    descriptions[env_id] = description
