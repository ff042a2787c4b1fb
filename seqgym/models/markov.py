"""A table for each source symbol and for each last token: the policy of the diagnostics."""

from dataclasses import dataclass

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from seqgym.data.tokenizers import Tokenizer
from seqgym.models.crf import ChainModel, require_tags
from seqgym.models.layers import length_mask
from seqgym.models.stateful import Memory

_CODE_WIDTH = 16
_TRANSITION_SCALE = 0.1  # Every token of an episode updates the same few transitions.


class Markov(ChainModel):
    """A token's logit is its symbol's own score for it, plus one for following the last token.

    No symbol learns from another. For the sake of critics, a hidden state also holds a fixed random
    code of the symbol and how far the episode has got, neither of which the logits read.
    """

    @dataclass(frozen=True)
    class Settings:
        pass

    codes: Tensor

    def __init__(self, settings: Settings, source: Tokenizer, target: Tokenizer) -> None:
        require_tags("markov", target)
        super().__init__(len(target), 0.0, source, target)
        self.width, self.critic_width = 2 * len(target) + _CODE_WIDTH + 1, 64
        nn.init.normal_(self.source_embedding.weight, std=0.01)
        self.following = nn.Parameter(torch.zeros(len(target), len(target)))
        self.register_buffer("codes", torch.randn(len(source), _CODE_WIDTH))

    @property
    def transitions(self) -> Tensor:  # type: ignore[override]
        return _TRANSITION_SCALE * self.following

    @torch.no_grad()
    def start_from(self, emissions: NDArray, transitions: NDArray) -> None:
        """Set the logits `[source vocabulary, n]` and `[n, n]` of the last n ids of the outputs."""
        ids = slice(-len(transitions), None)
        self.source_embedding.weight[:, ids] += torch.from_numpy(emissions).float()
        self.following[ids, ids] = torch.from_numpy(transitions) / _TRANSITION_SCALE

    def encode(self, source: Tensor, lengths: Tensor) -> Memory:
        source = nn.functional.pad(source, (0, 1))  # A finished row may still be stepped.
        shares = torch.arange(source.shape[1], device=source.device) / lengths[:, None].clamp(min=1)
        parts = [self.source_embedding(source), self.codes[source], shares[..., None]]
        is_real = length_mask(lengths, source.shape[1])[..., None]
        return Memory(torch.cat(parts, dim=-1) * is_real, lengths)

    def _emit(self, words: Tensor) -> Tensor:
        return words[..., : len(self.following)]
