"""Exact values of an automaton's rewards, by recursion over position, last token and state.

A policy is given as `probs [sources, time, last token, token]`. At time 0 there is no last token,
and all its rows are the same.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Tables(NamedTuple):
    """What each token does in each state. Both are `[sources, time, state, token]`."""

    next_states: NDArray[np.int64]
    rewards: NDArray[np.float64]

    @property
    def is_idle(self) -> NDArray[np.bool_]:
        """`[sources, time, state]`: whether it makes no difference which token is chosen."""
        return np.all([(each == each[..., :1]).all(axis=-1) for each in self], axis=0)


def action_values(tables: Tables, probs: NDArray, gamma: float = 1.0) -> NDArray[np.float64]:
    """Q_t(s, a) = r_t(s, a) + gamma * sum over b of p_(t+1)(b | a) Q_(t+1)(next state, b)."""
    values = np.array(tables.rewards)
    sources, times, _, tokens = values.shape
    rows, actions = np.arange(sources)[:, None, None], np.arange(tokens)
    for time in reversed(range(times - 1)):
        later = values[:, time + 1] @ probs[:, time + 1].swapaxes(1, 2)  # [sources, state, last]
        values[:, time] += gamma * later[rows, tables.next_states[:, time], actions]
    return values


def slopes(tables: Tables, probs: NDArray, values: NDArray) -> NDArray[np.float64]:
    """The derivative of each source's expected return by each of `probs`.

    By the policy gradient theorem it is the sum over states s of P(last token, s) Q(s, token).
    """
    sources, times, states, tokens = values.shape
    visits: NDArray = np.zeros((sources, tokens, states))
    found = np.empty(probs.shape)
    visits[:, 0, 0] = 1
    places = (np.arange(sources)[:, None, None] * tokens + np.arange(tokens)) * states
    for time in range(times):
        found[:, time] = visits @ values[:, time]
        flows = visits.swapaxes(1, 2) @ probs[:, time]  # [sources, state, token]
        arrivals = (places + tables.next_states[:, time]).ravel()
        visits = np.bincount(arrivals, flows.ravel(), visits.size).reshape(visits.shape)
    return found


def best_values(tables: Tables) -> NDArray[np.float64]:
    """Q of the best policy."""
    values, rows = np.array(tables.rewards), np.arange(len(tables.rewards))[:, None, None]
    for time in reversed(range(values.shape[1] - 1)):
        values[:, time] += values[:, time + 1].max(axis=-1)[rows, tables.next_states[:, time]]
    return values


def best_outputs(tables: Tables, random: np.random.RandomState) -> NDArray[np.int64]:
    """`[sources, time]`. Among equally good tokens it chooses at random."""
    values = best_values(tables)
    sources, times, _, tokens = values.shape
    rows, state = np.arange(sources), np.zeros(sources, np.int64)
    outputs = np.empty((sources, times), np.int64)
    for time in range(times):
        own = values[rows, time, state]
        is_best = own >= own.max(axis=1, keepdims=True) - 1e-12
        outputs[:, time] = (is_best + random.random_sample((sources, tokens))).argmax(axis=1)
        state = tables.next_states[rows, time, state, outputs[:, time]]
    return outputs
