"""Measuring a policy in the same way whichever agent trains it."""

import math

import torch
from torch import Tensor

from seqgym.agents import losses
from seqgym.agents.splitting import pieces
from seqgym.agents.world import World
from seqgym.core.devices import seeded
from seqgym.decoding.policy import Policy, Sources
from seqgym.training.callbacks.base import Callback, Record
from seqgym.training.trainer import Trainer

_SOURCES, _LEAST_SOURCES = 64, 4
_TOKENS = 8192  # Where outputs may be long, the probe takes fewer sources.
_PIECES = 4  # Scored apart, so that the probe does not outgrow a run with small batches.


class Probe:
    """Decodes the same few training sources with the same random numbers each time.

    So its curves move only when the policy does. Make it while the model is the warm start.
    """

    def __init__(
        self, policy: Policy, world: World, batch_size: int = 1, accumulate: int = 1
    ) -> None:
        self._policy, self._reference_policy, self._world = policy, policy.frozen(), world
        count = min(_SOURCES, max(_LEAST_SOURCES, _TOKENS // policy.max_length))
        self._batch = world.batch(world.evenly_spaced(count))
        self._pieces = min(_PIECES, math.ceil(count / batch_size)) * accumulate

    @torch.no_grad()
    def __call__(self) -> dict[str, float]:
        with seeded([0], self._world.device):
            best = self._world.play(self._policy, self._batch, is_greedy=True, is_noisy=False)
            sampled = self._world.sampled(self._policy, self._batch)
        parts = [self._per_token(*part) for _, part in pieces(sampled, self._pieces)]
        entropy, kl = torch.cat(parts, dim=1).mean(dim=1).tolist()
        reward = losses.episode_mean(best.rewards, best.mask).item()
        return {"greedy_reward": reward, "entropy": entropy, "kl": kl}

    def _per_token(self, sources: Sources, tokens: Tensor, mask: Tensor) -> Tensor:
        now, start = (
            policy.score(sources, tokens, mask) for policy in (self._policy, self._reference_policy)
        )
        return torch.stack([now.entropy(), now.divergence_from(start)])


class ProbeCallback(Callback):
    """Adds the probe's figures to each line of the log, unless the agent only imitates."""

    _probe: Probe | None = None

    def on_phase_start(self, trainer: Trainer) -> None:
        learner = trainer.learner
        self._probe = None
        if not trainer.phase.kind.imitates:
            sizes = learner.schedule.batch_size, learner.schedule.accumulate
            self._probe = Probe(learner.policy, learner.world, *sizes)

    def measure(self) -> Record:
        return self._probe() if self._probe else {}
