"""The base of decoders whose state has a fixed size."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqgym.data.tokenizers import Tokenizer
from seqgym.models.base import Model
from seqgym.models.layers import Dropout, attend, length_mask, small_embedding, with_end_mark
from seqgym.models.padding import cells_of, rows_of
from seqgym.models.precision import autocast


class Memory(NamedTuple):
    words: Tensor  # [sources, source time, any]: each source token in its context, then EOS
    lengths: Tensor  # [sources], without EOS


class Cache(NamedTuple):
    memory: Memory
    sources: Tensor  # [rows]: whose output each row is
    state: Tensor  # [rows, any, any]
    time: int | Tensor
    """How many tokens have been read, the start among them."""


class StatefulModel(Model[Memory, Cache]):
    """A subclass writes one pass over any number of tokens, which both steps and scores."""

    embedding: nn.Embedding
    _has_fixed_shapes = True

    def __init__(self, width: int, dropout: float, source: Tokenizer, target: Tokenizer) -> None:
        super().__init__()
        self.width = width
        self.source_embedding = small_embedding(len(source), width)
        self.dropout = Dropout(dropout)
        self._source_end, self._start = source.eos_id, target.start_id
        self._writes_tags, self._scale = target.writes_tags, width**0.5
        self._state_shape = (0, 0)

    def _contextualize(self, embedded: Tensor, mask: Tensor) -> Tensor:
        """The encoder, on `[sources, source time, width]`."""
        return embedded

    @abstractmethod
    def _advance(self, cache: Cache, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden state after each of `inputs [rows, time, any]`, and the last `state`."""

    def _embed(self, tokens: Tensor) -> Tensor:
        """Ids, or distributions over them."""
        is_soft = tokens.is_floating_point()
        return self._scale * (tokens @ self.embedding.weight if is_soft else self.embedding(tokens))

    def encode(self, source: Tensor, lengths: Tensor) -> Memory:
        source, mask = with_end_mark(source, lengths, self._source_end)
        embedded = self.dropout(self.source_embedding(source) * self._scale)
        with autocast(source.device):
            return Memory(self._contextualize(embedded, mask), lengths)

    def start(self, encoded: Memory) -> tuple[Tensor, Cache]:
        sources = torch.arange(len(encoded.lengths), device=encoded.lengths.device)
        return self.step(self._empty(encoded, sources), torch.full_like(sources, self._start))

    def step(self, cache: Cache, tokens: Tensor) -> tuple[Tensor, Cache]:
        """`tokens` may also be distributions, `[rows, vocabulary]`."""
        hidden, state = self._pass(cache, tokens[:, None])
        return hidden[:, 0], cache._replace(state=state, time=cache.time + 1)

    def _preallocated(self, cache: Cache, steps: int) -> Cache:
        return cache._replace(time=cache.sources.new_zeros(()) + cache.time)

    def select(self, cache: Cache, rows: Tensor) -> Cache:
        return cache._replace(sources=cache.sources[rows], state=cache.state[rows])

    def blend(self, cache: Cache, parents: Tensor) -> Cache:
        """A soft `select` within each source's k rows, by the weights `[sources, k new, k old]`."""
        states = cache.state.flatten(1).unflatten(0, (len(parents), -1))
        return cache._replace(state=(parents @ states).view_as(cache.state))

    def states(self, encoded: Memory, tokens: Tensor, mask: Tensor) -> Tensor:
        is_used = mask[..., 0]
        inputs = nn.functional.pad(rows_of(tokens, is_used)[:, :-1], (1, 0), value=self._start)
        cache = self._empty(encoded, cells_of(is_used)[:, 0])
        return rows_of(self._pass(cache, inputs)[0], rows_of(mask, is_used))

    def _pass(self, cache: Cache, tokens: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self._embed(tokens)
        with autocast(inputs.device):
            hidden, state = self._advance(cache, inputs)
        return hidden.to(inputs.dtype), state

    def _empty(self, memory: Memory, sources: Tensor) -> Cache:
        return Cache(memory, sources, memory.words.new_zeros(len(sources), *self._state_shape), 0)

    def _read(self, cache: Cache, queries: Tensor) -> Tensor:
        """Attend to the source from `[rows, time, width]`. A tag reads its own word instead."""
        (words, lengths), sources = cache.memory, cache.sources
        if self._writes_tags:
            times = cache.time + torch.arange(queries.shape[1], device=words.device)
            return words[sources[:, None], times.minimum(lengths[sources, None])]
        words, mask = words[sources], length_mask(lengths[sources] + 1, words.shape[1])
        return attend(queries, words, words, 1, mask[:, None, None])
