"""Users' models behind the `Model` interface: a plain torch module, or a subclass of `Model`."""

import copy
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from seqgym.core.errors import UsageError
from seqgym.core.plugins import (
    attributing_errors,
    declared_keys,
    keys_from_signature,
    parameters_of,
)
from seqgym.data.tokenizers import Tokenizer
from seqgym.models.base import Model
from seqgym.models.precision import autocast

_CRITIC_WIDTH = 128
MASKED = -1e4
"""Stands for a logit of -inf, with which products such as p * log p would be NaN."""


def settings_of(name: str, code: Any) -> type:
    """The dataclass of a user's model's keys: its `Settings`, or else its constructor's."""
    if _has_settings(code):
        return declared_keys(name, code)
    if not callable(code) or len(sizes := [*parameters_of(code)][:2]) < 2:
        raise UsageError(
            f"The model {name} must be a torch.nn.Module whose constructor takes the sizes of the "
            "two vocabularies first: (source_vocabulary, target_vocabulary, ...)."
        )
    return keys_from_signature(code, sizes)


def _has_settings(code: Any) -> bool:
    return isinstance(code, type) and issubclass(code, Model) and hasattr(code, "Settings")


def make(
    name: str, code: Any, keys: Mapping[str, Any], source: Tokenizer, target: Tokenizer
) -> "OwnModel":
    """A module instance is copied, and gives the initial weights."""
    with attributing_errors("model", name):
        if isinstance(code, nn.Module):
            module = copy.deepcopy(code)
        elif _has_settings(code):
            module = code(code.Settings(**keys), source, target)
        else:
            module = code(len(source), len(target), **keys)
    if not (isinstance(module, nn.Module) and any(w.requires_grad for w in module.parameters())):
        raise UsageError(f"The model {name} must be a torch.nn.Module with weights to train.")
    model = (Cached if isinstance(module, Model) else Recomputed)(name, module, source, target)
    if any(map(nn.parameter.is_lazy, module.parameters())):  # They get their shapes at first use.
        one = torch.ones((1, 1), dtype=torch.int64, device="cpu")
        model.logits(model.eval().start(model.encode(one, one[0]))[0])
    return model


class OwnModel(Model):
    """Names the user's module in errors. The state dictionary is that of the module itself."""

    def __init__(self, name: str, module: Any, source: Tokenizer, target: Tokenizer) -> None:
        super().__init__()
        self.name, self.module = name, module
        self._source_end, self._start = source.eos_id, target.start_id
        self._vocabulary = len(target)
        self._has_rnn = any(isinstance(each, nn.RNNBase) for each in module.modules())
        self.register_load_state_dict_pre_hook(_add_module_prefix)

    def state_dict(self, *arguments: Any, **keywords: Any) -> Any:
        return self.module.state_dict(*arguments, **keywords)

    def _call(self, method: str, *arguments: Any) -> Any:
        """cuDNN's RNNs have no gradient in the evaluation mode that agents score in."""
        kernels = torch.backends.cudnn.flags(enabled=False) if self._has_rnn else nullcontext()
        with attributing_errors("model", self.name), kernels:
            return getattr(self.module, method)(*arguments)

    def _checked(self, what: str, result: Any, axes: str, *shape: int) -> Tensor:
        if not (isinstance(result, Tensor) and result.shape == shape):
            is_tensor = isinstance(result, Tensor)
            found = f"the shape {list(result.shape)}" if is_tensor else f"a {type(result).__name__}"
            raise UsageError(
                f"The model {self.name} returned {found}, and must return {what} of the shape "
                f"[{axes}], here {list(shape)}."
            )
        values = result.float().clamp(min=MASKED) if what == "logits" else result
        if not values.isfinite().all():
            raise UsageError(f"The model {self.name} returned {what} that are not finite.")
        return values


