"""Parts that models are built from."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

# On short sequences torch's fused CPU attention gets slower with more threads, and plain matrix
# products beat it. On long ones it saves their memory.
_SHORT = 128
_ROTARY_BASE = 100.0  # Heads are narrow, and outputs seldom longer than some hundred tokens.


def length_mask(lengths: Tensor, time: int) -> Tensor:
    """`[..., time]`, true before each length. Masks never come from comparing token ids."""
    return torch.arange(time, device=lengths.device) < lengths.unsqueeze(-1)


def with_end_mark(source: Tensor, lengths: Tensor, eos_id: int) -> tuple[Tensor, Tensor]:
    """The source with end-of-sequence appended, so that none is empty, and its mask."""
    source = nn.functional.pad(source, (0, 1)).scatter(1, lengths[:, None], eos_id)
    return source, length_mask(lengths + 1, source.shape[1])


def small_embedding(size: int, width: int) -> nn.Embedding:
    """Its vectors have a norm near 1, so that the output layer can be tied to it."""
    embedding = nn.Embedding(size, width)
    nn.init.normal_(embedding.weight, std=width**-0.5)
    return embedding


def concatenate(parts: Sequence[Tensor], time: int, left: bool = False) -> Tensor:
    """The rows of `parts [rows, any time, width]`, padded or cut to `time` on the right or left."""
    whole = parts[0].new_zeros(sum(map(len, parts)), time, parts[0].shape[2])
    for rows, part in zip(whole.split([len(part) for part in parts]), parts, strict=True):
        kept = min(time, part.shape[1])
        columns = slice(-kept, None) if left else slice(kept)
        rows[:, columns] = part[:, columns]
    return whole


def attend(
    query: Tensor, key: Tensor, value: Tensor, heads: int, mask: Tensor | None, causal: bool = False
) -> Tensor:
    """Multi-head attention over `[rows, time, width]`; `mask` is true for the keys to be seen."""
    query, key, value = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (query, key, value))
    queries, keys = query.shape[2], key.shape[2]
    if query.device.type == "cpu" and queries > 1 and keys <= _SHORT:
        if causal:
            mask = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril()
        scores = query @ key.mT * query.shape[-1] ** -0.5
        if mask is not None:
            scores += scores.new_zeros(mask.shape).masked_fill(~mask, -torch.inf)
        mixed = scores.softmax(dim=-1) @ value
    else:
        mixed = scaled_dot_product_attention(query, key, value, mask, is_causal=causal)
    return mixed.transpose(1, 2).flatten(2)


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """Positional encodings `[positions, width]` (Vaswani et al. 2017), for any length."""
    steps = torch.arange(0, width, 2, device=positions.device)
    angles = positions.unsqueeze(1) * torch.exp(steps * (-math.log(10_000) / width))
    return torch.cat([angles.sin(), angles.cos()], dim=1)


def rotations(time: int, head_width: int, device: torch.device) -> Tensor:
    """Rotary positions (Su et al. 2021), as complex factors `[time, 3, 1, head_width / 2]`.

    They are for the queries, the keys and the values of each head, and leave the values alone.
    """
    frequencies = _ROTARY_BASE ** (-torch.arange(0, head_width, 2, device=device) / head_width)
    is_rotated = (torch.arange(3, device=device) < 2)[:, None, None]
    angles = torch.arange(time, device=device)[:, None, None, None] * frequencies * is_rotated
    return torch.complex(angles.cos(), angles.sin())


def rotated(projected: Tensor, rotation: Tensor | None) -> Tensor:
    """Queries, keys and values `[tokens, 3 * width]`, each token rotated by its `rotations`."""
    if rotation is None:
        return projected
    exact = projected if projected.dtype == torch.float64 else projected.float()
    pairs = torch.view_as_complex(exact.unflatten(1, (3, -1, rotation.shape[-1], 2)))
    return torch.view_as_real(pairs * rotation).flatten(1).to(projected.dtype)


class Dropout(nn.Module):
    """Dropout that splits 64 random bits into four draws, since the CPU's generator is slow."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self._dropped = round(rate * 2**16)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self._dropped):
            return x
        if x.device.type != "cpu":
            return nn.functional.dropout(x, self._dropped / 2**16)
        bits = x.new_empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape)
        kept = draws.ge_(self._dropped - 2**15).to(x.dtype)
        return x * kept.mul_(2**16 / (2**16 - self._dropped))
