"""Playing a batch of games. The model reads each reply into the cache that it writes from."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import count, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.devices import forked_generators, to_device
from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import UsageError
from seqgym.core.storage import digest
from seqgym.data.selection import Selection
from seqgym.decoding.policy import Dialogues, Outputs, Policy, Sources, gather_sources
from seqgym.decoding.sampling import draw
from seqgym.decoding.scored import of_tokens
from seqgym.games.match import Match
from seqgym.games.task import GameTask, Recorded
from seqgym.games.transcripts import Value
from seqgym.models.base import Model
from seqgym.models.precision import without_autocast

_ROWS, _TOKENS = 512, 1 << 15  # Of a batch in an evaluation.
_USUAL_TURNS = 8


@torch.no_grad()
def play(
    policy: Policy, sources: Sources, matches: list[Match], is_greedy: bool = False
) -> list[list[float]]:
    """Play the matches to their ends. Each source has an equal number of them, in its order.

    At each step every row reads one id: the next of a reply, or one that it has just written.
    Returns the log-probabilities of each match's tokens, with 0 for those that it had already.
    """
    policy.use_dropout(False)
    model, device, width = policy.model, sources.tokens.device, sources.tokens.shape[1]
    log_probs = [[0.0] * len(match.places) for match in matches]
    live = [row for row, match in enumerate(matches) if not match.is_over]
    if not live:
        return log_probs
    with without_autocast(device):
        start = model.start_shared if policy.takes_shortcuts else model.start
        hidden, cache = start(model.encode(*sources))
        owners = _on(device, live) // (len(matches) // len(hidden))
        hidden, cache = hidden[owners], model.select(cache, owners)
        for time in count():
            if due := [place for place, row in enumerate(live) if len(matches[row].read) == time]:
                distributions = policy.distributions(hidden[_on(device, due)])
                chosen = distributions.argmax(dim=-1) if is_greedy else draw(distributions)
                found = zip(chosen.tolist(), of_tokens(distributions, chosen).tolist(), strict=True)
                with matches[0].rules.isolated():
                    for place, (token, log_prob) in zip(due, found, strict=True):
                        log_probs[live[place]].append(log_prob)
                        matches[live[place]].write(token)
                kept = [place for place, row in enumerate(live) if not matches[row].is_over]
                if not kept:
                    break
                if len(kept) < len(live):
                    live, cache = [live[at] for at in kept], model.select(cache, _on(device, kept))
            _require_room(model, width, time + 2, matches[live[0]])
            hidden, cache = model.step(cache, _on(device, [matches[r].read[time] for r in live]))
    return log_probs


def _require_room(model: Model, source_length: int, length: int, match: Match) -> None:
    try:
        model.require_room(source_length, length)
    except UsageError as error:
        raise UsageError(
            f"At turn {len(match.turns) + 1}, the episode with seed {match.seed} outgrows the "
            f"model's positions, with {source_length + length:,} tokens. Lower max_turns or "
            "max_length, or shorten the game's replies."
        ) from error


def fresh_luck(count: int, device: torch.device) -> list[int]:
    """From torch's generator, which is left where it was, so that it draws the same tokens."""
    with forked_generators(device):
        return torch.randint(2**62, (count,), device=device).tolist()


def play_split(
    policy: Policy, task: GameTask, chosen: Selection, ranks: Ranks = ALONE, is_greedy: bool = True
) -> list[Match]:
    """One episode for each example. Under greedy play, its seed decides its luck too."""
    sources, found = task.sources(chosen.split), {}
    longest = int(sources.lengths.max()) + min(task.max_length, _USUAL_TURNS * task.turn_length)
    size = max(8, min(_ROWS, _TOKENS // longest))
    for start in islice(range(0, len(chosen.places), size), ranks.rank, None, ranks.world_size):
        indices = chosen.places[start : start + size]
        lucks = [task.seeds[chosen.split][index] + 2**61 for index in indices]
        lucks = lucks if is_greedy else fresh_luck(len(indices), policy.device)
        matches = task.begin(chosen.split, indices, lucks)
        play(policy, gather_sources(sources, np.array(indices), policy.device), matches, is_greedy)
        found[start] = matches
    found = {start: each for part in ranks.all_gather(found) for start, each in part.items()}
    return [match for start in sorted(found) for match in found[start]]


def as_tensors(
    sources: Sources, episodes: Sequence[Match | Recorded], pad_id: int
) -> tuple[Dialogues, Outputs]:
    """The outputs' log-probabilities are 0."""

    def padded(rows: Sequence[Sequence[int]], pad: int = 0) -> Tensor:
        return stacked(rows, len(sources.lengths), sources.tokens.device, np.int64, pad)

    states = [[*map(state_of, each.observations)] for each in episodes]
    turns = [each.turn_numbers for each in episodes]
    dialogues = Dialogues(
        *sources,
        read=padded([each.read for each in episodes], pad_id),
        places=padded([each.places for each in episodes]),
        turns=padded(turns),
        states=padded(
            [[own[n] for n in numbers] for own, numbers in zip(states, turns, strict=True)]
        ),
        luck=padded([[each.luck] for each in episodes])[..., 0],
    )
    tokens = padded([[each.read[at] for at in each.places] for each in episodes], pad_id)
    lengths = padded([[len(each.places)] for each in episodes])[..., 0]
    return dialogues, Outputs(tokens, lengths, torch.zeros(tokens.shape, device=tokens.device))


def stacked(
    rows: Sequence[Sequence[float]], sources: int, device: torch.device, dtype: type, pad: int = 0
) -> Tensor:
    """`[sources, samples, the longest]`."""
    array: NDArray = np.full((len(rows), max(map(len, rows))), pad, dtype)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = row
    return to_device(array, device).unflatten(0, (sources, -1))


@lru_cache(4096)
def state_of(observation: Value) -> int:
    """A `Discrete` observation itself, or a hash of a text that every process agrees on."""
    return int(digest(observation)[:15], 16) if isinstance(observation, str) else observation


def _on(device: torch.device, numbers: list[int]) -> Tensor:
    return to_device(np.array(numbers, np.int64), device)
