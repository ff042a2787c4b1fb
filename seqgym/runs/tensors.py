"""Tensors, JSON notes and their checksum in one safetensors file. Nothing here runs a pickle."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.optim import Optimizer

from seqgym.core.errors import UsageError

Tensors = dict[str, Tensor]


def snapshot(module: nn.Module) -> Tensors:
    """A copy of a module's weights, on the CPU."""
    return {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}


def serialize(tensors: Mapping[str, Tensor], notes: Mapping[str, Any] | None = None) -> bytes:
    on_cpu, seen = {}, set()
    for name, value in tensors.items():
        value = value.cpu().contiguous()
        storage = value.untyped_storage().data_ptr()
        on_cpu[name] = (
            value.clone() if storage in seen else value
        )  # The format has no tied weights.
        seen.add(storage)
    text = json.dumps(notes or {})
    # One key, as the library writes several in an order that changes from run to run.
    return save(on_cpu, metadata={"seqgym": f"{_checksum(on_cpu, text)} {text}"})


def read_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    """The tensors and the notes of a file."""
    try:
        with safe_open(path, framework="pt") as file:
            names = file.keys()
            checksum, _, text = (file.metadata() or {}).get("seqgym", "").partition(" ")
            tensors = {name: file.get_tensor(name).clone() for name in names}
        if checksum != _checksum(tensors, text):
            raise ValueError("its checksum is wrong")
        return tensors, json.loads(text)
    except (OSError, SafetensorError, ValueError) as error:
        raise UsageError(f"{path} is missing or damaged ({error}).") from None


def _checksum(tensors: Mapping[str, Tensor], notes: str) -> str:
    state = hashlib.sha256(notes.encode())
    for name, tensor in sorted(tensors.items()):
        state.update(json.dumps([name, *tensor.shape]).encode())
        state.update(tensor.detach().reshape(-1).view(torch.uint8).numpy().data)
    return state.hexdigest()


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
