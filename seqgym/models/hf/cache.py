"""All that depends on how `transformers` keeps a decoder's keys and values."""

import copy
import inspect
from typing import Any

from torch import Tensor

from seqgym.core.huggingface import library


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
    """False if a layer attends to a window, for which the library cuts a mask of its own."""
    layers = getattr(cache, "self_attention_cache", cache).layers
    return all(type(layer) is library("transformers.cache_utils").DynamicLayer for layer in layers)


def fork(cache: Any, rows: Tensor | None = None) -> Any:
    """A cache of `rows`, by default all, that can grow without changing `cache`."""
    twin = copy.copy(cache)
    if hasattr(cache, "self_attention_cache"):
        twin.self_attention_cache = fork(cache.self_attention_cache, rows)
        twin.cross_attention_cache = fork(cache.cross_attention_cache, rows)
        return twin
    twin.layers = [copy.copy(layer) for layer in cache.layers]
    if rows is not None:
        twin.reorder_cache(rows)
    return twin
