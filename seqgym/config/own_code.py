"""The fingerprints of a user's code in a run, and the file in which a folder keeps them."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium as gym

from seqgym.agents.advantages.base import WARM_START
from seqgym.agents.advantages.builtin_schemes import Teacher
from seqgym.config.run_config import RunConfig
from seqgym.core.errors import UsageError
from seqgym.core.fingerprint import fingerprint
from seqgym.core.parts import parts_of
from seqgym.core.plugins import is_path, name_of
from seqgym.core.storage import FORMAT, write_atomically
from seqgym.huggingface import is_pretrained
from seqgym.rewards.function import Function
from seqgym.runs.saved import SavedRun

CODE = "code.json"
Code = dict[str, str]
"""A fingerprint for each part, under words that name it."""


def shared_code(config: RunConfig) -> Code:
    """That of the task and the model, on which the warm start may depend."""
    mdp, layers = config.env.mdp, [config.env.wrapper]
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    model = config.architecture.code
    parts: dict[str, Any] = {
        "environment": layers * bool(config.env.wrapper),
        "task": [type(mdp.diagnostic)] * is_path(config.env.keywords.corpus),
        "game": [*filter(None, [getattr(config.env.source, "code", None)])],
        # The weights of a module that is given made are not code.
        "model": [type(model) if hasattr(model, "training") else model] * (model is not None),
    }
    rewards = [
        ("reward", [part.function]) for part in mdp.judge.parts if isinstance(part, Function)
    ]
    code: Code = {}
    for kind, group in [*rewards, *parts.items()]:
        for each in group:
            name = f"{kind} {_short(name_of(group[0]))}"
            code[name] = code.get(name, "") + fingerprint(each)
    return code


def agent_code(config: RunConfig) -> Code:
    phase = config.agent
    parts = {phase.agent: phase.kind} | {part.name: part.code for part in parts_of(phase.settings)}
    code = {f"part {_short(k)}": fingerprint(each) for k, each in parts.items() if is_path(k)}
    teacher = phase.to_table()["teacher"] if Teacher in parts.values() else None
    if teacher and not (teacher == WARM_START or is_pretrained(teacher)):  # It may be trained anew.
        code[f"teacher {teacher}"] = SavedRun(teacher, "best").weights_hash
    return code


def _short(name: str) -> str:
    return name.removeprefix("__main__.")


def read_code(folder: Path | None) -> Code:
    """Empty where the folder does not know its code."""
    if not (folder and (folder / CODE).is_file()):
        return {}
    try:
        return dict(json.loads((folder / CODE).read_bytes())["code"])
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"{folder / CODE} is damaged ({error!r}). If your code is unchanged, delete it."
        ) from None


def write_code(folder: Path, code: Code) -> None:
    if code:
        write_atomically(folder / CODE, json.dumps({"format": FORMAT, "code": code}) + "\n")


def edits(first: Code, now: Code) -> Code:
    """The parts that are not as they were at `first`, to which any new ones are added."""
    return {name: mark for name, mark in now.items() if first.setdefault(name, mark) != mark}


def release_code(folder: Path, code: Code, error: Exception) -> None:
    """So that a crash may be mended, forget the parts that the error names, or else all."""
    words = {*re.findall(r"\w+", " ".join([str(error), *getattr(error, "__notes__", ())]))}
    kept = {k: mark for k, mark in code.items() if re.findall(r"\w+", k)[-1] not in words}
    with suppress(OSError):
        (folder / CODE).unlink(missing_ok=True)
        write_code(folder, kept if kept != code else {})
