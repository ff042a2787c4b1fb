"""What `config.toml` records of a plan, and the key under which its warm start is cached."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from seqgym.data.reading.memory import InMemory
from seqgym.envs.keywords import all_keywords
from seqgym.metrics.registry import FunctionMetric
from seqgym.models.base import Model
from seqgym.models.pretrained import PretrainedModel
from seqgym.models.pretrained_files import weights_hash
from seqgym.storage import digest
from seqgym.training.foreign import ForeignAgent
from seqgym.training.plan import Plan
from seqgym.version import VERSION

_LIBRARIES = ("torch", "numpy", "gymnasium", "sacrebleu", "sentencepiece", "numba")


def describe(plan: Plan, model: Model) -> dict[str, Any]:
    """Every resolved setting, with hashes of the data and the versions of the libraries."""
    task, metric = plan.rules.task, plan.rules.metric
    env = {"id": plan.env_id, **all_keywords(plan.keywords, plan.source)}
    if isinstance(metric, FunctionMetric):
        env |= {"metric": None, "metric_function": metric.label}
    if isinstance(env.get("data"), InMemory):  # The hashes stand for it.
        env["data"] = None
    hashes, libraries = {}, list(_LIBRARIES)
    if isinstance(model, PretrainedModel):  # A name or a folder may come to hold other weights.
        hashes["pretrained"] = weights_hash(model.parameters())
        libraries += ["transformers", *(["peft"] if plan.architecture.settings.lora else [])]
    if issubclass(plan.agent.kind, ForeignAgent):
        libraries.append(plan.agent.kind.library)
    return {
        "seed": plan.seed,
        "eval_examples": plan.eval_examples,
        "env": env,
        "metric_resources": [*metric.resources] or None,
        "model": plan.architecture.to_table(),
        "init": plan.init and {"folder": str(plan.init.folder), "weights": plan.init.weights_hash},
        "warm_start": plan.warm_start.to_table() if plan.warm_start else {"updates": 0},
        "agent": plan.agent.to_table(),
        "hashes": {
            **task.corpus.hashes,
            "source_tokenizer": task.source_tokenizer.hash,
            "target_tokenizer": task.target_tokenizer.hash,
            **hashes,
        },
        "machine": plan.machine.to_table(),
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
