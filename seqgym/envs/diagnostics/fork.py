"""`Fork`: it punishes judging another token by the rest of the output that was sampled."""

import numpy as np
from numpy.typing import NDArray

from seqgym.data.tokenizers import Tokenizer
from seqgym.envs.diagnostics.base import Diagnostic

_FOLLOW = 0  # The symbol after each choice.
_SYMBOLS, _WORSE = 8, 0.5
_LEANS, _SURE = (0.4, 1.4), 6.0  # In nats.


class Fork(Diagnostic):
    """Each choice of a or b must be followed through, by c or d. The worse choice pays half.

    The better choice is its symbol's parity. The state is 1 after the worse choice, 2 after the
    better, and 3 and 4 for the same if that was b. All positions share a few symbols, so that
    every unbiased scheme has enough episodes to learn them.
    """

    tokens, states = 4, 5

    def source(self, random: np.random.RandomState) -> NDArray:
        symbols = 1 + random.randint(_SYMBOLS, size=self.length)
        symbols[1::2] = _FOLLOW
        return symbols

    def step(self, symbol: NDArray, time: NDArray, state: NDArray, token: NDArray) -> tuple:
        chooses = (time % 2 == 0) & (time < self.length - 1) & (token < 2)
        choice, is_better = np.divmod(state - 1, 2)
        follows = (state > 0) & (token == 2 + choice)
        reward = follows * np.where(is_better, 1, _WORSE) / (self.length // 2)
        return chooses * (1 + 2 * token + (token == symbol % 2)), reward

    def habit(self, sources: Tokenizer, seed: int) -> tuple[NDArray, NDArray]:
        """The logits of a first policy, for each source id and after each token.

        It follows either choice through, and leans to the worse by a margin drawn for each symbol.
        """
        random = np.random.default_rng(seed)
        emissions, transitions = np.zeros((len(sources), 4)), np.zeros((4, 4))
        emissions[sources.encode(str(_FOLLOW)), :2] = -_SURE
        for symbol in range(1, 1 + _SYMBOLS):
            ids = sources.encode(str(symbol))
            emissions[ids, 2:], emissions[ids, 1 - symbol % 2] = -_SURE, random.uniform(*_LEANS)
        transitions[0, 3] = transitions[1, 2] = -_SURE
        return emissions, transitions
