"""All that depends on how `transformers` keeps a decoder's keys and values."""

import copy
import inspect
from functools import cache as memoized
from typing import Any, NamedTuple

import torch
from torch import Tensor

from seqgym.huggingface import library
from seqgym.models.padding import padded_to


def cache_keyword(network: Any) -> str:
    """The name of the cache among a model's arguments and outputs, which differs by version."""
    arguments = inspect.signature(network.forward).parameters
    return "cache" if "cache" in arguments else "past_key_values"


def can_fork(cache: Any) -> bool:
    """True for keys and values that grow by concatenation. Recurrent states change in place."""
    kinds = library("transformers.cache_utils")
    plain = (kinds.DynamicLayer, kinds.DynamicSlidingWindowLayer)
    if isinstance(cache, kinds.EncoderDecoderCache):
        cache = cache.self_attention_cache
    return isinstance(cache, kinds.Cache) and all(type(layer) in plain for layer in cache.layers)


def sees_everything(cache: Any) -> bool:
    """False if a layer attends to a window, for which the library builds a mask of its own."""
    layers = getattr(cache, "self_attention_cache", cache).layers
    return all(type(layer) is library("transformers.cache_utils").DynamicLayer for layer in layers)


def fork(cache: Any, rows: Tensor | None = None) -> Any:
    """A cache of `rows`, by default all, that can grow without changing `cache`."""
    forked = copy.copy(cache)
    if hasattr(cache, "self_attention_cache"):
        forked.self_attention_cache = fork(cache.self_attention_cache, rows)
        forked.cross_attention_cache = fork(cache.cross_attention_cache, rows)
        return forked
    forked.layers = [copy.copy(layer) for layer in cache.layers]
    if rows is not None:
        forked.reorder_cache(rows)
    return forked


class Preallocated(NamedTuple):
    """A cache as plain tensors, with capacity for the tokens to come. It is written in place."""

    own: list[tuple[Tensor, Tensor]]  # Per layer, keys and values: [rows, heads, capacity, any]
    cross: list[tuple[Tensor, Tensor]]  # The same of the source, in an encoder-decoder
    written: Tensor  # [1]: how many positions are filled

    @classmethod
    def of(cls, cache: Any, steps: int) -> "Preallocated":
        time, has_two = cache.get_seq_length(), hasattr(cache, "self_attention_cache")
        own = [
            (padded_to(layer.keys, 2, time + steps), padded_to(layer.values, 2, time + steps))
            for layer in (cache.self_attention_cache if has_two else cache).layers
        ]
        cross = [(x.keys, x.values) for x in cache.cross_attention_cache.layers] if has_two else []
        return cls(own, cross, torch.full((1,), time, device=own[0][0].device))

    def for_one_step(self) -> Any:
        """As a cache of the library's, which puts one token's keys and values at `written`."""
        kinds, layer = library("transformers.cache_utils"), _fixed_layer()
        own = kinds.Cache([layer(*pair, self.written) for pair in self.own])
        if not self.cross:
            return own
        cross = kinds.Cache([layer(*pair, None) for pair in self.cross])
        return kinds.EncoderDecoderCache(own, cross)


@memoized
def _fixed_layer() -> type:
    """The library's `StaticLayer` makes its own tensors, and a counter for each layer."""
    base: Any = library("transformers.cache_utils").DynamicLayer

    class FixedLayer(base):
        def __init__(self, keys: Tensor, values: Tensor, written: Tensor | None) -> None:
            super().__init__()
            self.keys, self.values, self.is_initialized = keys, values, True
            self._written: Any = written

        def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
            self.keys.index_copy_(2, self._written, keys)
            return self.keys, self.values.index_copy_(2, self._written, values)

        def get_seq_length(self) -> Any:
            return self.keys.shape[2] if self._written is None else self._written[0]

    return FixedLayer
