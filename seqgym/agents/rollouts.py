"""Rollouts, and the agents' door to the environment."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.data.ragged import Ragged
from seqgym.decoding.policy import Outputs, Sources, gather_sources
from seqgym.envs.episodes import play
from seqgym.envs.keywords import Rules
from seqgym.models.layers import length_mask


@dataclass(frozen=True)
class Batch:
    """Some training examples, without their references."""

    indices: NDArray[np.int64]  # [sources], into the split
    sources: Sources


@dataclass(frozen=True)
class Rollout:
    """Whole episodes, as tensors `[sources, samples, time]` with 0 or padding after the end."""

    batch: Batch
    tokens: Tensor
    mask: Tensor
    rewards: Tensor
    log_probs: Tensor
    """Under the behaviour that wrote the tokens. References are written for certain: 0."""


class World:
    """The training split as an agent meets it: sources, rewards, and the labelled references."""

    def __init__(self, rules: Rules, labelled: NDArray[np.int64], device: torch.device) -> None:
        self.rules, self.labelled, self.device = rules, labelled, device
        self.sources = rules.task.sources(rules.split)
        tokenizer, cap = rules.task.target_tokenizer, rules.task.max_length
        self._places = np.full(len(rules.examples), -1)
        self._places[labelled] = np.arange(len(labelled))
        texts = (rules.examples[index].references[0] for index in labelled)
        self._labels = Ragged([*tokenizer.encode(t), tokenizer.eos_id] for t in texts)
        if cut := np.count_nonzero(self._labels.lengths > cap + 1):
            warnings.warn(
                f"{cut} of {len(labelled)} labelled references have more tokens than max_length "
                f"({cap}), so they are imitated only that far. Rewards use them whole.",
                stacklevel=2,
            )

    def batch(self, indices: NDArray[np.int64]) -> Batch:
        return Batch(indices, gather_sources(self.sources, indices, self.device))

    def play(self, batch: Batch, outputs: Outputs) -> Rollout:
        """Have the episode engine pay `outputs`."""
        _, samples, time = outputs.tokens.shape
        tokens = outputs.tokens.cpu().numpy().reshape(-1, time)
        lengths = outputs.lengths.cpu().numpy().ravel()
        paid = play(self.rules, batch.indices.repeat(samples), tokens, lengths)
        rewards = torch.from_numpy(paid).to(outputs.log_probs).view_as(outputs.tokens)
        return Rollout(batch, outputs.tokens, outputs.mask, rewards, outputs.log_probs)

    def references(self, batch: Batch) -> Rollout:
        """Each example's first reference as an episode, cut at the length cap. It is not paid."""
        places = self._places[batch.indices]
        if (places < 0).any():
            raise ValueError("An agent may imitate only the labelled examples.")
        task = self.rules.task
        ids, whole = self._labels.padded(places, task.target_tokenizer.pad_id)
        tokens = torch.from_numpy(ids[:, None, : task.max_length]).to(self.device, torch.int64)
        lengths = torch.from_numpy(whole[:, None]).to(self.device)
        zeros = torch.zeros(tokens.shape, device=self.device)
        return Rollout(batch, tokens, length_mask(lengths, tokens.shape[-1]), zeros, zeros)
