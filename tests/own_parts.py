"""Parts as a user would write them, with public names only."""

from dataclasses import dataclass

import torch
from torch import nn

from seqgym.agents import Baseline, CreditScheme
from seqgym.models import Model


def to_go(rollout):
    return rollout.rewards.flip(-1).cumsum(-1).flip(-1)


def front_loaded(rollout):
    time = torch.arange(rollout.mask.shape[-1], device=rollout.mask.device)
    return rollout.rewards.sum(-1, keepdim=True) * 0.3**time


def median(credit, rollout):
    return credit.median(dim=1, keepdim=True).values


def length(hypothesis, references):
    return len(hypothesis)


def lengths(completions, **_):
    return [len(text) for text in completions]


class Critic(Baseline):
    @dataclass(frozen=True)
    class Settings:
        width: int = 4

    def __init__(self, settings, policy, world):
        super().__init__(settings, policy, world)
        self.head = nn.Sequential(
            nn.Linear(policy.model.width, settings.width), nn.Linear(settings.width, 1)
        )

    def forward(self, credit, rollout):
        scored = self.score(rollout)
        return scored.padded(self.head(scored.hidden)[:, 0])


class Redistributed(CreditScheme):
    """Learns each token's worth from the returns, and counts the updates that it has seen."""

    def __init__(self, settings, policy, world):
        super().__init__(settings, policy, world)
        self.worth = nn.Parameter(torch.zeros(len(policy.tokenizer)))
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, rollout):
        return rollout.rewards + self.worth[rollout.tokens] * (1 + self.seen)

    def loss(self, rollout):
        predicted = (self.worth[rollout.tokens] * rollout.mask).sum(-1)
        return (predicted - rollout.rewards.sum(-1)).square().mean()

    def observe(self, rollout):
        self.seen += 1


class Decoder(nn.Module):
    """Its output layer is tied to its embeddings."""

    def __init__(self, source_vocabulary: int, target_vocabulary: int, width: int = 16):
        super().__init__()
        self.words = nn.Embedding(source_vocabulary, width, padding_idx=0)
        self.tokens = nn.Embedding(target_vocabulary, width)
        self.encoder = nn.GRU(width, width, batch_first=True)
        self.decoder = nn.GRU(width, width, batch_first=True)
        self.output = nn.Linear(width, target_vocabulary)
        self.output.weight = self.tokens.weight

    def read(self, source, lengths):
        return self.encoder(self.words(source))[0][torch.arange(len(source)), lengths - 1]

    def forward(self, source, source_lengths, inputs):
        summary = self.read(source, source_lengths)
        return self.output(self.decoder(self.tokens(inputs), summary[None])[0])


class CachedDecoder(Decoder, Model):
    def __init__(self, source_vocabulary, target_vocabulary, width=16):
        super().__init__(source_vocabulary, target_vocabulary, width)
        self.width = width

    def encode(self, source, lengths):
        return self.read(source, lengths)

    def start(self, encoded):
        return self.step(encoded, torch.ones(len(encoded), dtype=torch.int64))

    def step(self, cache, tokens):
        hidden = self.decoder(self.tokens(tokens[:, None]), cache[None])[1][0]
        return hidden, hidden

    def select(self, cache, rows):
        return cache[rows]

    def states(self, encoded, tokens, mask):
        inputs = nn.functional.pad(tokens.flatten(0, 1)[:, :-1], (1, 0), value=1)
        first = encoded.repeat_interleave(tokens.shape[1], dim=0)[None]
        return self.decoder(self.tokens(inputs), first)[0][mask.flatten(0, 1)]

    def logits(self, hidden):
        return self.output(hidden)
