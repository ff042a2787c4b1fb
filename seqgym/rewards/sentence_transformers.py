"""From an encoder's states to one vector, as the files of a sentence-transformers model say."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from seqgym import huggingface
from seqgym.core.errors import UsageError

_MODES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
"""Each flag of a pooling config and its mode, in the order in which they are concatenated."""


class Head(NamedTuple):
    modes: Sequence[str] = ("mean",)
    layers: Sequence[Callable[[Any], Any]] = ()
    length: int | None = None
    """The most tokens that the encoder is to read, in place of its tokenizer's limit."""
    prompt: str = ""
    lowercases: bool = False

    def prompted(self, text: str) -> str:
        return (self.prompt + text).lower() if self.lowercases else self.prompt + text

    def __call__(self, states: Any, mask: Any) -> Any:
        """Unit vectors, from `[rows, time, width]` that is padded on the right."""
        pooled = [_pooled(mode, states.cpu().double(), mask.cpu()) for mode in self.modes]
        vectors = huggingface.library("torch").cat(pooled, dim=1)
        for layer in self.layers:
            vectors = layer(vectors)
        return _normalized(vectors)


@lru_cache(maxsize=4)
def head_of(name: str, stamp: tuple) -> Head:
    """A plain encoder has the mean, and no further layer."""
    pooling, layers = "1_Pooling", []
    for module in _json(name, "modules.json") or ():
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            pooling = module["path"]
        elif kind == "Dense":
            layers.append(_dense(name, module["path"]))
        elif kind == "Normalize":
            layers.append(_normalized)
        elif kind not in ("Transformer", "Dropout"):
            raise _unsupported(name, f"a layer {kind}")
    config = _json(name, f"{pooling}/config.json") or {}
    flagged = [mode for flag, mode in _MODES.items() if config.get(f"pooling_mode_{flag}")]
    modes = config.get("pooling_mode") or flagged or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if others := [mode for mode in modes if mode not in _MODES.values()]:
        raise _unsupported(name, f"the pooling {others[0]}")
    encoder = _json(name, "sentence_bert_config.json") or {}
    whole = _json(name, "config_sentence_transformers.json") or {}
    prompt = (whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or ""
    if prompt and not config.get("include_prompt", True):
        raise _unsupported(name, "a prompt that its pooling leaves out")
    length, lowercases = encoder.get("max_seq_length"), encoder.get("do_lower_case", False)
    return Head(modes, layers, length, prompt, lowercases)


def _pooled(mode: str, states: Any, mask: Any) -> Any:
    counts, mask = mask.sum(dim=1), mask[..., None]
    if mode in ("cls", "lasttoken"):
        return states[range(len(states)), counts - 1] if mode == "lasttoken" else states[:, 0]
    if mode == "max":
        return states.masked_fill(mask == 0, -float("inf")).amax(dim=1)
    weights = mask * mask.cumsum(dim=1) if mode == "weightedmean" else mask
    total = weights.sum(dim=1).double()
    return (states * weights).sum(dim=1) / (total.sqrt() if "sqrt" in mode else total)


def _normalized(vectors: Any) -> Any:
    return vectors / vectors.norm(dim=1, keepdim=True).clamp(min=1e-12)


def _dense(name: str, folder: str) -> Callable[[Any], Any]:
    nn, config = huggingface.library("torch").nn, _json(name, f"{folder}/config.json") or {}
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    path = huggingface.file_of(name, f"{folder}/model.safetensors")
    if not path or activation not in ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid"):
        raise _unsupported(name, f"a Dense layer with {activation if path else 'no safetensors'}")
    weights = huggingface.library("safetensors.torch").load_file(path)
    weights = {key.removeprefix("linear."): value.double() for key, value in weights.items()}
    if weights.keys() - {"weight", "bias"}:
        raise _unsupported(name, "a Dense layer with a residual")
    return lambda vectors: getattr(nn, activation)()(nn.functional.linear(vectors, **weights))


def _json(name: str, file: str) -> Any:
    path = huggingface.file_of(name, file)
    try:
        return json.loads(Path(path).read_bytes()) if path else None
    except ValueError as error:
        raise UsageError(f"The file {file} of {name} is not JSON: {error}") from error


def _unsupported(name: str, what: str) -> UsageError:
    return UsageError(
        f"{name} has {what}, which seqgym cannot apply. To use its encoder alone, give "
        "pooling=mean or pooling=cls."
    )
