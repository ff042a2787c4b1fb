"""What an agent or a person sees of the episodes: spaces, observations and rendering."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike, NDArray

from seqgym.core.errors import unknown
from seqgym.core.printing import visible
from seqgym.data.pretrained import keywords_of
from seqgym.data.tokenizers import Tokenizer
from seqgym.envs.episodes import Episodes
from seqgym.envs.mdp import MDP

Observation = dict[str, NDArray[np.int32]]
RENDER_MODES = ["ansi", "rgb_array"]
_FRAME, _FONT_SIZE = (800, 608), 14


class ObservationSpace(spaces.Dict):
    """A `Dict` that knows what its ids mean, since a library's policy is shown only the spaces."""

    tokenizers: tuple[Tokenizer, Tokenizer]
    """Those of the sources and of the outputs."""

    def __eq__(self, other: object) -> bool:
        """So a saved model is refused an environment whose ids mean something else."""
        return (
            super().__eq__(other)
            and getattr(other, "tokenizers", self.tokenizers) == self.tokenizers
        )

    def __repr__(self) -> str:
        names = " and ".join(f"{each.kind} {each.hash[:8]}" for each in self.tokenizers)
        keywords = ", ".join(
            f"{key}={value!r}" for key, value in keywords_of(*self.tokenizers).items()
        )
        return f"{super().__repr__()} for the tokenizers (and prompt) {names} {keywords}".rstrip()


def require_known_options(options: Iterable[str] | None, known: Sequence[str]) -> None:
    for key in options or ():
        if key not in known:
            raise unknown("reset option", key, known)


class ObservedEpisodes(Episodes):
    """Episodes that also keep each row's source at hand, and add any noise to the rewards."""

    def __init__(self, mdp: MDP, count: int) -> None:
        super().__init__(mdp, count)
        self._keep_sources(count)
        self.is_noisy = mdp.noise is not None
        self._noise_streams = [np.random.default_rng() for _ in range(count * self.is_noisy)]

    def _keep_sources(self, count: int) -> None:
        self._split_sources = self.mdp.task.sources(self.mdp.split)
        self._sources = np.zeros((count, self.mdp.task.longest_source), np.int32)
        self._source_lengths = np.zeros(count, np.int32)

    def seed_noise(self, row: int, seed: int) -> None:
        """The noise has a stream of its own, so it changes none of the examples that are drawn."""
        if self._noise_streams:
            self._noise_streams[row] = np.random.default_rng([seed, 1])

    def step(self, rows: NDArray[np.int64], actions: ArrayLike) -> NDArray[np.float64]:
        rewards = Episodes.step(self, rows, actions)
        if self.is_noisy and self.mdp.noise is not None:
            draws = [self._noise_streams[row].standard_normal() for row in rows]
            rewards += self.mdp.noise[self.lengths[rows] - 1] * draws
        return rewards

    def observation_space(self) -> ObservationSpace:
        task = self.mdp.task
        width, room = task.longest_source, self.prefixes.shape[1]
        space = ObservationSpace(
            source=spaces.Box(0, len(task.source_tokenizer) - 1, (width,), np.int32),
            source_length=spaces.Box(0, width, (1,), np.int32),
            prefix=spaces.Box(0, len(task.target_tokenizer) - 1, (room,), np.int32),
            prefix_length=spaces.Box(0, room, (1,), np.int32),
        )
        space.tokenizers = (task.source_tokenizer, task.target_tokenizer)
        return space

    def action_space(self) -> spaces.Discrete:
        return spaces.Discrete(len(self.mdp.task.target_tokenizer))

    def reset(self, rows: NDArray[np.int64], indices: ArrayLike) -> None:
        super().reset(rows, indices)
        self._fill_sources(rows)

    def _fill_sources(self, rows: NDArray[np.int64]) -> None:
        pad_id = self.mdp.task.source_tokenizer.pad_id
        self._split_sources.fill(self._sources, self._source_lengths, rows, self.indices, pad_id)

    def observe(self, rows: int | slice = slice(None)) -> Observation:
        """Fresh arrays for one row, or by default for the batch."""
        return {
            "source": self._sources[rows].copy(),
            "source_length": self._source_lengths[rows, None].copy(),
            "prefix": self.prefixes[rows].copy(),
            "prefix_length": self.lengths[rows, None].astype(np.int32),
        }

    def render(self, row: int, mode: str | None) -> Any:
        """The example, the output so far and each token's reward, as text or as its picture."""
        if mode is None:
            return None
        return self._text(row) if mode == "ansi" else _picture(self._text(row))

    def _text(self, row: int) -> str:
        example = self.mdp.examples[self.indices[row]]
        tokenizer = self.mdp.task.target_tokenizer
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


def _picture(text: str) -> NDArray[np.uint8]:
    """A frame of a fixed size, as video recorders need. What does not fit is cut off."""
    from matplotlib import font_manager  # Both are slow to import, and seldom needed.
    from PIL import Image, ImageDraw, ImageFont

    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans Mono"), _FONT_SIZE)
    lines = [line[: _FRAME[0]] for line in text.splitlines()[: _FRAME[1] // _FONT_SIZE]]
    image = Image.new("RGB", _FRAME, "white")
    ImageDraw.Draw(image).text((8, 8), "\n".join(lines), "black", font)
    return np.array(image)
