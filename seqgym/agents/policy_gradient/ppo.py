"""Several passes over each batch, with clipped ratios: PPO and GRPO."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from seqgym.agents import baselines, credit
from seqgym.agents.advantages.base import Enumerated
from seqgym.agents.advantages.estimator import AdvantageEstimator, AdvantageKeys
from seqgym.agents.base import Loss
from seqgym.agents.losses import clipped_objective, episode_mean, has_any, sequence_ratios
from seqgym.agents.policy_gradient.credited import CreditedAgent, CreditedSettings
from seqgym.agents.rollouts import Batch, Estimated
from seqgym.agents.rounding import gaps_to_first
from seqgym.agents.splitting import take
from seqgym.agents.statistics import token_mean
from seqgym.agents.world import World
from seqgym.core.errors import UsageError
from seqgym.core.settings import Count, Positive
from seqgym.decoding.policy import Policy, Scored

_MOST_GROUPS = 500_000  # Of the sets of returns that a source's samples may have, when enumerated.


class Clipped(CreditedAgent):
    """What the two share. `collect` gives the advantages, which stay fixed through the passes."""

    @dataclass(frozen=True)
    class Settings(CreditedSettings):
        passes: Count = 2
        """How often each episode is learnt from."""
        minibatches: Count = 2
        """Steps in a pass, each on a share of the sources."""
        clip_range: Positive = 0.2
        """How far from 1 a token's ratio may move with profit."""
        length_norm: bool = False
        """Divide each episode's advantages by its length."""
        loss: Literal["dr-grpo", "dapo", "gspo", "cispo"] | None = None
        """Another paper's clipping and normalization."""
        clip_high: Positive | None = None
        """How far above 1 a ratio may move. By default `clip_range`, and 0.28 under dapo."""

        def __post_init__(self) -> None:
            if self.loss and self.length_norm:
                raise UsageError(f"loss={self.loss} has its own divisor: leave out length_norm.")
            credit = getattr(self, "credit", None)
            if self.loss == "gspo" and getattr(credit, "name", credit) == "counterfactual":
                raise UsageError(
                    "loss=gspo has one ratio for the tokens that were sampled, and "
                    "credit=counterfactual learns from others. Choose another loss."
                )

    lacks: ClassVar = {"replay": "it reuses each batch for several passes instead"}

    def steps(self, rollout: Estimated) -> Iterator[Estimated]:
        sources = len(rollout.tokens)
        minibatches = min(self.settings.minibatches, *self.world.ranks.all_gather(sources))
        for _ in range(self.settings.passes):
            order = torch.randperm(sources, device="cpu")
            for rows in order.tensor_split(minibatches):
                yield take(rollout, rows.numpy())

    def advantages(self, rollout: Estimated) -> Tensor:
        return self._scaled(rollout.advantages, rollout)

    def _with_divisor(self, rollout: Estimated) -> Estimated:
        """It is taken from the whole batch, so splitting that changes nothing."""
        lengths = rollout.mask.sum(dim=-1, keepdim=True).to(rollout.rewards)
        match self.settings.loss:
            case "dr-grpo":
                return replace(rollout, _divisor=self.policy.max_length)
            case "dapo" | "cispo":
                return replace(rollout, _divisor=self.world.whole_batch(lengths).mean())
            case "gspo":
                return replace(rollout, _divisor=lengths)
        return rollout

    def expected_experience(self, episodes: Enumerated) -> Estimated | None:
        if self.settings.entropy_quantile or self.settings.loss in ("dapo", "cispo"):
            return None  # The rest of the batch decides what an episode weighs.
        expected = self._expected(episodes)
        return expected and self._with_divisor(expected)

    def _expected(self, episodes: Enumerated) -> Estimated | None:
        return None

    def surrogate(self, rollout: Estimated, scored: Scored) -> Loss:
        mask, kind, low = rollout.mask, self.settings.loss, self.settings.clip_range
        high = self.settings.clip_high or (0.28 if kind == "dapo" else low)
        now, before, advantages = self._credited(rollout, scored)
        ratios = sequence_ratios(now - before, mask) if kind == "gspo" else (now - before).exp()
        is_clipped = ratios - 1 > high
        if kind == "cispo":
            terms = ratios.detach().clamp(max=1 + high) * advantages * now
        else:
            terms = clipped_objective(ratios, advantages, low, high)
            is_clipped |= 1 - ratios > low
        weight: Any = 1 / rollout._divisor
        objective = episode_mean(weight * terms.sum(dim=0), mask)
        is_used = has_any(advantages.any(dim=0), mask)[:, None, None]  # The rest may go unscored.
        logs = {"clipped": token_mean(is_clipped.float().mean(dim=0), mask & is_used)}
        return Loss(-objective, logs).plus(self.regularizers(rollout, scored, weight))


