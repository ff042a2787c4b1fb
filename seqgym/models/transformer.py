"""An encoder-decoder transformer: pre-LayerNorm, fixed positions, tied embeddings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from seqgym.core.errors import UsageError
from seqgym.core.settings import Depth, Few, Width
from seqgym.data.tokenizers import Tokenizer
from seqgym.models.base import DropoutRate, Model
from seqgym.models.layers import (
    Dropout,
    concatenate,
    length_mask,
    rotations,
    sinusoids,
    small_embedding,
    with_end_mark,
)
from seqgym.models.padding import Packing, TreePacking, cells_of, padded_to
from seqgym.models.precision import autocast, bf16_enabled
from seqgym.models.prefix_tree import PrefixTree
from seqgym.models.shared_cache import Keys, SharedCache
from seqgym.models.transformer_layers import DecoderLayer, EncoderLayer, Layout

Append = Callable[[Tensor, Tensor], Tensor]
"""From a layer's past keys and values, and those of one more position, to all of them."""
Embedded = tuple[Tensor, Tensor | None]
"""A vector for each token, and its rotations if positions are rotary."""


class Memory(NamedTuple):
    """The sources, as the decoder attends to them."""

    keys_values: list[Tensor]  # Per layer: [sources, source time, 2 * width]
    mask: Tensor  # [sources, 1, 1, source time]


class Cache(NamedTuple):
    memory: Memory
    past: list[Tensor]  # Per layer, the keys and values so far: [rows, time, 2 * width]
    lengths: Tensor | None = None  # [rows], if they differ: `past` is then padded on the left
    written: Tensor | None = None  # [1], if `past` is preallocated: how much of it is filled


