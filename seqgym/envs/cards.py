"""Cards: the TOML files that define environments, and the ids that are known."""

import os
import re
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import parse_env_id

from seqgym.core.errors import UsageError, unknown
from seqgym.core.plugins import is_path
from seqgym.core.storage import read_toml
from seqgym.envs.diagnostics.registry import find_diagnostic

descriptions: dict[str, str] = {}
"""One line about each id registered through seqgym."""
built_in: set[str] = set()
"""The ids whose cards come with seqgym."""


def find(env: str | os.PathLike | type) -> tuple[str, dict[str, Any]]:
    """The id and keywords of an id (`seqgym/` may be left out), a card or a diagnostic."""
    if not isinstance(env, type) and is_card(env):
        card = read_card(Path(env))
        card.pop("description", None)
        return str(card.pop("id")), card | own_corpus(card)
    name = str(env).removeprefix("seqgym:")
    for env_id in (name, f"seqgym/{name}"):
        if env_id in descriptions:
            return env_id, dict(gym.spec(env_id).kwargs)
    if isinstance(env, type) or re.fullmatch(r"(\w+\.)+\w+", name):
        corpus, kind = find_diagnostic(env)
        return f"{'own' if is_path(corpus) else 'seqgym'}/{kind.__name__}-v0", {"corpus": kind}
    raise unknown("environment", name, descriptions)


def own_corpus(card: dict[str, Any]) -> dict[str, type]:
    """A user's diagnostic is imported here, where the user names it."""
    return {"corpus": find_diagnostic(card["corpus"])[1]} if is_path(card.get("corpus")) else {}


def serves(name: str, env_id: str) -> bool:
    """Whether `name` is that id, or an earlier version of a built-in one."""
    name = name if name == env_id or "/" in name else f"seqgym/{name}"
    if name == env_id or not {name, env_id} <= built_in:
        return name == env_id
    (_, ours, version), (_, theirs, later) = parse_env_id(name), parse_env_id(env_id)
    return ours == theirs and (version or 0) < (later or 0)


def is_card(name: object) -> bool:
    return isinstance(name, os.PathLike) or str(name).endswith(".toml")


def read_card(path: Path) -> dict[str, Any]:
    """A card's keys. Its paths are relative to the card."""
    card = read_toml(path, "card")
    if "id" not in card:
        raise UsageError(f'The card {path} needs an id, such as id = "mine/Legal-v0".')
    return card | absolute_paths(card, path.parent)


def absolute_paths(keywords: dict[str, Any], folder: Path = Path()) -> dict[str, str]:
    """The keywords that are paths, as text that means the same in another process or folder."""
    return {
        key: str((folder / Path(path).expanduser()).absolute())
        for key in ("data", "costs")
        if isinstance(path := keywords.get(key), str | os.PathLike)
    }
