"""The transformer's decoding step on buffers of a fixed shape, replayed as a CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from seqgym.models.base import Model
from seqgym.models.precision import is_low
from seqgym.models.transformer import Cache, Memory, Transformer

Step = Callable[[], Tensor]
_KEPT = 8  # Each graph holds the keys and values of a whole batch.
_SMALLEST = 16
_WARM_UPS = 3


def capture(step: Step, device: torch.device) -> Step:
    """A function that repeats the kernels of `step`, and always returns the same tensor."""
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UPS):  # Libraries set themselves up at their first call.
                step()
        torch.cuda.current_stream().wait_stream(stream)
        # NCCL's own thread may call CUDA meanwhile.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            hidden = step()

    def replay() -> Tensor:
        graph.replay()
        return hidden

    return replay


class StaticStep:
    """Steps up to `rows` rows, none of which ever leaves. It reads the weights where they are."""

    def __init__(
        self, model: Transformer, rows: int, source_time: int, room: int, dtype: torch.dtype
    ) -> None:
        device, room = model.embedding.weight.device, max(room, _WARM_UPS)

        def buffers(time: int) -> list[Tensor]:
            shape = (rows, time, 2 * model.width)
            return [torch.zeros(shape, dtype=dtype, device=device) for _ in model.decoder]

        mask = torch.ones((rows, 1, 1, source_time), dtype=torch.bool, device=device)
        self._tokens = tokens = torch.zeros(rows, dtype=torch.int64, device=device)
        self._written = written = tokens.new_zeros(1)
        self._cache = cache = Cache(Memory(buffers(source_time), mask), buffers(room))
        self._step = capture(lambda: model.step_in_place(cache, written, tokens), device)

    def load(self, cache: Cache) -> None:
        """Go on from an ordinary cache. The spare rows attend to zeros."""
        own, (rows, _, _, source_time) = self._cache, cache.memory.mask.shape
        for buffer, given in zip(
            [*own.memory.keys_values, *own.past],
            [*cache.memory.keys_values, *cache.past],
            strict=True,
        ):
            buffer.zero_()[:rows, : given.shape[1]] = given
        own.memory.mask.fill_(True)[:rows] = False
        own.memory.mask[:rows, ..., :source_time] = cache.memory.mask
        self._written.fill_(cache.past[0].shape[1])

    def __call__(self, tokens: Tensor) -> Tensor:
        """The hidden states, which the next call overwrites."""
        self._tokens[: len(tokens)] = tokens
        return self._step()[: len(tokens)]


class Graphs:
    """The latest static steps. Sizes are rounded up to a power of two, so few are needed."""

    def __init__(self) -> None:
        self._step_for = lru_cache(_KEPT)(lambda *key, **_: StaticStep(*key))

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Within the block, sampling from a transformer replays graphs."""
        before = _IN_USE.set(self)
        try:
            yield
        finally:
            _IN_USE.reset(before)

    def loaded(self, model: Transformer, cache: Cache, max_length: int) -> StaticStep:
        rows, source_time, _ = cache.memory.keys_values[0].shape
        sizes = (max(_SMALLEST, 1 << (size - 1).bit_length()) for size in (rows, source_time))
        baked_in = {"is_low": is_low(), "address": model.embedding.weight.data_ptr()}
        step = self._step_for(model, *sizes, max_length, cache.past[0].dtype, **baked_in)
        step.load(cache)
        return step


_IN_USE: ContextVar[Graphs | None] = ContextVar("graphs", default=None)


def are_in_use() -> bool:
    return _IN_USE.get() is not None


def static_step(model: Model, cache: Any, max_length: int) -> StaticStep | None:
    """One that goes on from `cache`, if graphs are in use and the model has such a step."""
    graphs = _IN_USE.get()
    if graphs and isinstance(model, Transformer):
        return graphs.loaded(model, cache, max_length)
    return None
