"""A row of logits for each token: the policy of games whose last reply is their whole state."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from seqgym.core.errors import UsageError
from seqgym.data.tokenizers import Tokenizer
from seqgym.models.stateful import Cache, Memory, StatefulModel


class Table(StatefulModel):
    """It sees only the last token that it has read, which at first is the source's last.

    A hidden state is that token, one-hot.
    """

    @dataclass(frozen=True)
    class Settings:
        pass

    def __init__(self, settings: Settings, source: Tokenizer, target: Tokenizer) -> None:
        if source != target:
            raise UsageError(
                "The model table needs one vocabulary for sources and outputs, as a game has."
            )
        super().__init__(len(target), 0.0, source, target)
        self.critic_width = 64
        nn.init.normal_(self.source_embedding.weight, std=0.01)

    def encode(self, source: Tensor, lengths: Tensor) -> Memory:
        source = nn.functional.pad(source, (1, 0), value=self._start)
        return Memory(self._embed(source.gather(1, lengths[:, None])), lengths)

    def _embed(self, tokens: Tensor) -> Tensor:
        if tokens.is_floating_point():
            return tokens
        ids = torch.arange(self.width, device=tokens.device)
        return (tokens[..., None] == ids).to(self.source_embedding.weight.dtype)

    def _advance(self, cache: Cache, inputs: Tensor) -> tuple[Tensor, Tensor]:
        times = cache.time + torch.arange(inputs.shape[1], device=inputs.device)
        return inputs.where(times[:, None] > 0, cache.memory.words[cache.sources]), cache.state

    def logits(self, hidden: Tensor) -> Tensor:
        return hidden @ self.source_embedding.weight
