"""What every agent offers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from seqgym.agents.advantages.own import per_token
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.statistics import Pooled
from seqgym.agents.world import World
from seqgym.core.errors import UsageError
from seqgym.core.plugins import NoKeys, declares, name_of
from seqgym.core.settings import Count, checked
from seqgym.decoding.policy import GlobalScores, Policy
from seqgym.decoding.sampling import Prefixes
from seqgym.decoding.scored import Reads, Scored


class Loss(NamedTuple):
    value: Tensor
    logs: Mapping[str, Tensor | Pooled] = MappingProxyType({})
    """Scalars for the run's log."""

    def plus(self, other: "Loss") -> "Loss":
        return Loss(self.value + other.value, {**self.logs, **other.logs})


def require_samples(who: str, samples: int, least: int = 2, advice: str = "") -> None:
    if samples < least:
        raise UsageError(
            f"{who} compares the samples of a source, so it needs samples={least} or more.{advice}"
        )


class Agent(nn.Module, ABC):
    """A training method.

    Its own parameters and buffers, such as a critic's, are trained and saved with the model's. It
    keeps no other state, and takes its randomness from torch's global generator.
    """

    Settings: ClassVar[type] = NoKeys
    """A dataclass, whose fields are the agent's keys."""
    unsupported_keys: ClassVar[Mapping[str, str]] = {}
    """Keys that its relatives have, each with the reason why it does not."""
    imitates: ClassVar[bool] = False
    """Whether its batches come from the labelled examples, and not from all."""
    reads_references: ClassVar[bool] = False
    """Whether it needs references although its batches come from all examples."""
    is_global: ClassVar[bool] = False
    """Whether it trains the sum of an output's logits, which the search for the best
    output then uses too. The key `beam`, if it has one, is the width of that search."""

    # A class promises these of its own code, so a subclass does not inherit them: see `declares`.
    capturable: ClassVar[bool] = False
    """Whether its `loss` may be replayed as a CUDA graph."""
    shares_logits: ClassVar[bool] = False
    """Whether its `loss` treats sources apart, and takes no gradient at `hidden` or `logits`."""
    enumerable: ClassVar[bool] = False
    """Whether its `loss` of `expected_experience` has its expected gradient."""

    def __init__(self, settings: Any, policy: Policy, world: World) -> None:
        super().__init__()
        self.settings, self.world = settings, world
        self.policy = replace(policy, global_scores=self._global_scores(policy))
        self.update = self.updates = 1
        """The update being made, counted from 1, and how many there will be."""

    @abstractmethod
    def collect(self, batch: Batch) -> Any:
        """Gather experience, without gradients. It is handed unread to `loss`."""

    @abstractmethod
    def loss(self, experience: Any) -> Loss:
        """What one step of the optimizer minimizes: a mean over the experience's sources."""

    def steps(self, experience: Any) -> Iterable[Any]:
        """The experience for each step of the optimizer in this update, without gradients.

        A generator resumes after the step, so this is where an agent changes its own state.
        """
        yield experience

    def advantages(self, experience: Any) -> Tensor | None:
        """The weight that `loss` gives each token's log-probability, shaped like the tokens.

        None for an agent that gives no such credit. A subclass of a built-in agent that reads
        rewards may override it, and the loss then uses what it returns.
        """
        return None

    @torch.no_grad()
    def checked_advantages(self, rollout: Rollout) -> Tensor:
        """`advantages`, refused unless they are a finite number for each token."""
        advantages = self.advantages(rollout)
        return per_token(f"`advantages` of the agent {name_of(self)}", advantages, rollout)

    @property
    def pool(self) -> NDArray[np.int64]:
        """The examples that its batches are drawn from."""
        return self.world.labelled_rows if self.imitates else self.world.mdp.task.pool

    def progress(self, share: float) -> float:
        """From 0 at the first update to 1 after that share of them, and always at the last."""
        span = share * (self.updates - 1)
        return min(1.0, (self.update - 1) / span) if span else 1.0

    @property
    def behaviour(self) -> Policy:
        """The policy that `sample` draws from."""
        return self.policy

    def sample(self, batch: Batch, samples: int = 1, prefixes: Prefixes | None = None) -> Rollout:
        """Episodes drawn without gradients, with the environment's rewards."""
        samples = checked("samples", samples, Count)
        return replace(self.world.play(self.behaviour, batch, samples, prefixes), prefixes=prefixes)

    def score(self, rollout: Rollout) -> Scored:
        """The rollout under the policy as it is now, with gradients and without dropout."""
        sources = rollout.batch.sources
        return self.policy.score(sources, rollout.tokens, rollout.mask, reads=self._reads)

    @property
    def _reads(self) -> Reads:
        """What its loss takes from `score`."""
        return "logits" if declares(self, "shares_logits") else "states"

    def _host_inputs(self, batch: Batch) -> dict[str, Any]:
        """What its loss asks of `Batch._from_host`."""
        return {}

    @torch.no_grad()
    def _global_scores(self, policy: Policy) -> GlobalScores | None:
        """The offset is the mean log-normalizer, so raw scores start near log-probabilities."""
        if not self.is_global:
            return None
        scores = policy.global_scores or GlobalScores()
        if not (policy.global_scores or policy.stopping.has_fixed_length):
            labelled = self.world.labelled
            gold = self.world.references(self.world.batch(labelled[:: -(-len(labelled) // 64)]))
            scored = policy.score(gold.batch.sources, gold.tokens, gold.mask)
            normalizers = scored.reduced(lambda logits: logits.logsumexp(dim=-1))
            scores = GlobalScores(offset=normalizers.mean().item())
        return replace(scores, beam=getattr(self.settings, "beam", 1), is_last_step=False)
