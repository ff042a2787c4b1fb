"""Running a model's linear layers once for each distinct input, and not on padding.

Attention still sees whole rows, so this needs no mask or position of its own and suits any model.
It is exact where equal labels mark equal inputs, as they do for a prefix that two rows share.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqgym.huggingface import library

_COPY_COST = 32  # Copying a number out and back costs about this many multiplications.


def linear_layers(network: Any) -> list[nn.Module]:
    """All but the output layer."""
    kinds, head = (nn.Linear, library("transformers").Conv1D), network.get_output_embeddings()
    return [each for each in network.modules() if isinstance(each, kinds) and each is not head]


@contextmanager
def packed(layers: list[nn.Module], labels: Tensor, width: int) -> Iterator[None]:
    """In the block, an input `[rows, time, any]` is computed once for each of those `labels`."""
    _, firsts, places = np.unique(labels.flatten().numpy(), return_index=True, return_inverse=True)
    is_packed = False

    def pack(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
        nonlocal is_packed
        is_packed = len(inputs) == 1 and inputs[0].shape[:-1] == labels.shape
        if not is_packed:
            return None
        return inputs[0].flatten(0, 1).index_select(0, torch.from_numpy(firsts))

    def unpack(_: nn.Module, __: Any, output: Tensor) -> Tensor:
        if not is_packed:
            return output
        return output.index_select(0, torch.from_numpy(places)).view(*labels.shape, -1)

    is_faster = len(firsts) < len(places) * (1 - min(0.5, _COPY_COST / width))
    with ExitStack() as hooks:
        for layer in layers if is_faster else ():
            hooks.enter_context(layer.register_forward_pre_hook(pack))
            hooks.enter_context(layer.register_forward_hook(unpack))
        yield
