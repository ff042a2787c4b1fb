"""Linear-chain models for tagging, and one on a bidirectional LSTM."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from seqgym.core.errors import UsageError
from seqgym.core.settings import Depth, Width
from seqgym.data.tokenizers import Tokenizer
from seqgym.models.base import DropoutRate
from seqgym.models.lstm import BiLstm
from seqgym.models.stateful import Cache, Memory, StatefulModel


def require_tags(name: str, target: Tokenizer) -> None:
    if not target.writes_tags:
        raise UsageError(
            f"The model {name} gives one tag to each word, and this environment's outputs are "
            "free in length. Use it on seqgym/PosTagging-v0, or choose another model."
        )


class ChainModel(StatefulModel):
    """A tag's logit is its word's score for it, plus that of following the tag before.

    So sums and maxima over all outputs are exact. Normalized at each step, as `mle` trains it, it
    is a maximum-entropy Markov model. A hidden state is the word's, then the last tag, one-hot.
    """

    transitions: Tensor
    """`[tag before, tag]`. Before the first stands the start id."""

    @abstractmethod
    def _emit(self, words: Tensor) -> Tensor:
        """From the hidden states of words to their emission scores for each tag."""

    def emissions(self, encoded: Memory) -> Tensor:
        """`[sources, source time, vocabulary]`."""
        return self._emit(encoded.words[:, :-1])

    def _embed(self, tokens: Tensor) -> Tensor:
        if tokens.is_floating_point():
            return tokens
        tags = torch.arange(len(self.transitions), device=tokens.device)
        return (tokens[..., None] == tags).to(self.transitions.dtype)

    def _advance(self, cache: Cache, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([self._read(cache, inputs), inputs], dim=-1), cache.state

    def logits(self, hidden: Tensor) -> Tensor:
        word, before = hidden.tensor_split([-len(self.transitions)], dim=-1)
        return self._emit(word) + before @ self.transitions


class Crf(ChainModel):
    """A linear-chain CRF whose emissions come from a bidirectional LSTM."""

    @dataclass(frozen=True)
    class Settings:
        width: Width = 128
        """The embedding and hidden dimension."""
        encoder_layers: Depth = 1
        """The encoder's layers."""
        dropout: DropoutRate = 0.3
        """The dropout rate."""

    def __init__(self, settings: Settings, source: Tokenizer, target: Tokenizer) -> None:
        require_tags("crf", target)
        super().__init__(settings.width, settings.dropout, source, target)
        self.width += len(target)
        self.encoder = BiLstm(settings.width, settings.encoder_layers, settings.dropout)
        self.emission = nn.Linear(settings.width, len(target))
        self.transitions = nn.Parameter(torch.zeros(len(target), len(target)))

    def _emit(self, words: Tensor) -> Tensor:
        return self.emission(words)

    def _contextualize(self, embedded: Tensor, mask: Tensor) -> Tensor:
        return self.dropout(self.encoder(embedded, mask))
