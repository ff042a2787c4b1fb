"""Batches of examples, and rollouts of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from seqgym.decoding.policy import Dialogues
from seqgym.decoding.sampling import Prefixes
from seqgym.decoding.scored import Scored
from seqgym.models.layers import length_mask
from seqgym.models.padding import fitted

T = TypeVar("T")
Extended = TypeVar("Extended", bound="Rollout")
TENSORS = ("tokens", "mask", "rewards", "log_probs")


@dataclass(frozen=True)
class Batch:
    """Some training examples, without their references."""

    indices: NDArray[np.int64]  # [sources], into the split
    sources: Any
    """`Sources`. In the rollout of a game they are `Dialogues`, which hold the replies too."""
    _prefetched: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def _from_host(self, name: str, fetch: Callable[[], T]) -> T:
        """A graph cannot ask the host, so its loss finds here what `Agent._host_inputs` gave."""
        return self._prefetched[name] if name in self._prefetched else fetch()


@dataclass(frozen=True)
class Rollout:
    """Whole episodes, as tensors `[sources, samples, time]` with 0 or padding after the end."""

    batch: Batch
    tokens: Tensor
    mask: Tensor
    rewards: Tensor
    log_probs: Tensor
    """Under the behaviour that wrote the tokens. Given tokens are written for certain: 0."""
    age: int = field(default=0, kw_only=True)
    """How many updates ago it was written."""
    prefixes: Prefixes | None = field(default=None, kw_only=True)
    """What each source's episodes were made to begin with, as under `mixer`."""
    figures: Mapping[str, float] = field(default_factory=dict, kw_only=True)
    """For the log: the mean of each term of the reward, and what a reward function has logged."""

    @property
    def sampled(self) -> Tensor:
        """The mask, less the tokens of `prefixes`."""
        if self.prefixes is None:
            return self.mask
        return self.mask & ~length_mask(self.prefixes.lengths[:, None], self.mask.shape[-1])

    @property
    def turns(self) -> Tensor:
        """The number of each token's turn, from 0. An output that nothing answers is one turn."""
        if isinstance(sources := self.batch.sources, Dialogues):
            return fitted(sources.turns, self.mask.shape[-1])
        return torch.zeros_like(self.tokens)

    @property
    def states(self) -> Tensor:
        """Whole numbers, which are equal for turns that began from equal observations."""
        if isinstance(sources := self.batch.sources, Dialogues):
            return fitted(sources.states, self.mask.shape[-1])
        rows = zip(sources.tokens.tolist(), sources.lengths.tolist(), strict=True)
        hashes = [hash((*ids[:length],)) % 2**62 for ids, length in rows]
        return self.tokens.new_tensor(hashes)[:, None, None] * self.mask

    def of_samples(self, places: Tensor) -> "Rollout":
        """For each source, the episodes numbered `places [sources, any]`."""
        batch = self.batch
        if isinstance(batch.sources, Dialogues):
            batch = replace(batch, sources=batch.sources.of_samples(places))
        own = {name: getattr(self, name).take_along_dim(places[..., None], 1) for name in TENSORS}
        return replace(self, batch=batch, **own)

    def extended(self, kind: type[Extended], **more: Any) -> Extended:
        """This rollout as a subclass that has `more` fields."""
        return kind(**{each.name: getattr(self, each.name) for each in fields(self)} | more)

    def padded_to(self, time: int) -> "Rollout":
        """The same episodes, in tensors with at least so many positions."""
        more = (0, max(0, time - self.mask.shape[-1]))
        tensors = (pad(getattr(self, name), more) for name in TENSORS)
        return Rollout(self.batch, *tensors, age=self.age, prefixes=self.prefixes)


class Alternatives(NamedTuple):
    """Tokens that get credit at each state. All are `[sources, samples, time, count]`."""

    tokens: Tensor
    log_probs: Tensor
    advantages: Tensor


@dataclass(frozen=True)
class CreditedRollout(Rollout):
    """A rollout with what a credit scheme and a baseline make of it."""

    credit: Tensor
    advantages: Any = None
    """The value targets less the baseline. None until a learned baseline has been applied."""
    value_targets: Any = None
    """What a learned baseline should predict: the credit, or under `gae` the lambda-return."""
    alternatives: Alternatives | None = None
    """If given, the loss credits these in place of the tokens that were written."""
    selected: Tensor | None = None
    """The tokens that `entropy_quantile` lets the policy learn from."""
    divisor: Tensor | int = 1
    """What the key `loss` divides each episode's terms by."""
    scores: tuple[Tensor, Scored] | None = field(default=None, repr=False)
    """Tokens and their scores, which save a scheme or a baseline a pass over the model."""

    def with_scores(self, scored: Scored) -> "CreditedRollout":
        return replace(self, scores=(self.tokens, scored.detached()))
