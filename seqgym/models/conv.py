"""A convolutional encoder-decoder, with LayerNorm before each block."""

from dataclasses import dataclass
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from seqgym.core.settings import Bounds, Depth, Width
from seqgym.data.tokenizers import Tokenizer
from seqgym.models.base import DropoutRate
from seqgym.models.layers import sinusoids, small_embedding
from seqgym.models.stateful import Cache, StatefulModel


class Conv(StatefulModel):
    """Gated convolutions, causal in the decoder, where every layer attends to the source."""

    @dataclass(frozen=True)
    class Settings:
        width: Width = 128
        """The embedding and hidden dimension."""
        kernel: Annotated[int, Bounds(2, 99)] = 3
        """How many tokens one layer sees."""
        encoder_layers: Depth = 3
        """The encoder's layers."""
        decoder_layers: Depth = 2
        """The decoder's layers."""
        dropout: DropoutRate = 0.2
        """The dropout rate."""

    def __init__(self, settings: Settings, source: Tokenizer, target: Tokenizer) -> None:
        super().__init__(width := settings.width, settings.dropout, source, target)
        self._context = settings.kernel - 1
        # The state is each layer's last inputs.
        self._state_shape = (settings.decoder_layers * self._context, width)
        self.embedding = small_embedding(len(target), width)
        self.encoder: Any = _blocks(settings.encoder_layers, settings)
        self.decoder: Any = _blocks(settings.decoder_layers, settings)
        self.queries = nn.ModuleList(
            nn.Identity() if target.writes_tags else _projection(width) for _ in self.decoder
        )
        self.answers = nn.ModuleList(nn.Linear(width, width) for _ in self.decoder)
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.output = nn.Linear(width, len(target))

    def _contextualize(self, embedded: Tensor, mask: Tensor) -> Tensor:
        x, left = embedded + self._positions(0, embedded), self._context // 2
        for block in self.encoder:
            inputs = block.norm(x) * mask[..., None]
            x = x + self.dropout(
                block(nn.functional.pad(inputs, (0, 0, left, self._context - left)))
            )
        return self.encoder_norm(x)

    def _advance(self, cache: Cache, inputs: Tensor) -> tuple[Tensor, Tensor]:
        x, states = self.dropout(inputs + self._positions(cache.time, inputs)), []
        pasts = cache.state.split(self._context, dim=1)
        for block, query, answer, past in zip(
            self.decoder, self.queries, self.answers, pasts, strict=True
        ):
            window = torch.cat([past, block.norm(x)], dim=1)
            states.append(window[:, -self._context :])
            x = x + self.dropout(block(window))
            x = x + self.dropout(answer(self._read(cache, query(x))))
        return self.decoder_norm(x), torch.cat(states, dim=1)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(hidden)

    def _linear_head(self) -> tuple[Tensor, Tensor]:
        return self.output.weight, self.output.bias

    def _positions(self, first: int | Tensor, like: Tensor) -> Tensor:
        positions = first + torch.arange(like.shape[1], device=like.device)
        return sinusoids(positions, self.width + self.width % 2)[:, : self.width]


class Block(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self._kernel = kernel
        self.norm = nn.LayerNorm(width)
        """For the caller to apply, before it pads the inputs or keeps them."""
        self.weights = nn.Linear(kernel * width, 2 * width)

    def forward(self, padded: Tensor) -> Tensor:
        """`[rows, time + kernel - 1, width]` to `[rows, time, width]`."""
        time = padded.shape[1] - self._kernel + 1
        windows = torch.cat([padded[:, k : k + time] for k in range(self._kernel)], dim=-1)
        return nn.functional.glu(self.weights(windows))


def _blocks(count: int, settings: Conv.Settings) -> nn.ModuleList:
    return nn.ModuleList(Block(settings.width, settings.kernel) for _ in range(count))


def _projection(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
