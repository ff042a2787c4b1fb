"""The one distribution over tokens that sampling, search and scoring share."""

import copy
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, cast

import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.devices import to_device
from seqgym.core.settings import Count
from seqgym.data.ragged import Ragged
from seqgym.data.stopping import StoppingRule
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.chunks import chunk_count, in_chunks
from seqgym.decoding.likelihood import linear_log_likelihood, log_likelihood, shared_log_likelihood
from seqgym.decoding.sync import always_syncs, shares_prefixes
from seqgym.graphs.cache import Graphs, addresses
from seqgym.models.base import Model
from seqgym.models.layers import length_mask
from seqgym.models.padding import keeps_padding, lengthened, rows_of
from seqgym.models.prefix_tree import PrefixTree

# Added to the logits of banned tokens. Their probability is exactly 0, and unlike with -inf,
# products such as p * log p stay finite.
_BAN = -1e9


Bonus = Callable[[int], Tensor]
"""From a position to what a search adds to each token's score there: `[sources, vocabulary]`."""


class Sources(NamedTuple):
    tokens: Tensor  # [sources, source time]
    lengths: Tensor  # [sources]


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


class Nodes(NamedTuple):
    """The distinct states among those of some tokens."""

    hidden: Tensor  # [nodes, width]
    of_token: Tensor  # [tokens]


