"""The one distribution over tokens that sampling, search and scoring share."""

import copy
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.devices import always_syncs, to_device
from seqgym.core.errors import NoTurnsError
from seqgym.core.settings import Few
from seqgym.data.ragged import Ragged
from seqgym.data.stopping import StoppingRule
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.scored import Reads, Scored
from seqgym.decoding.shortcuts.scoring import by_prefix, fused
from seqgym.graphs.cache import Graphs, addresses
from seqgym.models.base import Model
from seqgym.models.layers import length_mask
from seqgym.models.padding import fitted, keeps_padding, lengthened, rows_of

# Added to the logits of banned tokens. Their probability is exactly 0, and unlike with -inf,
# products such as p * log p stay finite.
_BAN = -1e9


Bonus = Callable[[int], Tensor]
"""From a position to what a search adds to each token's score there: `[sources, vocabulary]`."""


class Sources(NamedTuple):
    tokens: Tensor  # [sources, source time]
    lengths: Tensor  # [sources]


class Dialogues(NamedTuple):
    """The sources of episodes with turns, with all else that the model has read in them."""

    tokens: Tensor  # [sources, source time]
    lengths: Tensor  # [sources]
    read: Tensor  # [sources, samples, any]: the agent's ids with the replies' between them
    places: Tensor  # [sources, samples, time]: where each of the agent's is in `read`
    turns: Tensor  # [sources, samples, time]
    states: Tensor  # [sources, samples, time]
    luck: Tensor  # [sources, samples]: with the seed, it lets the game be played again

    def of_samples(self, places: Tensor) -> "Dialogues":
        """For each source, the episodes numbered `places [sources, any]`."""
        rows = torch.arange(len(places), device=places.device)[:, None]
        return Dialogues(self.tokens, self.lengths, *(each[rows, places] for each in self[2:]))


class Outputs(NamedTuple):
    """Whole episodes. Each ends with end-of-sequence or at its source's limit."""

    tokens: Tensor  # [sources, samples, time]
    lengths: Tensor  # [sources, samples]
    log_probs: Tensor  # [sources, samples, time], 0 after the end

    @property
    def mask(self) -> Tensor:
        return length_mask(self.lengths, self.tokens.shape[-1])

    def trimmed(self, pad_id: int, longest: int | None = None) -> "Outputs":
        """Without whatever was written after each output's end."""
        mask = length_mask(self.lengths, longest or int(self.lengths.max()))
        tokens, log_probs = (each[..., : mask.shape[-1]] for each in (self.tokens, self.log_probs))
        return Outputs(tokens.where(mask, pad_id), self.lengths, log_probs.where(mask, 0))


@dataclass(frozen=True)
class GlobalScores:
    """How a model that was trained on unnormalized scores is searched."""

    beam: Few = 1
    """It may be of no use with a narrower beam than it was trained for."""
    offset: float = 0.0
    """Taken off every logit. Normalized logits can lie at any height, which would favour length."""
    is_last_step: bool = False
    """Whether a prefix's score is the logit of its last token alone, and not the sum."""


