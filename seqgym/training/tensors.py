"""Tensors and JSON notes in one safetensors file. Nothing here runs a pickle."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.optim import Optimizer

from seqgym.errors import UsageError

Tensors = dict[str, Tensor]


def snapshot(module: nn.Module) -> Tensors:
    """A copy of a module's weights, on the CPU."""
    return {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}


def serialize(tensors: Mapping[str, Tensor], notes: Mapping[str, Any] | None = None) -> bytes:
    on_cpu = {name: value.cpu().contiguous() for name, value in tensors.items()}
    return save(on_cpu, metadata={"seqgym": json.dumps(notes)} if notes else None)


def read_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    """The tensors and the notes of a file."""
    try:
        with safe_open(path, framework="pt") as file:
            names, notes = file.keys(), (file.metadata() or {}).get("seqgym", "{}")
            return {name: file.get_tensor(name).clone() for name in names}, json.loads(notes)
    except (OSError, SafetensorError, ValueError) as error:
        raise UsageError(f"{path} is missing or damaged ({error}).") from None


def with_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}.{name}": value for name, value in tensors.items()}


def under_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    """The inverse of `with_prefix`, leaving out the tensors under other prefixes."""
    start = f"{prefix}."
    return {name[len(start) :]: value for name, value in tensors.items() if name.startswith(start)}


def moments(optimizer: Optimizer) -> Tensors:
    """What an optimizer keeps for each weight, under the prefix `optimizer`."""
    tensors: Tensors = {}
    for number, state in optimizer.state_dict()["state"].items():
        tensors |= with_prefix(f"optimizer.{number}", state)
    return tensors


def load_moments(optimizer: Optimizer, tensors: Mapping[str, Tensor]) -> None:
    state: dict[int, Tensors] = defaultdict(dict)
    for key, value in under_prefix("optimizer", tensors).items():
        number, name = key.split(".")
        state[int(number)][name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
