"""Random changes to one sequence of ids, as pure functions.

`ordinary` holds the ids that are not special, in order. Only they are ever inserted.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import gammaln, logsumexp, softmax


def new_generator() -> Generator:
    """Seeded from torch's, like all of an agent's randomness."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))


def edit_penalty(vocabulary: int, temperature: float) -> float:
    """What one edit takes off the log of an output's payoff.

    With the plain 1 / temperature, the sheer number of far outputs would outweigh the near ones.
    """
    return (1 + math.log(vocabulary)) / temperature


@lru_cache(maxsize=1024)
def edit_distribution(length: int, vocabulary: int, temperature: float) -> NDArray[np.float64]:
    """The probability of each number of edits, from 0 to twice the length (Norouzi et al. 2016)."""
    per_edit = math.log(vocabulary) - edit_penalty(vocabulary, temperature)
    return softmax([logsumexp(_log_ways(length, e)) + e * per_edit for e in range(2 * length + 1)])


def edited(
    tokens: NDArray, ordinary: NDArray, temperature: float, random: Generator
) -> tuple[NDArray, int]:
    """One of the ways to make so many edits, drawn uniformly, and their number."""
    probabilities = edit_distribution(len(tokens), len(ordinary), temperature)
    if not (edits := int(random.choice(len(probabilities), p=probabilities))):
        return tokens, 0
    ways = softmax(_log_ways(len(tokens), edits))
    changes = int(random.choice(len(ways), p=ways))
    is_changed = random.permutation(len(tokens)) < changes
    # To draw a token's own id deletes it, which makes as many choices as there are ids.
    new = np.where(is_changed, random.choice(ordinary, len(tokens)), tokens)
    is_kept = ~is_changed | (new != tokens)
    # Insertions are shuffled among the unchanged tokens, and go before the next of those.
    gaps = np.append(np.flatnonzero(~is_changed), len(tokens))
    is_insertion = random.permutation(len(gaps) - 1 + edits - changes) < edits - changes
    places = gaps[np.cumsum(~is_insertion)[is_insertion]]
    new = np.insert(new, places, random.choice(ordinary, len(places)))
    return new[np.insert(is_kept, places, True)], edits


def substituted(
    tokens: NDArray, ordinary: NDArray, temperature: float, random: Generator
) -> tuple[NDArray, int]:
    """An output of the same length, drawn by the payoff of its Hamming distance, and that."""
    odds = (len(ordinary) - 1) * math.exp(-edit_penalty(len(ordinary), temperature))
    new = _replaced(tokens, ordinary, odds / (1 + odds), random)
    return new, int(np.count_nonzero(new != tokens))


def switched_out(
    tokens: NDArray, ordinary: NDArray, temperature: float, random: Generator
) -> NDArray:
    """Wang et al. 2018: draw n by exp(-n / temperature), and replace n tokens on average."""
    length = np.count_nonzero(_is_ordinary(tokens, ordinary))
    count = random.choice(length + 1, p=softmax(-np.arange(length + 1) / temperature))
    return _replaced(tokens, ordinary, count / length, random) if count else tokens


def noised(tokens: NDArray, rate: float, blank_id: int, drops: bool, random: Generator) -> NDArray:
    """He et al. 2020: blank tokens at that rate. With `drops`, half of those are left out."""
    draws = random.random(len(tokens))
    return np.where(draws < rate, blank_id, tokens)[draws >= drops * rate / 2]


def _replaced(tokens: NDArray, ordinary: NDArray, probability: float, random: Generator) -> NDArray:
    """Each ordinary token becomes another with that probability."""
    if len(ordinary) < 2:
        return tokens
    shifts = random.integers(1, len(ordinary), len(tokens))
    others = ordinary[(ordinary.searchsorted(tokens) + shifts) % len(ordinary)]
    is_hit = (random.random(len(tokens)) < probability) & _is_ordinary(tokens, ordinary)
    return np.where(is_hit, others, tokens)


def _is_ordinary(tokens: NDArray, ordinary: NDArray) -> NDArray[np.bool_]:
    return ordinary.take(ordinary.searchsorted(tokens), mode="clip") == tokens


def _log_ways(length: int, edits: int) -> NDArray[np.float64]:
    """For each number s of substitutions and deletions: log C(m, s) C(m + e - 2s, e - s)."""
    s = np.arange(min(length, edits) + 1)
    return _log_choose(length, s) + _log_choose(length + edits - 2 * s, edits - s)


def _log_choose(n: NDArray | int, k: NDArray) -> NDArray[np.float64]:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
