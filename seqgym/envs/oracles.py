"""Dynamic oracles: after any prefix, the tokens that minimize the distance to a reference."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.core.settings import checked
from seqgym.data.ragged import Ragged
from seqgym.envs.episodes import Episodes
from seqgym.envs.mdp import MDP
from seqgym.metrics.distances import Hamming

Distance = Literal["hamming", "edit"]
FAR = 1 << 40


def chosen_distance(mdp: MDP, distance: Distance | None) -> Distance:
    """By default Hamming for tags or where that is the metric, and otherwise edit distance."""
    writes_tags = mdp.task.target_tokenizer.writes_tags
    if writes_tags and distance == "edit":
        raise UsageError(
            "Edit distance inserts and deletes, but this environment takes exactly one tag for "
            "each word. Use distance=hamming."
        )
    usual = "hamming" if writes_tags or isinstance(mdp.metric, Hamming) else "edit"
    return checked("distance", distance or usual, Distance)


class Oracle:
    """Follows a growing prefix in each row, in tokens and with no regard for the length cap.

    `errors[row, k]` is the least distance of an output that continues with `reference[k:]`.
    """

    def __init__(
        self, references: Sequence[Iterable[int]], eos_id: int, distance: Distance
    ) -> None:
        whole = Ragged([*reference, eos_id] for reference in references)
        self.tokens, lengths = whole.padded(np.arange(len(references)), eos_id)
        """`[rows, places]`: each reference, then end-of-sequence."""
        self._places = np.arange(self.tokens.shape[1])
        self.ends, self.distance = lengths - 1, distance
        first = self._places if distance == "edit" else np.sign(self._places) * FAR
        self.errors = np.tile(first, (len(references), 1))

    def advance(self, rows: NDArray, tokens: NDArray) -> None:
        """Append a token to each of `rows`."""
        old = self.errors[rows]
        new = old + 1  # The token is one too many.
        if self.distance == "hamming":
            new[self._places != self.ends[rows, None]] = FAR
        matched = old[:, :-1] + (self.tokens[rows, :-1] != tokens[:, None])
        new[:, 1:] = np.minimum(new[:, 1:], matched)
        if self.distance == "edit":  # Or some of the reference is left out.
            new = np.minimum.accumulate(new - self._places, axis=1) + self._places
        self.errors[rows] = new

    def best(self, rows: NDArray) -> tuple[NDArray[np.bool_], NDArray[np.int64]]:
        """Which of `tokens[rows]` are optimal next tokens, and the least distance in reach."""
        errors = np.where(self._places <= self.ends[rows, None], self.errors[rows], FAR)
        least = errors.min(axis=1)
        return errors == least[:, None], least


def best_actions(episodes: Episodes, distance: Distance | None) -> NDArray[np.bool_]:
    """`[rows, vocabulary]`, towards the nearest references. All false where an episode is over."""
    mdp, tokenizer = episodes.mdp, episodes.mdp.task.target_tokenizer
    distance = chosen_distance(mdp, distance)
    if not mdp.task.corpus.has_references:
        raise UsageError("An oracle needs references, and the data has none.")
    best = np.zeros((len(episodes.over), len(tokenizer)), bool)
    pairs = [
        (row, tokenizer.encode(text))
        for row in np.flatnonzero(~episodes.over)
        for text in mdp.examples[episodes.indices[row]].references
    ]
    if not pairs:
        return best
    owners = np.array([row for row, _ in pairs])
    oracle = Oracle([tokens for _, tokens in pairs], tokenizer.last_id, distance)
    for time in range(episodes.lengths[owners].max()):
        rows = np.flatnonzero(episodes.lengths[owners] > time)
        oracle.advance(rows, episodes.prefixes[owners[rows], time])
    places, errors = oracle.best(np.arange(len(owners)))
    least = np.full(len(best), FAR)
    np.minimum.at(least, owners, errors)
    rows, columns = np.nonzero(places & (errors == least[owners])[:, None])
    best[owners[rows], oracle.tokens[rows, columns]] = True
    return best