class Ppo(Clipped):
    """Schulman et al. 2017: clipped ratios over several passes, with a critic and GAE."""

    @dataclass(frozen=True)
    class Settings(AdvantageKeys, Clipped.Settings):
        baseline: Any = "state"
        credit: Any = "gae"

        def __post_init__(self) -> None:
            super().__post_init__()
            self.check_parts(self.samples)

    capturable = True

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self.estimator = AdvantageEstimator(settings, self.policy, world)

    def collect(self, batch: Batch) -> Estimated:
        """The advantages and the value targets are the critic's as it is before the passes."""
        rollout = self.estimator.complete(self.estimator.estimate(super().collect(batch)))
        return self._with_divisor(self._choosing_tokens(rollout))

    def steps(self, rollout: Estimated) -> Iterator[Estimated]:
        yield from super().steps(rollout)
        self.estimator.observe(rollout)

    def loss(self, rollout: Estimated) -> Loss:
        if not self.estimator.has_loss:
            return self._without_idle_sources(self.surrogate, rollout)
        scored = self.score(rollout)
        critic = self.estimator.loss(rollout, scored, rollout.mask)
        return self.surrogate(rollout, scored).plus(critic)

    def _expected(self, episodes: Enumerated) -> Estimated | None:
        return self.estimator.expected(episodes)


class Grpo(Clipped):
    """Shao et al. 2024: clipped ratios, with returns normalized among a source's samples."""

    @dataclass(frozen=True)
    class Settings(Clipped.Settings):
        def __post_init__(self) -> None:
            super().__post_init__()
            if self.samples < 2:
                raise UsageError(
                    "grpo compares the samples of a source, so it needs samples=2 or more."
                )

    capturable = True
    lacks: ClassVar = Clipped.lacks | dict.fromkeys(
        ["baseline", "credit", "gamma"],
        "every token gets its episode's normalized return. ppo clips any credit and baseline",
    )

    def collect(self, batch: Batch) -> Estimated:
        rollout = super().collect(batch)
        returns = credit.whole_return(rollout.rewards)
        advantages = self._compared(gaps_to_first(rollout.rewards)).expand_as(returns).contiguous()
        estimated = rollout.extended(Estimated, credit=returns, advantages=advantages)
        return self._with_divisor(self._choosing_tokens(estimated))

    def _compared(self, returns: Tensor) -> Tensor:
        if self.settings.loss != "dr-grpo":
            return baselines.group_normalized(returns)
        return returns - returns.mean(dim=1, keepdim=True)

    def loss(self, rollout: Estimated) -> Loss:
        return self._without_idle_sources(self.surrogate, rollout)

    def _expected(self, episodes: Enumerated) -> Estimated | None:
        """Normalizing is not linear, so the mean is over every set of returns of the others."""
        rollout, samples, rows = episodes.rollout, episodes.samples, []
        for totals, chances in zip(rollout.rewards.sum(-1), episodes.chances[..., 0], strict=True):
            returns, kinds = totals.round(decimals=6).unique(return_inverse=True)
            if len(returns) * math.comb(len(returns) + samples - 2, samples - 1) > _MOST_GROUPS:
                return None
            shares = torch.zeros_like(returns).index_add_(0, kinds, chances)
            choices = itertools.combinations_with_replacement(range(len(returns)), samples - 1)
            others = kinds.new_tensor(list(choices))
            counts = nn.functional.one_hot(others, len(returns)).sum(dim=1)
            odds = torch.distributions.Multinomial(samples - 1, shares).log_prob(counts).exp()
            groups = (nn.functional.pad(returns[others], (1, 0), value=r) for r in returns.tolist())
            means = [odds @ self._compared(g[..., None])[:, 0, 0] for g in groups]
            rows.append(torch.stack(means)[kinds])
        advantages = torch.stack(rows)[..., None].expand_as(rollout.rewards)
        whole = credit.whole_return(rollout.rewards)
        return rollout.extended(Estimated, credit=whole, advantages=advantages)