def _add_module_prefix(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
    own = {name: state.pop(name) for name in list(state) if name.startswith(prefix)}
    state.update({f"{prefix}module.{name.removeprefix(prefix)}": own[name] for name in own})


class _Prefixes(NamedTuple):
    source: Tensor  # [rows, source time]
    source_lengths: Tensor  # [rows]
    inputs: Tensor  # [rows, time]: the start id, and then the tokens so far


class Recomputed(OwnModel):
    """A module with only `forward(source, source_lengths, inputs)`.

    Each step runs it on the whole prefix, and its logits serve as the hidden state.
    """

    def __init__(self, name: str, module: Any, source: Tokenizer, target: Tokenizer) -> None:
        super().__init__(name, module, source, target)
        self.width, self.critic_width = len(target), _CRITIC_WIDTH

    def encode(self, source: Tensor, lengths: Tensor) -> _Prefixes:
        """An empty source is read as end-of-sequence, so that a module never divides by 0."""
        source = nn.functional.pad(source, (0, int(not source.shape[1]))).clone()
        source[:, 0].masked_fill_(lengths == 0, self._source_end)
        inputs = lengths.new_full((len(lengths), 1), self._start)
        return _Prefixes(source, lengths.clamp(min=1), inputs)

    def start(self, encoded: _Prefixes) -> tuple[Tensor, _Prefixes]:
        return self._logits(encoded)[:, -1], encoded

    def step(self, cache: _Prefixes, tokens: Tensor) -> tuple[Tensor, _Prefixes]:
        return self.start(cache._replace(inputs=torch.cat([cache.inputs, tokens[:, None]], dim=1)))

    def select(self, cache: _Prefixes, rows: Tensor) -> _Prefixes:
        return _Prefixes(*(each[rows] for each in cache))

    def states(self, encoded: _Prefixes, tokens: Tensor, mask: Tensor) -> Tensor:
        is_used = mask[..., 0]
        rows = self.select(encoded, is_used.nonzero()[:, 0])
        inputs = torch.cat([rows.inputs, tokens[is_used][:, :-1]], dim=1)
        return self._logits(rows._replace(inputs=inputs))[mask[is_used]]

    def logits(self, hidden: Tensor) -> Tensor:
        return hidden.clone()  # The policy masks banned tokens in place.

    def _logits(self, prefixes: _Prefixes) -> Tensor:
        with autocast(prefixes.inputs.device):
            logits = self._call("__call__", *prefixes)
        axes, shape = "rows, time, target_vocabulary", (*prefixes.inputs.shape, self._vocabulary)
        return self._checked("logits", logits, axes, *shape)


class Cached(OwnModel):
    """A user's subclass of `Model`, which has a cache and a hidden state of its own."""

    def __init__(self, name: str, module: Any, source: Tokenizer, target: Tokenizer) -> None:
        super().__init__(name, module, source, target)
        if not isinstance(getattr(module, "width", None), int):
            raise UsageError(f"The model {name} must set self.width, the size of a hidden state.")
        self.width, self.critic_width = module.width, module.critic_width

    def prepare_to_explore(self) -> None:
        self._call("prepare_to_explore")

    def require_room(self, source_length: int, output_length: int) -> None:
        self._call("require_room", source_length, output_length)

    def encode(self, source: Tensor, lengths: Tensor) -> Any:
        return self._call("encode", source, lengths)

    def start(self, encoded: Any) -> tuple[Tensor, Any]:
        return self._call("start", encoded)

    def step(self, cache: Any, tokens: Tensor) -> tuple[Tensor, Any]:
        hidden, cache = self._call("step", cache, tokens)
        shape = (len(tokens), self.width)
        return self._checked("from `step` hidden states", hidden, "rows, width", *shape), cache

    def select(self, cache: Any, rows: Tensor) -> Any:
        return self._call("select", cache, rows)

    def join(self, caches: Any) -> Any:
        return self._call("join", caches)

    def states(self, encoded: Any, tokens: Tensor, mask: Tensor) -> Tensor:
        hidden, shape = self._call("states", encoded, tokens, mask), (int(mask.sum()), self.width)
        return self._checked("from `states` hidden states", hidden, "tokens, width", *shape)

    def logits(self, hidden: Tensor) -> Tensor:
        logits, shape = self._call("logits", hidden), (*hidden.shape[:-1], self._vocabulary)
        return self._checked("logits", logits, "..., target_vocabulary", *shape)