@dataclass(frozen=True)
class Scored:
    """What the policy makes of given sequences.

    Its tensors have the `rows_of` the mask: the real tokens only, unless padding is kept.
    """

    tokens: Tensor  # [tokens]
    hidden: Tensor  # [tokens, width]
    mask: Tensor  # [sources, samples, time]
    policy: "Policy"
    nodes: Nodes | None = None
    """If given, whatever depends on the state alone is computed once for each."""
    keeps_logits: bool = True
    """If not, `log_probs` is faster, and whatever else needs the logits makes them again."""

    @cached_property
    def _by_node(self) -> "Scored | None":
        """The nodes, as if each were one token."""
        if (
            self.nodes is None
            or chunk_count(len(self.nodes.hidden), len(self.policy.tokenizer)) > 1
        ):
            return None
        return Scored(self.tokens[:0], self.nodes.hidden, self.mask, self.policy)

    def _for_tokens(self, by_node: Tensor) -> Tensor:
        return by_node.index_select(0, cast(Nodes, self.nodes).of_token)

    @cached_property
    def logits(self) -> Tensor:
        """The policy's: `[tokens, vocabulary]`. Not computed if only `hidden` is read."""
        if self._by_node:
            return self._for_tokens(self._by_node.logits)
        return self.policy.logits(self.hidden)

    @cached_property
    def distributions(self) -> Tensor:
        """Log-probabilities `[tokens, vocabulary]`."""
        return self.logits.log_softmax(dim=-1)

    def reduced(self, function: Callable[..., Tensor], *others: Tensor) -> Tensor:
        """`function(logits, *others)`, without ever holding the logits of too many tokens.

        `others` and the result have a row for each token, which depends on no other row.
        """
        vocabulary = len(self.policy.tokenizer)
        if chunk_count(len(self.hidden), vocabulary) <= 1:
            return function(self.logits, *others)

        def from_hidden(hidden: Tensor, *rest: Tensor) -> Tensor:
            return function(policy.logits(hidden), *rest)

        policy = self.policy  # The graph keeps the function, and must not keep this object.
        return in_chunks(from_hidden, vocabulary, self.hidden, *others)

    def detached(self) -> "Scored":
        """The same, but no gradient passes from it into the model."""
        policy = replace(self.policy, is_detached=True)
        nodes = self.nodes and self.nodes._replace(hidden=self.nodes.hidden.detach())
        return Scored(self.tokens, self.hidden.detach(), self.mask, policy, nodes)

    def padded(self, values: Tensor) -> Tensor:
        """`[tokens, ...]` to `[sources, samples, time, ...]`, with 0 after the end."""
        mask = self.mask[(..., *[None] * (values.dim() - 1))]
        if keeps_padding():
            return values.unflatten(0, self.mask.shape).where(mask, 0)
        return values.new_zeros(*self.mask.shape, *values.shape[1:]).masked_scatter(mask, values)

    @cached_property
    def log_probs(self) -> Tensor:
        """Of the given tokens: `[sources, samples, time]`."""
        if not (self.nodes and self._by_node):
            return self.padded(self.likelihood(self.tokens))
        rows = self.nodes.of_token
        if self._head:
            hidden = self.nodes.hidden / self.policy.temperature
            return self.padded(linear_log_likelihood(hidden, rows, self.tokens, *self._head))
        return self.padded(shared_log_likelihood(self._by_node.logits, rows, self.tokens))

    def likelihood(self, labels: Tensor, spread: Tensor | None = None) -> Tensor:
        """The `log_likelihood` of `labels [tokens]`, one at each state."""
        if not (head := self._head):
            return self.reduced(partial(log_likelihood, spread=spread), labels)

        def of(hidden: Tensor, labels: Tensor) -> Tensor:
            rows = torch.arange(len(hidden), device=hidden.device)
            return linear_log_likelihood(hidden, rows, labels, *head, spread)

        return in_chunks(of, len(head[0]), self.hidden / self.policy.temperature, labels)

    @cached_property
    def _head(self) -> tuple[Tensor, Tensor] | None:
        return None if self.keeps_logits else self.policy._linear_head()

    @cached_property
    def raw_scores(self) -> Tensor:
        """The logits of the given tokens, not normalized: `[sources, samples, time]`."""
        return self.padded(self.reduced(of_tokens, self.tokens))

    def _log_probs_of(self, ids: Tensor) -> Tensor:
        """Of several tokens at each state: `[sources, samples, time, count]`, like `ids`."""
        ids = rows_of(ids, self.mask)
        if self.nodes and self._by_node:
            return self.padded(self._by_node.distributions[self.nodes.of_token[:, None], ids])
        return self.padded(
            self.reduced(lambda logits, own: logits.log_softmax(dim=-1).gather(1, own), ids)
        )

    def _of_states(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """`reduced`, for a function of the logits alone."""
        if self._by_node:
            return self._for_tokens(self._by_node.reduced(function))
        return self.reduced(function)

    def entropy(self) -> Tensor:
        """`[tokens]`, in nats."""

        def of(logits: Tensor) -> Tensor:
            log_probs = logits.log_softmax(dim=-1)
            return -(log_probs.exp() * log_probs).sum(dim=-1)

        return self._of_states(of)

    def divergence_from(self, other: "Scored") -> Tensor:
        """KL(this || other) at each token, in nats. Both are of the same sequences."""
        if self._by_node and other._by_node:
            return self._for_tokens(self._by_node.divergence_from(other._by_node))
        reference = other.policy

        def of(logits: Tensor, hidden: Tensor) -> Tensor:
            log_probs = logits.log_softmax(dim=-1)
            return (log_probs.exp() * (log_probs - reference.distributions(hidden))).sum(dim=-1)

        return self.reduced(of, other.hidden)


@dataclass(frozen=True)
class GlobalScores:
    """How a model that was trained on unnormalized scores is searched."""

    beam: Count = 1
    """It may be of no use with a narrower beam than it was trained for."""
    offset: float = 0.0
    """Taken off every logit. Normalized logits can lie at any height, which would favour length."""
    is_last_step: bool | None = None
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
    graphs: Graphs = field(default_factory=Graphs, compare=False, repr=False)
    _tables: dict[torch.device, tuple[Tensor, Tensor]] = field(
        default_factory=dict, compare=False, repr=False
    )
    """`allowed` and `_bans`. Its copies share them, since a graph cannot send them to a device."""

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
    def _bans(self) -> Tensor:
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
        return (logits if self.temperature == 1 else logits / self.temperature).add_(self._bans)

    def _linear_head(self) -> tuple[Tensor, Tensor] | None:
        """A weight and a bias that give its distributions from `hidden / temperature`."""
        is_fit = self.takes_tree(self.device) and not torch.is_autocast_enabled("cpu")
        head = self.model._linear_head() if is_fit and not self.is_detached else None
        if head is None or head[0].dtype != torch.float32:
            return None
        weight, bias = head
        return weight, self._bans if bias is None else self._bans + bias / self.temperature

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

    def takes_tree(self, device: torch.device) -> bool:
        return self.shares_prefixes and shares_prefixes(device)

    @property
    def has_fixed_shapes(self) -> bool:
        """Whether it decodes and scores on padded shapes, in functions that can be graphs."""
        return not always_syncs(self.device) and self.model._has_fixed_shapes

    def graph_key(self) -> tuple:
        """All that a graph of it holds fixed. It keeps no frozen copy of a model alive."""
        tensors = [*self.model.parameters(), *self.model.buffers(), self._bans]
        settings = self.max_length, self.temperature, self.global_scores
        return type(self), weakref.ref(self.model), settings, addresses(tensors)

    def lengthened(self, sources: Sources) -> Sources:
        """Padded to a round length, as far as the model has positions."""
        most = self.model._most_positions
        limit = None if most is None else most - self.max_length
        return sources._replace(tokens=lengthened(sources.tokens, 1, limit))

    def use_dropout(self, dropout: bool) -> None:
        if self.model.training != dropout:
            self.model.train(dropout)

    def score(
        self,
        sources: Sources,
        tokens: Tensor,
        mask: Tensor,
        dropout: bool = False,
        by_node: bool = False,
        wanted: Tensor | None = None,
    ) -> Scored:
        """Score `tokens [sources, samples, time]` in parallel.

        Without dropout the log-probabilities are those that sampling saw. With `by_node` the output
        layer is shared too, so the gradient of `log_probs` goes round `hidden` and `logits`.
        With `wanted`, a part of `mask`, the other tokens are only read.
        """
        self.use_dropout(dropout)
        if not (torch.is_grad_enabled() or dropout or keeps_padding()) and self.has_fixed_shapes:
            return self._replayed(sources, tokens, mask, mask if wanted is None else wanted)
        encoded, has_samples = self.model.encode(*sources), tokens.shape[1] > 1
        if dropout or not (has_samples and self.takes_tree(tokens.device)):
            hidden = self.model.states(encoded, tokens, mask)
            if wanted is not None:
                hidden, mask = rows_of(hidden, rows_of(wanted, mask)), wanted
            return Scored(rows_of(tokens, mask), hidden, mask, self)
        tree = PrefixTree.of(tokens, mask)
        states = self.model.tree_states(encoded, tokens, mask, tree)
        mask = mask if wanted is None else wanted
        nodes = Nodes(states, tree.nodes[mask])
        hidden = states.index_select(0, nodes.of_token)
        return Scored(tokens[mask], hidden, mask, self, nodes if by_node else None)

    def _replayed(self, sources: Sources, tokens: Tensor, mask: Tensor, wanted: Tensor) -> Scored:
        """The model's pass as a graph, from whose states those of the real tokens are taken."""

        def states(sources: Sources, tokens: Tensor, mask: Tensor) -> Tensor:
            return self.score(sources, tokens, mask).hidden.unflatten(0, mask.shape)

        padded = (lengthened(each, 2, self.max_length) for each in (tokens, mask))
        replay = self.graphs.bind("scoring", states, self.graph_key())
        hidden, cells = replay(self.lengthened(sources), *padded), wanted.nonzero(as_tuple=True)
        return Scored(tokens[cells], hidden[cells], wanted, self)


def of_tokens(scores: Tensor, tokens: Tensor) -> Tensor:
    """From `[rows, vocabulary]`, each row's score for its token."""
    return scores.gather(1, tokens[:, None])[:, 0]


def gather_sources(sources: Ragged, indices: NDArray, device: torch.device) -> Sources:
    """Some of `sources` as a padded batch on `device`."""
    arrays = sources.padded(indices, Tokenizer.pad_id)
    return Sources(*(to_device(array, device, torch.int64) for array in arrays))
