"""Making one step's gradient and log from those of every process."""

from collections.abc import Sequence

import torch
from torch import nn

from seqgym.agents.statistics import Pooled
from seqgym.core.distributed import Ranks
from seqgym.core.errors import UsageError

_BUCKET = 2**24  # Gradients travel in flat copies of about so many numbers.


def share_of(ranks: Ranks, sources: int | None) -> float:
    """This process's share of a step's sources. None says that its update has no more steps."""
    counts = ranks.all_gather(sources)
    if len({count is None for count in counts}) > 1:
        raise UsageError(
            "The agent's `steps` gave more steps in one process than in another. Their number "
            "may not depend on a process's own sources or random numbers."
        )
    return sources / sum(filter(None, counts)) if sources else 0.0


def all_reduce_gradients(ranks: Ranks, parameters: Sequence[nn.Parameter]) -> None:
    """A parameter that has a gradient in no process keeps none, so that it is not stepped."""
    if ranks.world_size == 1:
        return
    flags = zip(*ranks.all_gather([each.grad is not None for each in parameters]), strict=True)
    buckets: list[list[torch.Tensor]] = []
    room = 0
    for parameter, has_gradient in zip(parameters, flags, strict=True):
        if any(has_gradient):
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            if room <= 0:
                buckets.append([])
                room = _BUCKET
            buckets[-1].append(parameter.grad)
            room -= parameter.numel()
    for bucket in buckets:
        flat = ranks.all_reduce(torch.cat([gradient.flatten() for gradient in bucket]))
        for gradient, total in zip(bucket, flat.split([g.numel() for g in bucket]), strict=True):
            gradient.copy_(total.view_as(gradient))


def pooled_log(ranks: Ranks, log: dict[str, Pooled]) -> dict[str, torch.Tensor]:
    """Each figure from the sums of all the processes that have it."""
    if ranks.world_size > 1:
        everyones = ranks.all_gather({name: figure.sums.tolist() for name, figure in log.items()})
        log = {
            name: Pooled(sums.new_tensor([e[name] for e in everyones if name in e]).sum(0), finish)
            for name, (sums, finish) in log.items()
        }
    return {name: figure.value for name, figure in log.items()}
