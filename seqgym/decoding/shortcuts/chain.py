"""Sampling from a linear-chain model's tables."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.compiling import kernel
from seqgym.decoding.chain import Chain
from seqgym.decoding.policy import Outputs, Policy, Sources
from seqgym.decoding.rows import Prefixes


class ChainWriter:
    """Writes what a `Tree` does, but all at once, from tables and with no pass for a token."""

    def __init__(
        self, policy: Policy, sources: Sources, owners: Tensor, given: Prefixes, is_greedy: bool
    ) -> None:
        chain = Chain.of(policy, sources)
        local, lengths = chain.local(policy.temperature), chain.lengths[owners]
        shape = (len(owners), int(lengths.max()))
        points = torch.zeros(0, 0) if is_greedy else torch.rand(shape[::-1], device="cpu")
        tags, log_probs = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        places = torch.searchsorted(chain.ids, given.tokens.contiguous()).clamp(
            max=len(chain.ids) - 1
        )
        arrays = (local, local.exp(), points, owners, places, given.lengths)
        _write(*(each.contiguous().numpy() for each in arrays), tags, log_probs)
        outputs = Outputs(chain.ids[torch.from_numpy(tags)], lengths, torch.from_numpy(log_probs))
        self._outputs = outputs.trimmed(policy.tokenizer.pad_id)

    def has_finished(self) -> bool:
        return True

    def step(self) -> None:
        """No output goes on."""

    def outputs(self) -> Outputs:
        return self._outputs


@kernel
def _write(
    local: NDArray,
    chances: NDArray,
    points: NDArray,
    owners: NDArray,
    given: NDArray,
    given_lengths: NDArray,
    tags: NDArray,
    log_probs: NDArray,
) -> None:
    """With no `points` it takes the likeliest tags. Otherwise it inverts the cumulative sums."""
    for row, source in enumerate(owners):
        before = 0
        for time in range(tags.shape[1]):
            own, tag = chances[source, time, before], 0
            if time < given_lengths[row]:
                tag = given[row, time]
            else:
                left = 1.0 - points[time, row] if len(points) else 1.0
                for other in range(len(own)):
                    is_taken = left > 0 and own[other] > 0 if len(points) else own[other] > own[tag]
                    tag, left = other if is_taken else tag, left - own[other]
                log_probs[row, time] = local[source, time, before, tag]
            tags[row, time] = before = tag
