"""The stand-in for a CUDA graph."""

from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

_READING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "is_nonzero", "_unique2"}
_READING |= {"bincount", "unique_consecutive", "unique_dim"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_CONTAINERS = (tuple, list, dict)
_alias = torch.ops.aten.alias.default._op


class Mode(TorchDispatchMode):
    """Nothing is compiled here, so an operation need not pay to be hidden from the compiler."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, _CONTAINERS):
            found += tensors_in(*(value.values() if isinstance(value, dict) else value))
    return found


def waits_for_device(operation, arguments):
    """Whether it returns a tensor's values, or a shape that depends on them."""
    name = operation._opname
    if name in _INDEXING:
        return any(index.dtype == torch.bool for index in tensors_in(arguments[1]))
    if name == "repeat_interleave":
        return operation._overloadname == "Tensor"
    return name in _READING


@cache
def _written_places(operation):
    """Of its arguments; or None, if it starts no kernel."""
    is_view = operation.is_view or torch.Tag.inplace_view in operation.tags
    if is_view or operation.namespace == "profiler":
        return None
    return [place for place, each in enumerate(operation._schema.arguments) if each.is_write]


def _pinned(value):
    """A tensor's present memory and shape, whatever becomes of the Python object."""
    if isinstance(value, Tensor):
        return _alias(value)
    return [*map(_pinned, value)] if isinstance(value, (tuple, list)) else value


class Recording(Mode):
    """A CUDA graph's rules, on a CPU.

    A replay runs no Python of ours, and has the addresses and the numbers of the recording. Nothing
    may be read back or sent from the host. Recording changes no tensor and draws no random number,
    and the tensors that it makes hold nothing of use until the first replay.
    """

    def __init__(self):
        super().__init__()
        self._calls, self._before, self._random = [], [], torch.get_rng_state()

    def __torch_dispatch__(self, operation, _, arguments=(), keywords=None):
        keywords = keywords or {}
        is_from_host = operation._opname == "lift_fresh" and arguments[0].numel()
        if is_from_host or waits_for_device(operation, arguments):
            raise RuntimeError(f"{operation._opname} is not permitted when a stream is capturing")
        if (places := _written_places(operation)) is None:
            return operation._op(*arguments, **keywords)
        given = _pinned(arguments)
        if places:
            written = tensors_in([given[place] for place in places])
            self._before += [(tensor, tensor.clone()) for tensor in written]
        result = operation._op(*arguments, **keywords)
        old = {tensor.untyped_storage().data_ptr() for tensor in tensors_in(*given, keywords)}
        made = [
            (place, _pinned(tensor))
            for place, tensor in enumerate(tensors_in(result))
            if tensor.untyped_storage().data_ptr() not in old
        ]
        self._calls.append((operation._op, given, keywords, made))
        return result

    def __exit__(self, *error):
        super().__exit__(*error)
        with _unseen():
            for tensor, before in reversed(self._before):
                tensor.data.copy_(before)
            for *_, made in self._calls:
                for _, tensor in made:
                    tensor.data.fill_(torch.nan if tensor.is_floating_point() else 1)
        self._before.clear()
        torch.set_rng_state(self._random)

    def replay(self):
        with _unseen():
            for operation, arguments, keywords, made in self._calls:
                result = operation(*arguments, **keywords)
                results = (result,) if isinstance(result, Tensor) else tensors_in(result)
                for place, tensor in made:
                    tensor.copy_(results[place])


@contextmanager
def _unseen():
    """By autograd, by autocast, and by any mode that counts."""
    with (
        torch._C._DisableTorchDispatch(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
    ):
        yield
