"""An LSTM encoder-decoder with attention."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor, nn

from seqgym.core.settings import Depth, Width
from seqgym.data.tokenizers import Tokenizer
from seqgym.models.base import DropoutRate
from seqgym.models.layers import Dropout, concatenate, small_embedding
from seqgym.models.precision import without_autocast
from seqgym.models.stateful import Cache, Memory, StatefulModel


class BiLstm(nn.Module):
    """The sum of both directions. Padding stays at the end, which is faster than packing it."""

    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.forwards, self.backwards = (
            nn.ModuleList(nn.LSTM(width, width, batch_first=True) for _ in range(layers))
            for _ in range(2)
        )
        self.dropout, self.norm = Dropout(dropout), nn.LayerNorm(width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        places = torch.arange(mask.shape[1], device=mask.device)
        mirror = (mask.sum(dim=1, keepdim=True) - 1 - places).where(mask, places)
        mirror = mirror[..., None].expand_as(x)
        for forwards, backwards in zip(self.forwards, self.backwards, strict=True):
            both = run(forwards, x)[0] + run(backwards, x.gather(1, mirror))[0].gather(1, mirror)
            x = x + self.dropout(both)
        return self.norm(x)


class Lstm(StatefulModel):
    """The first decoder layer gives the attention query, and the second reads the context vector.

    There is no input feeding, so scoring runs in parallel.
    """

    @dataclass(frozen=True)
    class Settings:
        width: Width = 128
        """The embedding and hidden dimension."""
        encoder_layers: Depth = 1
        """The encoder's layers."""
        dropout: DropoutRate = 0.2
        """The dropout rate."""

    def __init__(self, settings: Settings, source: Tokenizer, target: Tokenizer) -> None:
        super().__init__(width := settings.width, settings.dropout, source, target)
        self._state_shape = (4, width)  # Each layer's hidden and cell state.
        self.embedding = small_embedding(len(target), width)
        self.encoder = BiLstm(width, settings.encoder_layers, settings.dropout)
        self.asker = nn.LSTM(width, width, batch_first=True)
        self.query = nn.Identity() if target.writes_tags else nn.Linear(width, width)
        self.reader = nn.LSTM(2 * width, width, batch_first=True)
        self.combine = nn.Sequential(nn.Linear(3 * width, width), nn.LayerNorm(width))

    @torch.no_grad()
    def _prepare_to_play(self) -> None:
        """At first the biases and the source drown the last tokens, and the policy would settle on
        one answer to everything. A small LayerNorm weight starts it near the uniform one."""
        (linear, norm), context = cast(Any, self.combine), slice(self.width, 2 * self.width)
        for layer in (self.asker, self.reader, linear):
            for name, weight in layer.named_parameters():
                if name.startswith("bias"):
                    weight.zero_()
        for weight in (cast(Tensor, self.reader.weight_ih_l0), linear.weight):
            weight[:, context] *= 0.1
        norm.weight.fill_(0.3)

    def _contextualize(self, embedded: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(embedded, mask)

    def _advance(self, cache: Cache, inputs: Tensor) -> tuple[Tensor, Tensor]:
        before = cache.state.transpose(0, 1).contiguous().split(1)
        first, first_state = run(self.asker, self.dropout(inputs), before[:2])
        both = torch.cat([self.dropout(first), self._read(cache, self.query(first))], dim=-1)
        second, second_state = run(self.reader, both, before[2:])
        hidden = self.combine(torch.cat([both, self.dropout(second)], dim=-1))
        return self.dropout(hidden), torch.cat([*first_state, *second_state]).transpose(0, 1)

    def join(self, caches: Sequence[Cache]) -> Cache | None:
        if self._writes_tags:  # Only then does a row need to know its time.
            return None
        lengths = torch.cat([cache.memory.lengths[cache.sources] for cache in caches])
        words = [cache.memory.words[cache.sources] for cache in caches]
        memory = Memory(concatenate(words, int(lengths.max()) + 1), lengths)
        rows = torch.arange(len(lengths), device=lengths.device)
        return Cache(memory, rows, torch.cat([cache.state for cache in caches]), 0)

    def logits(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden, *self._linear_head())

    def _linear_head(self) -> tuple[Tensor, None]:
        return self.embedding.weight, None


def run(lstm: nn.Module, x: Tensor, state: tuple[Tensor, ...] | None = None) -> tuple:
    """Without cuDNN, which has no gradient in the evaluation mode that agents score in, and whose
    TF32 rounding could make a step differ from the parallel pass. Never in bfloat16, whose
    rounding would accumulate in the cell state."""
    with torch.backends.cudnn.flags(enabled=False), without_autocast(x.device):
        return lstm(x, state)
