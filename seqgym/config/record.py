"""What `config.toml` records of a plan, and the key under which its warm start is cached."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from seqgym.config.resolving import RunConfig
from seqgym.core.storage import digest
from seqgym.data.reading.memory import InMemory
from seqgym.envs.config import all_keywords
from seqgym.metrics.registry import FunctionMetric
from seqgym.models.base import Model
from seqgym.models.hf.files import weights_hash
from seqgym.models.hf.model import PretrainedModel
from seqgym.training.foreign import ForeignAgent
from seqgym.version import VERSION

_LIBRARIES = ("torch", "numpy", "gymnasium", "sacrebleu", "sentencepiece", "numba")


def describe(config: RunConfig, model: Model) -> dict[str, Any]:
    """Every resolved setting, with hashes of the data and the versions of the libraries."""
    task, metric = config.mdp.task, config.mdp.metric
    env = {"id": config.env_id, **all_keywords(config.keywords, config.source)}
    if isinstance(metric, FunctionMetric):
        env |= {"metric": None, "metric_function": metric.label}
    if isinstance(env.get("data"), InMemory):  # The hashes stand for it.
        env["data"] = None
    hashes, libraries = {}, list(_LIBRARIES)
    if isinstance(model, PretrainedModel):  # A name or a folder may come to hold other weights.
        hashes["pretrained"] = weights_hash(model.parameters())
        libraries += ["transformers", *(["peft"] if config.architecture.settings.lora else [])]
    if issubclass(config.agent.kind, ForeignAgent):
        libraries.append(config.agent.kind.library)
    return {
        "seed": config.seed,
        "eval_examples": config.eval_examples,
        "env": env,
        "metric_resources": [*metric.resources] or None,
        "model": config.architecture.to_table(),
        "init": config.init
        and {"folder": str(config.init.folder), "weights": config.init.weights_hash},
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
            **{library: version(library) for library in libraries},
        },
    }


def warm_start_key(config: dict[str, Any]) -> str | None:
    """A hash of all that determines the warm start, or None if a user's function selects it."""
    env = config["env"]
    if env["metric"] is None:
        return None
    return digest(
        {key: value for key, value in config.items() if key not in ("env", "agent")},
        [env[key] for key in ("metric", "unit", "costs", "labelled", "max_length")],
        _code_hash(),
    )


@cache
def _code_hash() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