class Transformer(Model[Memory, Any]):
    """A pre-LayerNorm encoder-decoder with tied embeddings."""

    _has_fixed_shapes = True

    @dataclass(frozen=True)
    class Settings:
        width: Width = 128
        """The embedding and hidden dimension."""
        heads: Few = 4
        """The attention heads in a layer."""
        feedforward: Width | None = None
        """The inner width of each layer; by default three times `width`."""
        encoder_layers: Depth = 3
        """The encoder's layers."""
        decoder_layers: Depth = 2
        """The decoder's layers."""
        dropout: DropoutRate = 0.1
        """The dropout rate."""
        positions: Literal["sinusoidal", "rotary"] = "sinusoidal"
        """Sinusoids are added to the embeddings. `rotary` (Su et al. 2021) rotates queries and keys
        instead, with a base of 100."""

        def __post_init__(self) -> None:
            if self.width % self.heads or self.width % 2:
                raise UsageError(
                    f"width ({self.width}) must be even and a multiple of heads ({self.heads})."
                )
            if self.positions == "rotary" and self.width // self.heads % 2:
                raise UsageError("positions=rotary needs width / heads to be even.")
            object.__setattr__(self, "feedforward", self.feedforward or 3 * self.width)

    def __init__(self, settings: Settings, source: Tokenizer, target: Tokenizer) -> None:
        super().__init__()
        self.width = width = settings.width
        self._source_end, self._start = source.eos_id, target.start_id
        self._writes_tags = target.writes_tags
        self._rotary_width = width // settings.heads if settings.positions == "rotary" else 0
        self.embedding = small_embedding(len(target), width)
        self.source_embedding = None if source == target else small_embedding(len(source), width)
        self.dropout = Dropout(settings.dropout)
        layer = (width, settings.heads, cast(int, settings.feedforward), settings.dropout)
        self.encoder = nn.ModuleList(EncoderLayer(*layer) for _ in range(settings.encoder_layers))
        self.decoder: Any = nn.ModuleList(
            DecoderLayer(*layer) for _ in range(settings.decoder_layers)
        )
        self.to_memory = nn.ModuleList(nn.Linear(width, 2 * width) for _ in self.decoder)
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    @torch.no_grad()
    def prepare_to_explore(self) -> None:
        """With tied embeddings the last token's logit starts far above the rest, and the policy
        would repeat itself. Negating every other weight of the final LayerNorm cancels that."""
        self.decoder_norm.weight[::2] = -1

    def encode(self, source: Tensor, lengths: Tensor) -> Memory:
        source, mask = with_end_mark(source, lengths, self._source_end)
        packing, keys_mask = Packing(mask), mask[:, None, None]
        x, rotation = self._embed(self.source_embedding or self.embedding, source, packing)
        with autocast(x.device):
            for layer in self.encoder:
                x = layer(x, packing, keys_mask, rotation)
            x = self.encoder_norm(x)
            return Memory([packing.pad(project(x)) for project in self.to_memory], keys_mask)

    def start(self, encoded: Memory) -> tuple[Tensor, Cache]:
        cache = Cache(encoded, [keys_values[:, :0] for keys_values in encoded.keys_values])
        sources, device = len(encoded.mask), encoded.mask.device
        return self.step(cache, torch.full((sources,), self._start, device=device))

    def start_shared(self, encoded: Memory) -> tuple[Tensor, Cache | SharedCache]:
        is_cast = bf16_enabled() or torch.is_autocast_enabled("cpu")
        if self._writes_tags or is_cast or self.embedding.weight.dtype != torch.float32:
            return self.start(encoded)
        starts = torch.full((len(encoded.mask),), self._start, device=encoded.mask.device)
        return self._step_shared(SharedCache.of(*encoded), starts)

    def _step_shared(self, cache: SharedCache, tokens: Tensor) -> tuple[Tensor, SharedCache]:
        (cache, new), width = cache.extended(), self.width
        rows, time = cache.places.shape
        own_keys = Keys(cache.places, np.full(rows, time))

        def to_self(projected: Tensor, entries: Any, heads: int) -> Tensor:
            entries[new] = projected.numpy()[:, width:]
            return own_keys.attend(projected[:, :width], entries, heads)

        encodings = _positions_on_cpu(1 << time.bit_length(), width, self._rotary_width)[time - 1]
        x, rotation = self._with_positions(self.embedding(tokens), encodings)
        for layer, past, memory in zip(
            self.decoder, cache.store.entries, cache.memory, strict=True
        ):
            to_source = partial(cache.source_keys.attend, entries=memory, heads=layer.heads)
            x = layer.step(
                x, partial(to_self, entries=past, heads=layer.heads), to_source, rotation
            )
        return self.decoder_norm(x), cache

    def step(self, cache: Cache | SharedCache, tokens: Tensor) -> tuple[Tensor, Any]:
        if isinstance(cache, SharedCache):
            return self._step_shared(cache, tokens)
        if cache.written is not None:
            return self._step_in_place(cache, cache.written, tokens)
        time, lengths, key_mask = cache.past[0].shape[1] + 1, cache.lengths, None
        if lengths is not None:
            lengths = lengths + 1
            key_mask = length_mask(lengths, time).flip(1)[:, None, None]
        x, rotation = self._embed_last(cache.memory, tokens, _lengths(cache), time)
        hidden, pasts = self._decode_last(
            x, rotation, cache, key_mask, lambda *parts: torch.cat(parts, dim=1)
        )
        return hidden, Cache(cache.memory, pasts, lengths)

    def _preallocated(self, cache: Cache, steps: int) -> Cache:
        time = cache.past[0].shape[1]
        past = [padded_to(each, 1, time + steps) for each in cache.past]
        return Cache(cache.memory, past, written=torch.full((1,), time, device=past[0].device))

    def _step_in_place(self, cache: Cache, written: Tensor, tokens: Tensor) -> tuple[Tensor, Cache]:
        capacity = cache.past[0].shape[1]
        key_mask = length_mask(written + 1, capacity)[:, None, None]
        x, rotation = self._embed_last(cache.memory, tokens, written, capacity)
        hidden, _ = self._decode_last(
            x, rotation, cache, key_mask, lambda past, new: past.index_copy_(1, written, new)
        )
        written += 1
        return hidden, cache

    def select(self, cache: Cache | SharedCache, rows: Tensor) -> Any:
        if isinstance(cache, SharedCache):
            return cache.select(rows.numpy())
        keys_values = [tensor.index_select(0, rows) for tensor in cache.memory.keys_values]
        past = [tensor.index_select(0, rows) for tensor in cache.past]
        lengths = None if cache.lengths is None else cache.lengths.index_select(0, rows)
        return Cache(Memory(keys_values, cache.memory.mask.index_select(0, rows)), past, lengths)

    def join(self, caches: Sequence[Cache]) -> Cache:
        lengths = torch.cat([_lengths(cache) for cache in caches])
        source_lengths = torch.cat([cache.memory.mask.flatten(1).sum(dim=1) for cache in caches])
        time, source_time = int(lengths.max()), int(source_lengths.max())
        memories = zip(*(cache.memory.keys_values for cache in caches), strict=True)
        pasts = zip(*(cache.past for cache in caches), strict=True)
        memory = Memory(
            [concatenate(parts, source_time) for parts in memories],
            length_mask(source_lengths, source_time)[:, None, None],
        )
        return Cache(memory, [concatenate(parts, time, left=True) for parts in pasts], lengths)

    def states(self, encoded: Memory, tokens: Tensor, mask: Tensor) -> Tensor:
        layout = Layout(Packing(mask.flatten(0, 1)), Packing(mask.flatten(1)))
        return self._decode(encoded, tokens.flatten(0, 1), mask, layout.rows, layout)

    def tree_states(
        self, encoded: Memory, tokens: Tensor, mask: Tensor, tree: PrefixTree
    ) -> Tensor:
        """Attention runs along each distinct sample, or under a mask over all of a source's nodes
        if that is less work."""
        counts, distinct = tree.is_own.sum(dim=(1, 2)), tokens[tree.is_distinct]
        most = int(counts.max())
        by_source = Packing(length_mask(counts, most))
        if len(counts) * most**2 < len(distinct) * tokens.shape[-1] ** 2:
            by_sample = Packing(tree.is_own[tree.is_distinct])
            layout = Layout(by_source, by_source, tree.ancestors(most)[:, None])
        else:
            layout = Layout(by_sample := TreePacking(tree), by_source)
        return self._decode(encoded, distinct, tree.is_own, by_sample, layout)

    def _decode(
        self, memory: Memory, tokens: Tensor, wanted: Tensor, by_sample: Packing, layout: Layout
    ) -> Tensor:
        """The `wanted` states `[sources, samples, time]`. `tokens` has the rows of `by_sample`."""
        inputs = nn.functional.pad(tokens[:, :-1], (1, 0), value=self._start)
        x, rotation = self._embed(self.embedding, inputs, by_sample)
        if self._writes_tags:
            x = x + self._words(memory, cells_of(wanted)[:, 0], by_sample.positions)
        with autocast(x.device):
            for layer, keys_values in zip(self.decoder, memory.keys_values, strict=True):
                x = layer(x, layout, keys_values, memory.mask, rotation)
        return self.decoder_norm(x)

    def logits(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden, *self._linear_head())

    def _linear_head(self) -> tuple[Tensor, None]:
        return self.embedding.weight, None

    def _embed_last(self, memory: Memory, tokens: Tensor, positions: Tensor, time: int) -> Embedded:
        """One token for each row, at `positions` that are below `time`."""
        table = _positions(time, self.width, self._rotary_width, tokens.device)
        x, rotation = self._with_positions(self.embedding(tokens), table[positions])
        if self._writes_tags:
            x = x + self._words(memory, torch.arange(len(x), device=x.device), positions)
        return x, rotation

    def _decode_last(
        self,
        x: Tensor,
        rotation: Tensor | None,
        cache: Cache,
        key_mask: Tensor | None,
        append: Append,
    ) -> tuple[Tensor, list[Tensor]]:
        memory, pasts = cache.memory, []

        def to_self(layer: DecoderLayer, past: Tensor, projected: Tensor) -> Tensor:
            query, key_value = projected[:, None].tensor_split([self.width], dim=-1)
            pasts.append(append(past, key_value))
            return layer.attend_to(pasts[-1], query, key_mask)[:, 0]

        def to_source(layer: DecoderLayer, keys_values: Tensor, query: Tensor) -> Tensor:
            return layer.attend_to(keys_values, query[:, None], memory.mask)[:, 0]

        with autocast(x.device):
            for layer, keys_values, past in zip(
                self.decoder, memory.keys_values, cache.past, strict=True
            ):
                x = layer.step(
                    x,
                    partial(to_self, layer, past),
                    partial(to_source, layer, keys_values),
                    rotation,
                )
        return self.decoder_norm(x), pasts

    def _words(self, memory: Memory, sources: Tensor, positions: Tensor) -> Tensor:
        """The words that are being tagged, which attention would take long to learn to find."""
        last = memory.mask.flatten(1).sum(dim=1)[sources] - 1
        return memory.keys_values[0][sources, positions.minimum(last), self.width :]

    def _embed(self, embedding: nn.Embedding, tokens: Tensor, packing: Packing) -> Embedded:
        table = _positions(tokens.shape[1], self.width, self._rotary_width, tokens.device)
        return self._with_positions(embedding(packing.pack(tokens)), table[packing.positions])

    def _with_positions(self, embedded: Tensor, encodings: Tensor) -> Embedded:
        """`encodings` has each token's entry of `_positions`."""
        if self._rotary_width:
            return self.dropout(embedded * self.width**0.5), encodings
        return self.dropout(torch.add(encodings, embedded, alpha=self.width**0.5)), None


def _positions(time: int, width: int, rotary_width: int, device: torch.device) -> Tensor:
    if rotary_width:
        return rotations(time, rotary_width, device)
    return sinusoids(torch.arange(time, device=device), width)


@lru_cache(maxsize=32)
def _positions_on_cpu(time: int, width: int, rotary_width: int) -> Tensor:
    return _positions(time, width, rotary_width, torch.device("cpu"))


def _lengths(cache: Cache) -> Tensor:
    rows, time, _ = cache.past[0].shape
    if cache.lengths is None:
        return torch.full((rows,), time, device=cache.past[0].device)
    return cache.lengths
