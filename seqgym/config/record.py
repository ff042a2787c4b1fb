"""What `config.toml` records of a run, and the key under which its warm start is cached."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from seqgym.config.run_config import RunConfig
from seqgym.core.plugins import is_path
from seqgym.core.storage import digest
from seqgym.data.pretrained import PretrainedTokenizer
from seqgym.data.reading.memory import InMemory
from seqgym.data.user_data import UserDataWithColumns
from seqgym.envs.config import all_keywords
from seqgym.envs.wrapped import wrapper_name
from seqgym.games.registry import is_game
from seqgym.huggingface import is_pretrained
from seqgym.models.base import Model
from seqgym.models.hf.files import weights_hash
from seqgym.models.hf.model import PretrainedModel
from seqgym.rewards.function import functions_in
from seqgym.rewards.specs import as_text
from seqgym.version import VERSION

_LIBRARIES = ("torch", "numpy", "gymnasium", "sacrebleu", "sentencepiece", "numba")


def describe(config: RunConfig, model: Model, library: str | None) -> dict[str, Any]:
    """Every resolved setting, with hashes of the data and the versions of the libraries."""
    task, metric = config.mdp.task, config.mdp.metric
    env = {"id": config.env.id, **all_keywords(config.env.keywords, config.env.source)}
    env |= {"reward": config.mdp.reward, "max_length": task.max_length}
    for key, made in {"metric": metric, "eval_metric": config.mdp.eval_metric}.items():
        if made:
            env[key] = as_text(env[key])
            if functions_in(made):  # Under a key of its own, which nothing imports.
                env |= {key: None, f"{key}_function": env[key]}
    env["chat_template"] = env["stop_ids"] = None
    if isinstance(target := task.target_tokenizer, PretrainedTokenizer):
        env["chat_template"] = getattr(task.source_tokenizer, "is_chat", False)
        env["stop_ids"] = [*target.stop_ids] if target.has_other_stops else []
    hashes: dict[str, str | None] = {}
    if game := config.mdp.game:
        env["max_length"], hashes["transcripts"] = game.turn_length, game.transcripts_hash
        env |= {"game": game.rules.source.name} if "game" in env else {}
    env["wrapper"] = config.env.wrapper and wrapper_name(config.env.wrapper)
    if isinstance(env.get("data"), InMemory):  # The hashes stand for it.
        env["data"] = None
    libraries = list(_LIBRARIES)
    if isinstance(config.env.source, UserDataWithColumns):
        hashes["columns"] = task.corpus.columns_hash
    if isinstance(model, PretrainedModel):  # A name or a folder may come to hold other weights.
        hashes["pretrained"] = weights_hash(model.parameters())
        libraries += ["transformers", *(["peft"] if config.architecture.settings.lora else [])]
    libraries += [library] if library else []
    return {
        "seed": config.seed,
        "eval_examples": config.eval_examples,
        **({"eval_head": True} if config.eval_head else {}),
        "env": env,
        "metric_resources": [name for part in config.mdp.judge.parts for name in part.resources]
        or None,
        "model": config.architecture.to_table(),
        "init": config.init and dict(config.init.table),
        "warm_start": config.warm_start.to_table() if config.warm_start else {"updates": 0},
        "agent": config.agent.to_table(),
        "hashes": {
            **task.corpus.hashes,
            "source_tokenizer": task.source_tokenizer.hash,
            "target_tokenizer": task.target_tokenizer.hash,
            **hashes,
        },
        "machine": config.machine.to_table(),
        "versions": {
            "seqgym": VERSION,
            "python": platform.python_version(),
            **{name: version(name) for name in libraries},
        },
    }


def warm_start_key(config: dict[str, Any]) -> str | None:
    """A hash of all that determines the warm start.

    None if a user's model, metric or game is part of it, since an edit would go unnoticed.
    """
    env, model = config["env"], config["model"]["name"]
    if env.keys() & {"metric_function", "eval_metric_function", "game"} or (
        is_path(model) and not is_pretrained(model)
    ):
        return None
    return digest(
        {key: value for key, value in config.items() if key not in ("env", "agent")},
        [env[key] for key in ("metric", "eval_metric", "unit", "costs", "labelled", "max_length")],
        is_game(env["corpus"]) and env,
        _code_hash(),
    )


@cache
def _code_hash() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
