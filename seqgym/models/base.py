"""The interface of models."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Generic, TypeVar

from torch import Tensor, nn

from seqgym.core.settings import Bounds
from seqgym.models.prefix_tree import PrefixTree

DropoutRate = Annotated[float, Bounds(0, 0.9)]
Encoded = TypeVar("Encoded")
Cache = TypeVar("Cache")


class Model(nn.Module, ABC, Generic[Encoded, Cache]):
    """A decoder conditioned on a source.

    A hidden state is the decoder's output before it generates a token; `logits` turns it into
    scores for that token. Stepping and `states` must give the same hidden states.
    """

    width: int
    """The size of a hidden state."""
    critic_width: int | None = None
    """Of the inner layer of a critic that reads hidden states. By default `width`."""
    _has_fixed_shapes: bool = False
    """Whether it has `_preallocated`, and within `keeping_padding` gives every position a state and
    reads no tensor's values. CUDA graphs need both."""
    _most_positions: int | None = None
    """Of a source and an output together, with their padding."""

    def prepare_to_explore(self) -> None:
        """Adjust a random initialization for learning from rewards alone."""

    def _prepare_to_play(self) -> None:
        """The same for a game, in which the policy must respond to the replies."""

    def require_room(self, source_length: int, output_length: int) -> None:
        """Refuse lengths that the model has no positions for. By default it has them for all."""

    @abstractmethod
    def encode(self, source: Tensor, lengths: Tensor) -> Encoded:
        """Encode `source [sources, time]`, once for all that is decoded from it."""

    @abstractmethod
    def start(self, encoded: Encoded) -> tuple[Tensor, Cache]:
        """The hidden state `[sources, width]` of the empty prefix, and a cache of a row each."""

    def start_shared(self, encoded: Encoded) -> tuple[Tensor, Cache]:
        """The same on the CPU and without gradients, for a cache that only steps and selects.

        A model may then use one whose rows share what they have in common.
        """
        return self.start(encoded)

    @abstractmethod
    def step(self, cache: Cache, tokens: Tensor) -> tuple[Tensor, Cache]:
        """Append `tokens [rows]`; return the hidden states `[rows, width]` and the new cache."""

    def _preallocated(self, cache: Cache, steps: int) -> Any:
        """The cache as nested tensors whose shapes stay the same through so many steps.

        `step` may change them in place.
        """
        raise NotImplementedError

    @abstractmethod
    def select(self, cache: Cache, rows: Tensor) -> Cache:
        """The cache of the rows numbered `rows`, which may drop, repeat and reorder them."""

    def join(self, caches: Sequence[Cache]) -> Cache | None:
        """One cache with the rows of all, whose prefixes differ in length; None if it cannot be."""
        return None

    @abstractmethod
    def states(self, encoded: Encoded, tokens: Tensor, mask: Tensor) -> Tensor:
        """In parallel, the hidden state before each of `tokens[mask]`: `[mask.sum(), width]`.

        `tokens` and `mask` are `[sources, samples, time]`, and each row of the mask is a prefix.
        """

    def tree_states(
        self, encoded: Encoded, tokens: Tensor, mask: Tensor, tree: PrefixTree
    ) -> Tensor:
        """The hidden state of each node. By default a repeated sample is cut to its first token,
        since a user's model may not take an empty one."""
        is_kept = tree.is_distinct[..., None].repeat(1, 1, mask.shape[-1])
        is_kept[..., :1] = True
        mask = mask & is_kept
        return self.states(encoded, tokens, mask)[tree.is_own[mask]]

    @abstractmethod
    def logits(self, hidden: Tensor) -> Tensor:
        """`[..., width]` to raw scores `[..., vocabulary]`."""

    def _linear_head(self) -> tuple[Tensor, Tensor | None] | None:
        """The weight and the bias, if `logits` is one linear layer. Scoring is then faster."""
        return None
