"""A CPU that takes the GPU's path, with a GPU's rules about places, waits and graphs.

A tensor is on the host if it came from numpy, from `.cpu()`, or from a factory that was given no
device or the text "cpu". Every other tensor, and the `torch.device` of the CPU, stand for the GPU.
"""

import warnings
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from seqgym.core import devices
from seqgym.graphs import card
from tests.recording import Mode, Recording, tensors_in, waits_for_device

_MAY_MIX = {"copy_", "to", "view_as", "expand_as", "reshape_as"}


def _on_host(tensor):
    return getattr(tensor, "is_on_host", False)


def _to_host(tensor):
    tensor.is_on_host = True
    return tensor


class _Places(TorchFunctionMode):
    def __init__(self, waits):
        super().__init__()
        self._waits = waits

    def __torch_function__(self, function, _, arguments=(), keywords=None):
        name, keywords = function.__name__, keywords or {}
        given, result = tensors_in(*arguments, *keywords.values()), function(*arguments, **keywords)
        if name == "__get__":
            return _on_host(given[0]) if function.__self__ is Tensor.is_cpu else result
        if name == "__set__":
            return result
        is_host = self._is_host(name, arguments, keywords, given)
        if name in ("to", "cpu", "as_tensor") and given and is_host != _on_host(given[0]):
            if is_host or not keywords.get("non_blocking"):
                self._waits["to the host" if is_host else "to the device"] += 1
            result = result.clone() if result is given[0] else result
        elif name == "as_tensor" and not (given or is_host):
            self._waits[name] += 1
        elif name in ("tensor", "new_tensor", "tolist") and not is_host:
            self._waits.update([name] if name == "tolist" or result.numel() else [])
        assert name != "numpy" or is_host, "numpy() of a tensor on the device"
        for tensor in tensors_in(result) if is_host else ():
            _to_host(tensor)
        return result

    def _is_host(self, name, arguments, keywords, given):
        moves = [*arguments[1:]] if name == "to" else []
        for place in [*moves, keywords.get("device")]:
            if place is not None and isinstance(place, str | torch.device | Tensor):
                return _on_host(place) if isinstance(place, Tensor) else isinstance(place, str)
        if name == "cpu" or not given:
            return True
        if name == "__getitem__" and not _on_host(given[0]):
            self._waits.update("index from the host" for each in given if _on_host(each))
        elif name not in _MAY_MIX:
            if not any(map(_on_host, given)):
                return False
            places = {_on_host(each) for each in given if each.dim() or not _on_host(each)}
            assert len(places) < 2, f"{name} of tensors on both devices"
            return places != {False}
        return _on_host(given[0])


class _Waits(Mode):
    def __init__(self, waits):
        super().__init__()
        self._waits = waits

    def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
        if waits_for_device(function, arguments) and not _on_host(arguments[0]):
            self._waits[function.overloadpacket.__name__] += 1
        return function._op(*arguments, **keywords or {})


class Operations(Mode):
    """Counts what Python starts, views aside. A graph's replay is one operation."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, function, _, arguments=(), keywords=None):
        if not function.is_view and function.namespace != "profiler":
            self.counts[function.overloadpacket.__name__] += 1
        return function._op(*arguments, **keywords or {})


@contextmanager
def watching():
    """Yields how often the host would have waited for the device, by cause."""
    waits, from_numpy = Counter(), torch.from_numpy
    with (
        mock.patch("torch.from_numpy", lambda array: _to_host(from_numpy(array))),
        _Places(waits),
        _Waits(waits),
    ):
        yield waits


class _Graph:
    """`torch.cuda.CUDAGraph`."""

    def capture_begin(self, pool, capture_error_mode):
        self._recording = Recording().__enter__()

    def capture_end(self):
        self._recording.__exit__(None, None, None)

    def replay(self):
        for mode in _get_current_dispatch_mode_stack():
            if isinstance(mode, Operations):
                mode.counts["replay"] += 1
        self._recording.replay()


class PretendCuda:
    """What `graphs.card` uses of `torch.cuda`."""

    CUDAGraph = _Graph
    memory, reserved = 2**36, 0

    def Stream(self, device):
        return SimpleNamespace(wait_stream=lambda stream: None)

    current_stream = Stream

    def stream(self, stream):
        return nullcontext()

    def device(self, device):
        return nullcontext()

    def graph_pool_handle(self):
        return 0, 1

    def get_device_properties(self, device):
        return SimpleNamespace(total_memory=self.memory)

    def memory_reserved(self, device):
        return self.reserved

    def synchronize(self, device):
        """All work is done at once."""

    def empty_cache(self):
        """Nothing is cached."""

    def get_sync_debug_mode(self):
        return 0

    def set_sync_debug_mode(self, debug_mode):
        if debug_mode == "warn":
            self._watch = ExitStack()
            self._waits = self._watch.enter_context(watching())
            return
        self._watch.close()
        for cause in self._waits:
            warnings.warn(f"called a synchronizing CUDA operation ({cause})", stacklevel=1)


def syncing_every(steps, device="cpu"):
    return mock.patch.dict(devices.STEPS_BETWEEN_SYNCS, {device: steps})


@contextmanager
def gpu_path(steps_between_syncs=devices.STEPS_BETWEEN_SYNCS["cuda"]):
    """Runs on the CPU take the GPU's code. Only CUDA's graph interface is replaced, by its yield.

    oneDNN is off, since its LSTM is one operation where the GPU's is many.
    """
    with (
        syncing_every(steps_between_syncs),
        mock.patch.object(card, "cuda", PretendCuda()) as cuda,
        mock.patch.object(card.gc, "collect", partial(card.gc.collect, 0)),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None),
    ):
        yield cuda


@contextmanager
def pretend_gpu(steps_between_syncs=devices.STEPS_BETWEEN_SYNCS["cuda"]):
    """The GPU's path, all of it watched."""
    with gpu_path(steps_between_syncs), watching() as waits:
        yield waits
