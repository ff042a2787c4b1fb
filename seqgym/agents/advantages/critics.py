"""The networks that predict returns."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, relu

from seqgym.agents.rollouts import Rollout
from seqgym.decoding.chunks import chunk_count, in_chunks
from seqgym.decoding.policy import Policy, Sources
from seqgym.decoding.scored import Scored
from seqgym.models.layers import length_mask
from seqgym.models.padding import cells_of, rows_of

# Pairs (a, b): is the token a places back in the output the one b places back in the reference?
_MATCHES = [(1, 1), (2, 2), (3, 3), (1, 2), (2, 1), (1, 0)]
_OFFSETS = 3  # Places in the output and the reference are told apart up to this distance.
_COPIES = 4  # About so many tensors of a chunk's size are held at once.


def value_head(width: int, inner: int | None = None) -> nn.Module:
    """From a hidden state to a predicted return, which starts at 0."""
    inner = inner or width
    return nn.Sequential(nn.Linear(width, inner), nn.Tanh(), zeroed(nn.Linear(inner, 1)))


class Reading(NamedTuple):
    """All that the Q-values are made from, with a row for each token."""

    states: Tensor  # [tokens, width]
    references: Tensor  # [tokens, places]
    gains: Tensor  # [tokens, places]


class ReferenceCritic(nn.Module):
    """Q(prefix, token) for every token, from the reference, the prefix and the actor's state.

    Q is the state's value, plus the token's preference, minus the policy's mean preference (the
    dueling form of Wang et al. 2016). Without that mean, a token that is always sampled in a state
    could make up for a wrong value, and the error would stay in the Q of every other token.

    A preference is a term for the token, plus a gain for each place where the reference holds it.
    A gain is learnt from which tokens are equal and not from what they are, so one rewarded word
    teaches it about all words. Every Q starts at 0.
    """

    def __init__(self, actor: Policy, width: int) -> None:
        super().__init__()
        self._cap = actor.max_length
        self.read = nn.Linear(len(_MATCHES) + 2 * _OFFSETS + 7, width)
        self.summarize = nn.Linear(2 * width + actor.model.width + 4, width)
        self.memory = nn.GRU(width, width, batch_first=True)
        self.from_place, self.from_state = nn.Linear(width, width), nn.Linear(width, width)
        self.gain = zeroed(nn.Linear(width, 1))
        self.value = value_head(width)
        self.tokens = zeroed(nn.Linear(width, len(actor.tokenizer)))

    def forward(self, rollout: Rollout, references: Sources, actor: Scored) -> Reading:
        """A row depends on nothing at or after its own token."""
        cells = cells_of(rollout.mask)
        source, _, time = cells.unbind(dim=1)
        lengths, comparison = references.lengths[source, None], _Comparison(rollout, references)
        size = references.tokens.shape[1] * self.read.out_features * _COPIES

        def read(some: Tensor) -> tuple[Tensor, Tensor]:
            """`[tokens, places, width]`, and which places are real."""
            own_lengths = references.lengths[some[:, 0]]
            is_real = length_mask(own_lengths, references.tokens.shape[1])[..., None]
            return relu(self.read(comparison.features(some))) * is_real, is_real

        # For long outputs it is made again, chunk by chunk, for each use.
        whole = read(cells) if chunk_count(len(cells), size) <= 1 else None

        def pool(some: Tensor) -> Tensor:
            places, _ = whole or read(some)
            return torch.stack([places.amax(dim=1), places.sum(dim=1)], dim=1)

        def gains_of(some: Tensor, states: Tensor) -> Tensor:
            places, is_real = whole or read(some)
            gains = self.gain(relu(self.from_place(places) + self.from_state(states)[:, None]))
            return (gains * is_real)[..., 0]

        so_far = rows_of(rollout.rewards.cumsum(dim=-1) - rollout.rewards, rollout.mask)[:, None]
        largest, total = in_chunks(pool, size, cells).unbind(dim=1)
        pooled = [largest, total / lengths]
        clock = [time[:, None] / lengths, lengths.log(), 1 / (self._cap - time[:, None])]
        summary = relu(
            self.summarize(torch.cat([*pooled, *clock, so_far, actor.hidden.detach()], dim=1))
        )
        steps = actor.padded(summary)
        states = summary + rows_of(self.memory(steps.flatten(0, 1))[0].view_as(steps), rollout.mask)
        return Reading(states, references.tokens[source], in_chunks(gains_of, size, cells, states))

    def values(self, reading: Reading) -> Tensor:
        """The mean Q under the policy: `[tokens]`."""
        return self.value(reading.states)[:, 0]

    def preferences(self, states: Tensor, references: Tensor, gains: Tensor) -> Tensor:
        """Q up to a constant of each state: `[tokens, vocabulary]`, from any rows of a reading."""
        return self.tokens(states).scatter_add(1, references, gains)


class _Comparison:
    """How each prefix of a rollout stands to each place of its reference."""

    def __init__(self, rollout: Rollout, references: Sources) -> None:
        reference, self._lengths = references  # [sources, places]
        steps, places, back = rollout.mask.shape[-1], reference.shape[1], max(map(max, _MATCHES))
        # Both begin with marks, so that the start of an output matches the start of the reference.
        output, marked = (pad(each, (back, 0), value=-1) for each in (rollout.tokens, reference))
        equal = output[..., None] == marked[:, None, None]
        self._matches = [
            equal[:, :, back - a :, back - b :][:, :, :steps, :places] for a, b in _MATCHES
        ]
        same = equal[:, :, back:, back:].int()
        self._written = same.cumsum(dim=2, dtype=torch.int32) - same
        """How often the prefix has the token of each place."""
        twins = reference[:, :, None] == reference[:, None]
        self._rank, self._total = twins.tril().sum(dim=-1), twins.sum(dim=-1)

    def features(self, cells: Tensor) -> Tensor:
        """`[tokens, places, features]`, for rows of a source, a sample and a time."""
        source, _, time = index = cells.unbind(dim=1)
        written, rank, total = self._written[index], self._rank[source], self._total[source]
        place = torch.arange(rank.shape[1], device=rank.device)
        lengths = self._lengths[source, None]
        offset = (place - time[:, None]).clamp(-_OFFSETS, _OFFSETS)
        features = [
            *(match[index] for match in self._matches),
            *(offset == distance for distance in range(-_OFFSETS, _OFFSETS + 1)),
            written >= rank,
            written == rank - 1,
            written >= total,
            1 / total,
            place == lengths - 1,
            (place - time[:, None]) / lengths,
        ]
        return torch.stack([feature.float() for feature in features], dim=-1)


def zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
