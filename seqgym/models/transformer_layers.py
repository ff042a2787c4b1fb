"""The layers of our transformer."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from seqgym.models.layers import Dropout, attend, rotated
from seqgym.models.padding import Packing

Attention = Callable[[Tensor], Tensor]
"""Attends from one position of each row. It is given the queries, then any keys and values."""


class Layout(NamedTuple):
    """How the decoder's tokens are put in rows for attention."""

    rows: Packing
    """For attention to each other."""
    by_source: Packing
    sees: Tensor | None = None
    """`[rows, 1, time, time]`. Without it a token sees those before it in its row."""


class Layer(nn.Module):
    """Self-attention and a feed-forward block, which both kinds of layer have."""

    def __init__(self, width: int, heads: int, inner: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = Dropout(dropout)
        self.self_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.self_out = nn.Linear(width, width)
        self.feedforward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, inner),
            nn.ReLU(inplace=True),
            nn.Linear(inner, width),
        )

    def _attend_to_self(
        self, x: Tensor, packing: Packing, mask: Tensor | None, rotation: Tensor | None
    ) -> Tensor:
        """With no mask, each position sees those up to itself."""
        query, key, value = packing.pad(rotated(self.self_in(x), rotation)).chunk(3, dim=-1)
        mixed = attend(query, key, value, self.heads, mask, causal=mask is None)
        return x + self.dropout(self.self_out(packing.pack(mixed)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        return x + self.dropout(self.feedforward(x))


class EncoderLayer(Layer):
    def forward(self, x: Tensor, packing: Packing, mask: Tensor, rotation: Tensor | None) -> Tensor:
        return self._feed_forward(self._attend_to_self(x, packing, mask, rotation))


class DecoderLayer(Layer):
    def __init__(self, width: int, heads: int, inner: int, dropout: float) -> None:
        super().__init__(width, heads, inner, dropout)
        self.source_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.source_out = nn.Linear(width, width)

    def forward(
        self, x: Tensor, layout: Layout, memory: Tensor, mask: Tensor, rotation: Tensor | None
    ) -> Tensor:
        """All the samples of a source query its one copy of the memory together."""
        x, by_source = self._attend_to_self(x, layout.rows, layout.sees, rotation), layout.by_source
        mixed = by_source.pack(self.attend_to(memory, by_source.pad(self.source_in(x)), mask))
        return self._feed_forward(x + self.dropout(self.source_out(mixed)))

    def step(
        self, x: Tensor, to_self: Attention, to_source: Attention, rotation: Tensor | None
    ) -> Tensor:
        """One position `x [rows, width]`."""
        x = x + self.dropout(self.self_out(to_self(rotated(self.self_in(x), rotation))))
        return self._feed_forward(x + self.dropout(self.source_out(to_source(self.source_in(x)))))

    def attend_to(self, keys_values: Tensor, query: Tensor, mask: Tensor | None) -> Tensor:
        key, value = keys_values.chunk(2, dim=-1)
        return attend(query, key, value, self.heads, mask)
