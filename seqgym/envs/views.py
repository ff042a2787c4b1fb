"""What an agent or a person sees of the episodes: spaces, observations and rendering."""

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from seqgym.envs.episodes import Episodes
from seqgym.envs.keywords import Rules
from seqgym.printing import visible

Observation = dict[str, NDArray[np.int32]]


class ObservedEpisodes(Episodes):
    """Episodes that also keep each row's source at hand."""

    def __init__(self, rules: Rules, count: int) -> None:
        super().__init__(rules, count)
        task = rules.task
        self._split_sources = task.sources(rules.split)
        self._sources = np.zeros((count, task.longest_source), np.int32)
        self._source_lengths = np.zeros(count, np.int32)

    def observation_space(self) -> spaces.Dict:
        task = self.rules.task
        width = task.longest_source
        return spaces.Dict(
            source=spaces.Box(0, len(task.source_tokenizer) - 1, (width,), np.int32),
            source_length=spaces.Box(0, width, (1,), np.int32),
            prefix=spaces.Box(0, len(task.target_tokenizer) - 1, (task.max_length,), np.int32),
            prefix_length=spaces.Box(0, task.max_length, (1,), np.int32),
        )

    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(len(self.rules.task.target_tokenizer))

    def reset(self, rows: NDArray[np.int64], indices: ArrayLike) -> None:
        super().reset(rows, indices)
        pad_id = self.rules.task.source_tokenizer.pad_id
        self._split_sources.fill(self._sources, self._source_lengths, rows, self.indices, pad_id)

    def observe(self, rows: int | slice = slice(None)) -> Observation:
        """Fresh arrays for one row, or by default for the batch."""
        return {
            "source": self._sources[rows].copy(),
            "source_length": self._source_lengths[rows, None].copy(),
            "prefix": self.prefixes[rows].copy(),
            "prefix_length": self.lengths[rows, None].astype(np.int32),
        }

    def render(self, row: int) -> str:
        """The example, the output so far, and each token with its reward."""
        example = self.rules.examples[self.indices[row]]
        tokenizer = self.rules.task.target_tokenizer
        prefix = self.prefixes[row, : self.lengths[row]].tolist()
        lines = [
            f"source     {example.source}",
            *(f"reference  {reference}" for reference in example.references),
            f"output     {tokenizer.decode(prefix)}",
        ]
        for token, reward in zip(prefix, self.rewards[row], strict=False):
            lines.append(f"  {reward:+.4f}  {tokenizer.tokens[token].replace(' ', '▁')}")
        lines.append(f"return     {self.scores[row]:.4f}")
        return "".join(f"{visible(line)}\n" for line in lines)
