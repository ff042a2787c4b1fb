"""Writing each output in a row of the model's batch, on shapes that shrink or that stay fixed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from seqgym.core.nested import cloned, flatten, map_arrays, overwrite
from seqgym.decoding.policy import Outputs, Policy, Sources
from seqgym.decoding.scored import of_tokens
from seqgym.graphs.cache import Graphs
from seqgym.models.padding import keeping_padding, padded_to, rounded_up
from seqgym.models.precision import bf16_enabled

_FAR = 2**31  # Longer than any output.

Chooser = Callable[[Tensor, Tensor, int], Tensor]
"""A token for each row, from log-probabilities `[rows, vocabulary]`, the rows' numbers among all
sources' samples, and how many tokens they have so far."""


class Prefixes(NamedTuple):
    """How each source's outputs must begin. A prefix is not yet a whole episode."""

    tokens: Tensor  # [sources, time]
    lengths: Tensor  # [sources]


class _Live(NamedTuple):
    """The rows in the model's batch."""

    numbers: Tensor
    limits: Tensor
    given_lengths: Tensor | None
    goes_on: Tensor
    last: Any
    """The token that each has just written."""


class _State(NamedTuple):
    time: Tensor  # [1]: how many tokens have been written
    outputs: Outputs  # [all rows, max_length], at first with the tokens of any prefixes
    live: _Live
    cache: Any


class Steps(NamedTuple):
    """How `samples` outputs of each source are generated, whether the rows shrink or stay."""

    policy: Policy
    samples: int
    choose: Chooser

    def start(self, sources: Sources, prefixes: Prefixes | None, is_real: Tensor) -> _State:
        policy, model = self.policy, self.policy.model
        hidden, cache = model.start(model.encode(*sources))
        numbers = torch.arange(len(hidden) * self.samples, device=hidden.device)
        owners, lengths = numbers // self.samples, torch.zeros_like(numbers)
        if self.samples > 1:
            hidden, cache = hidden[owners], model.select(cache, owners)
        tokens, given_lengths = numbers.new_zeros(len(numbers), policy.max_length), None
        if prefixes is not None:
            tokens = padded_to(prefixes.tokens[owners], 1, policy.max_length)
            given_lengths = prefixes.lengths[owners]
        live = _Live(numbers, policy.limits(sources)[owners], given_lengths, is_real[owners], None)
        outputs = Outputs(tokens, lengths, torch.zeros(tokens.shape, device=tokens.device))
        return self._write(_State(numbers.new_zeros(1), outputs, live, cache), hidden, 0)

    def next(self, state: _State, count: int = 0) -> _State:
        """`count` is `state.time` on the host, for a chooser that needs it."""
        hidden, cache = self.policy.model.step(state.cache, state.live.last)
        return self._write(state._replace(cache=cache), hidden, count)

    def _write(self, state: _State, hidden: Tensor, count: int) -> _State:
        time, outputs, live, _ = state
        distributions = self.policy.distributions(hidden)
        chosen = self.choose(distributions, live.numbers, count)
        log_probs = of_tokens(distributions, chosen)
        if live.given_lengths is not None:
            is_free = live.given_lengths <= time
            chosen = chosen.where(is_free, outputs.tokens[live.numbers, time])
            log_probs = log_probs.where(is_free, 0)
        outputs.tokens[live.numbers, time] = chosen
        outputs.log_probs[live.numbers, time] = log_probs
        outputs.lengths.index_add_(0, live.numbers, live.goes_on.long())
        has_ended = self.policy.stopping.has_ended(chosen, time.add_(1), live.limits)
        return state._replace(live=live._replace(goes_on=live.goes_on & ~has_ended, last=chosen))


class Rows:
    """Finished rows leave the batch in `has_finished`.

    Until then `choose` is still asked for their tokens, which are dropped.
    """

    def __init__(self, steps: Steps, sources: Sources, prefixes: Prefixes | None) -> None:
        self._policy, self._steps, self._count = steps.policy, steps, 1
        self._state = steps.start(sources, prefixes, sources.lengths >= 0)

    def step(self) -> None:
        self._state = self._steps.next(self._state, self._count)
        self._count += 1

    def has_finished(self) -> bool:
        time, outputs, live, cache = self._state
        kept = live.goes_on.nonzero()[:, 0]
        if 0 < len(kept) < len(live.numbers):
            live = map_arrays(live, lambda tensor: tensor[kept])
            self._state = _State(time, outputs, live, self._policy.model.select(cache, kept))
        return not len(kept)

    def outputs(self) -> Outputs:
        return self._state.outputs.trimmed(self._policy.tokenizer.pad_id)


class FixedRows:
    """The state keeps its shapes and its addresses, so one graph starts it and one makes any step.

    The sources are padded to a round number and length, and finished rows stay in the batch.
    """

    def __init__(
        self, steps: Steps, sources: Sources, prefixes: Prefixes | None, name: str
    ) -> None:
        policy, samples, choose = steps
        graphs, count = policy.graphs, len(sources.lengths)
        if prefixes is not None:
            prefixes = prefixes._replace(tokens=padded_to(prefixes.tokens, 1, policy.max_length))
        given = map_arrays(
            (policy.lengthened(sources), prefixes, sources.lengths >= 0),
            lambda tensor: padded_to(tensor, 0, rounded_up(count, 1)),
        )

        def start(*given: Any) -> _State:
            new = steps.start(*given)
            return new._replace(cache=policy.model._preallocated(new.cache, policy.max_length - 1))

        def in_place(function: Callable[..., _State]) -> Callable[..., None]:
            def write(*given: Any) -> None:
                overwrite(state, function(*given))

            return graphs.bind(name, write, key, writes=flatten(state)[0])

        key = policy.graph_key(), samples, choose, bf16_enabled(), flatten(given)[1]
        if state := graphs.kept(key):
            in_place(start)(*given)
        else:
            with keeping_padding():
                state = cloned(start(*given))
            graphs = graphs if graphs.keep(name, key, state) else Graphs()
        self.step = in_place(lambda: steps.next(state))
        self._state, self._rows, self._pad_id = state, count * samples, policy.tokenizer.pad_id

    def has_finished(self) -> bool:
        """The one number that is read is also the longest output's length."""
        _, outputs, live, _ = self._state
        self._longest = int(outputs.lengths.masked_fill(live.goes_on, _FAR).max())
        return self._longest < _FAR

    def outputs(self) -> Outputs:
        tokens, lengths, log_probs = (each[: self._rows] for each in self._state.outputs)
        return Outputs(tokens, lengths.clone(), log_probs).trimmed(self._pad_id, self._longest)
