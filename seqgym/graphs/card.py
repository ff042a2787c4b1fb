"""The only code that calls CUDA's graph interface."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import cuda

_WAIT = "called a synchronizing"  # From the warning of torch's sync debug mode.


class Card:
    """A stream and a memory pool, on which graphs are captured that never run at once.

    Its graphs share a cuBLAS workspace, which destroying any of them frees (pytorch 193402). So
    they must all be dropped together.
    """

    def __init__(self, device: torch.device) -> None:
        gc.collect()  # Streams are reused, so no graph of an earlier card may be destroyed later.
        self._device, self._stream = device, cuda.Stream(device)
        self._pool = cuda.graph_pool_handle()
        self.memory: int = cuda.get_device_properties(device).total_memory

    def reserved(self) -> int:
        """The bytes that torch has taken from the card."""
        return cuda.memory_reserved(self._device)

    def in_use(self) -> int:
        """The same, once it has given back those that it only caches."""
        cuda.empty_cache()
        return self.reserved()

    @contextmanager
    def on_stream(self) -> Iterator[None]:
        """The default stream cannot be captured, and libraries set themselves up for each one."""
        usual = cuda.current_stream(self._device)
        self._stream.wait_stream(usual)
        try:
            # With another device current, leaving the stream would open a context on that one.
            with cuda.device(self._device), cuda.stream(self._stream):
                yield
        finally:
            usual.wait_stream(self._stream)

    def rehearse(self, function: Callable[[], Any]) -> tuple[Any, str | None]:
        """Call it. Returns its result, and why a graph could not repeat it, if that showed."""
        before, random_state = cuda.get_sync_debug_mode(), torch.get_rng_state()
        with self.on_stream(), warnings.catch_warnings(record=True, action="always") as caught:
            cuda.set_sync_debug_mode("warn")
            try:
                result = function()
            finally:
                cuda.set_sync_debug_mode(before)
        for each in caught or ():
            if _WAIT in str(each.message):
                return result, f"it waits for the GPU at {each.filename}:{each.lineno}"
        if self._device.type != "cpu" and not torch.get_rng_state().equal(random_state):
            return result, "it draws random numbers on the CPU"  # As LayerDrop does.
        return result, None

    def capture(self, function: Callable[[], Any]) -> tuple[Callable[[], None], Any]:
        """Record its kernels and run none. Returns their replay, and the result that it fills."""
        graph, had_gc = cuda.CUDAGraph(), gc.isenabled()
        cuda.synchronize(self._device)
        gc.disable()  # To free any graph would end the capture (pytorch 161037).
        torch.clear_autocast_cache()  # A graph must cast the weights itself, and share no cast.
        try:
            with self.on_stream():
                # NCCL's own thread may call CUDA meanwhile.
                graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
                try:
                    result = function()
                finally:
                    self._end(graph)
        finally:
            torch.clear_autocast_cache()
            if had_gc:
                gc.enable()
        return graph.replay, result

    def _end(self, graph: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:  # It leaves the generator's state marked as capturing, and unusable.
            generator = cuda.default_generators[cuda.current_device()]
            generator.graphsafe_set_state(generator.clone_state())
            raise