@dataclass(frozen=True)
class Policy:
    """A model's softmax at a temperature, with the padding and start ids banned."""

    model: Model
    tokenizer: Tokenizer
    max_length: int
    temperature: float = 1.0
    global_scores: GlobalScores | None = None
    """With these, search ranks outputs by the sum of their logits and not by probability."""
    is_detached: bool = False
    """Whether its logits pass no gradient to the model."""
    shares_prefixes: bool = True
    """Whether a prefix that several samples have is computed once, where the device gains by it."""
    has_turns: bool = False
    """Whether a game answers it. It then writes only in play, and scores only `Dialogues`."""
    graphs: Graphs = field(default_factory=Graphs, compare=False, repr=False)
    _tables: dict[torch.device, tuple[Tensor, Tensor]] = field(
        default_factory=dict, compare=False, repr=False
    )
    """`allowed` and `bans`. Its copies share them, since a graph cannot send them to a device."""

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @cached_property
    def allowed(self) -> Tensor:
        """`[vocabulary]`, true for the tokens that may be written."""
        if (device := self.device) not in self._tables:
            allowed = to_device(self.tokenizer.allowed, device)
            self._tables[device] = allowed, ~allowed * _BAN
        return self._tables[device][0]

    @cached_property
    def bans(self) -> Tensor:
        """What is added to the logits."""
        return self._tables[self.allowed.device][1]

    @property
    def beam(self) -> int:
        """What it is decoded with by default."""
        return self.global_scores.beam if self.global_scores else 1

    @property
    def sums_scores(self) -> bool:
        """Whether a search adds each token's score to that of its prefix."""
        return not (self.global_scores and self.global_scores.is_last_step)

    @cached_property
    def stopping(self) -> StoppingRule:
        return StoppingRule.of(self.tokenizer, self.max_length)

    def limits(self, sources: Sources) -> Tensor:
        """`[sources]`: the most tokens in an output. One of tags has exactly so many."""
        return self.stopping.limits(sources.lengths)

    def logits(self, hidden: Tensor) -> Tensor:
        """The model's, in float32, after offset, temperature and bans: `[..., vocabulary]`."""
        with torch.no_grad() if self.is_detached else nullcontext():
            logits = self.model.logits(hidden).float()
        if self.global_scores:
            logits = logits - self.global_scores.offset
        return (logits if self.temperature == 1 else logits / self.temperature).add_(self.bans)

    def distributions(self, hidden: Tensor) -> Tensor:
        """Log-probabilities `[..., vocabulary]`."""
        return self.logits(hidden).log_softmax(dim=-1)

    def step_scores(self, hidden: Tensor) -> Tensor:
        """What each token adds to an output's score in a search; -inf if it is banned."""
        scores = self.logits(hidden) if self.global_scores else self.distributions(hidden)
        return scores.masked_fill(~self.allowed, -torch.inf)

    def frozen(self) -> "Policy":
        """A copy that takes no gradient and stays as the model is now.

        Weights that are never trained, as under LoRA, are shared.
        """
        fixed = {id(each): each for each in self.model.parameters() if not each.requires_grad}
        return replace(self, model=copy.deepcopy(self.model, fixed).requires_grad_(False))

    @property
    def takes_shortcuts(self) -> bool:
        """Finding the distinct prefixes reads every token, and a GPU gains little by fewer rows."""
        return self.shares_prefixes and self.allowed.is_cpu and always_syncs(self.allowed.device)

    @property
    def has_fixed_shapes(self) -> bool:
        """Whether it decodes and scores on padded shapes, in functions that can be graphs."""
        return not always_syncs(self.device) and self.model._has_fixed_shapes

    def graph_key(self) -> tuple:
        """All that a graph of it holds fixed. It keeps no frozen copy of a model alive."""
        tensors = [*self.model.parameters(), *self.model.buffers(), self.bans]
        settings = self.max_length, self.temperature, self.global_scores
        return type(self), weakref.ref(self.model), settings, addresses(tensors)

    def lengthened(self, sources: Sources) -> Sources:
        """Padded to a round length, as far as the model has positions."""
        most = self.model._most_positions
        limit = None if most is None else most - self.max_length
        return sources._replace(tokens=lengthened(sources.tokens, 1, limit))

    def require_no_turns(self) -> None:
        if self.has_turns:
            raise NoTurnsError("it writes or scores whole outputs, with no replies in them")

    def use_dropout(self, dropout: bool) -> None:
        if self.model.training != dropout:
            self.model.train(dropout)

    def score(
        self,
        sources: Sources | Dialogues,
        tokens: Tensor,
        mask: Tensor,
        dropout: bool = False,
        reads: Reads = "states",
        wanted: Tensor | None = None,
    ) -> Scored:
        """Score `tokens [sources, samples, time]` in parallel.

        Without dropout the log-probabilities are those that sampling saw. With `wanted`, a part of
        `mask`, the other tokens are only read.
        """
        self.use_dropout(dropout)
        wanted = mask if wanted is None else wanted
        if isinstance(sources, Dialogues):
            hidden = self._among_replies(sources, tokens, mask, wanted)
            scored = Scored(rows_of(tokens, wanted), hidden, wanted, self)
            return fused(scored, reads) if self.takes_shortcuts else scored
        self.require_no_turns()
        if not (torch.is_grad_enabled() or dropout or keeps_padding()) and self.has_fixed_shapes:
            return self._replayed(sources, tokens, mask, wanted)
        encoded = self.model.encode(*sources)
        if self.takes_shortcuts and tokens.shape[1] > 1 and not dropout:
            return by_prefix(self, encoded, tokens, mask, wanted, reads)
        hidden = self.model.states(encoded, tokens, mask)
        if wanted is not mask:
            hidden = rows_of(hidden, rows_of(wanted, mask))
        scored = Scored(rows_of(tokens, wanted), hidden, wanted, self)
        return fused(scored, reads) if self.takes_shortcuts else scored

    def _among_replies(
        self, dialogues: Dialogues, tokens: Tensor, mask: Tensor, wanted: Tensor
    ) -> Tensor:
        """The states before the agent's tokens, from one pass over all that was read."""
        read, places = dialogues.read, fitted(dialogues.places, mask.shape[-1])
        if places.shape != mask.shape or not (
            keeps_padding() or (read.gather(-1, places) == tokens)[mask].all()
        ):
            raise NoTurnsError("it changes the episodes, so the replies in them would be stale")
        lengths = ((places + 1) * mask).amax(dim=-1)
        encoded = self.model.encode(dialogues.tokens, dialogues.lengths)
        hidden = self.model.states(encoded, read, length_mask(lengths, read.shape[-1]))
        rows = torch.full_like(lengths, read.shape[-1]) if keeps_padding() else lengths
        starts = rows.flatten().cumsum(dim=0).view_as(rows) - rows
        return hidden.index_select(0, rows_of(starts[..., None] + places, wanted))

    def _replayed(self, sources: Sources, tokens: Tensor, mask: Tensor, wanted: Tensor) -> Scored:
        """The model's pass as a graph, from whose states those of the real tokens are taken."""

        def states(sources: Sources, tokens: Tensor, mask: Tensor) -> Tensor:
            return self.score(sources, tokens, mask).hidden.unflatten(0, mask.shape)

        padded = (lengthened(each, 2, self.max_length) for each in (tokens, mask))
        replay = self.graphs.bind("scoring", states, self.graph_key())
        hidden, cells = replay(self.lengthened(sources), *padded), wanted.nonzero(as_tuple=True)
        return Scored(tokens[cells], hidden[cells], wanted, self)


def gather_sources(sources: Ragged, indices: NDArray, device: torch.device) -> Sources:
    """Some of `sources` as a padded batch on `device`."""
    arrays = sources.padded(indices, Tokenizer.pad_id)
    return Sources(*(to_device(array, device, torch.int64) for array in arrays))
