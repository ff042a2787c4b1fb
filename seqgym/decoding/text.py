"""From source texts to output texts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from seqgym.core.distributed import ALONE, Ranks
from seqgym.data.ragged import Ragged
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.beam import is_exact, search, search_name
from seqgym.decoding.policy import Policy, gather_sources
from seqgym.decoding.sampling import greedy

_MOST_ROWS, _MOST_TOKENS = 512, 16_384


def decode_texts(
    policy: Policy,
    source_tokenizer: Tokenizer,
    texts: Sequence[str],
    beam: int | None = None,
    ranks: Ranks = ALONE,
) -> list[str]:
    """The best output for each text, in order, decoded in batches of like length.

    Processes share out the batches, which stay the same, and so do the outputs.
    """
    sources = Ragged(map(source_tokenizer.encode, texts))
    if policy.stopping.has_fixed_length:  # Every word gets its tag, however long the sentence.
        policy = replace(policy, max_length=int(sources.lengths.max(initial=1)))
    beam = 1 if is_exact(policy) else beam or policy.beam
    is_greedy = search_name(policy, beam) == "greedy"
    policy.model.require_room(sources.lengths.max(initial=0), policy.max_length)
    decoded = {}
    for indices in islice(_batches(sources, beam), ranks.rank, None, ranks.world_size):
        batch = gather_sources(sources, indices, policy.device)
        outputs = greedy(policy, batch) if is_greedy else search(policy, batch, beam)
        best = zip(outputs.tokens[:, 0].tolist(), outputs.lengths[:, 0].tolist(), strict=True)
        for index, (tokens, length) in zip(indices.tolist(), best, strict=True):
            decoded[index] = policy.tokenizer.decode(tokens[:length])
    decoded = {index: text for part in ranks.all_gather(decoded) for index, text in part.items()}
    return [decoded[index] for index in range(len(texts))]


def _batches(sources: Ragged, beam: int) -> Iterator[NDArray]:
    waiting = np.argsort(-sources.lengths, kind="stable")
    while len(waiting):
        rows = min(_MOST_ROWS, _MOST_TOKENS // (sources.lengths[waiting[0]] + 1))
        indices, waiting = np.split(waiting, [max(1, rows // beam)])
        yield indices
