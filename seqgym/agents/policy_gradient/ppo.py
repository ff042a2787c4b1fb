"""Several passes over each batch, with clipped ratios: PPO and GRPO."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import torch

from seqgym.agents.advantages.base import Enumerated
from seqgym.agents.advantages.builtin_baselines import NoBaseline
from seqgym.agents.advantages.estimator import AdvantageKeys
from seqgym.agents.advantages.group_relative import GroupRelative
from seqgym.agents.base import require_samples
from seqgym.agents.losses import clipped_objective, has_any, sequence_ratios
from seqgym.agents.policy_gradient.agent import PolicyGradient, Surrogate
from seqgym.agents.rollouts import CreditedRollout, Rollout
from seqgym.agents.splitting import take
from seqgym.agents.statistics import token_mean
from seqgym.core.errors import UsageError
from seqgym.core.parts import Part
from seqgym.core.settings import (
    Few,
    Positive,
)
from seqgym.decoding.scored import Scored


@dataclass(frozen=True)
class ClippingKeys(PolicyGradient.Settings):
    passes: Few = 2
    """How often each episode is learnt from."""
    minibatches: Few = 2
    """Steps in a pass, each on a share of the sources."""
    clip_range: Positive = 0.2
    """PPO's epsilon: a token's ratio is clipped this far from 1."""
    loss: Literal["dr-grpo", "dapo", "gspo", "cispo"] | None = None
    """Another paper's clipping and normalization."""
    clip_high: Positive | None = None
    """How far above 1 a ratio may move. By default `clip_range`, and 0.28 under dapo."""

    def __post_init__(self) -> None:
        if self.loss and self.length_norm:
            raise UsageError(f"loss={self.loss} has its own divisor: leave out length_norm.")


class Ppo(PolicyGradient):
    """Schulman et al. 2017: clipped ratios over several passes, with a critic and GAE."""

    @dataclass(frozen=True)
    class Settings(AdvantageKeys, ClippingKeys):
        baseline: Any = "state"
        credit: Any = "gae"

        def __post_init__(self) -> None:
            super().__post_init__()
            if self.loss == "gspo" and self.credit.name == "counterfactual":
                raise UsageError(
                    "loss=gspo has one ratio for the tokens that were sampled, and "
                    "credit=counterfactual learns from others. Choose another loss."
                )
            self.check_parts(self.samples)

    capturable = shares_logits = enumerable = True
    unsupported_keys: ClassVar = {"replay": "it reuses each batch for several passes instead"}

    def assign_credit(self, rollout: Rollout) -> CreditedRollout:
        """The advantages are the critic's as it is before the passes, and stay so through them."""
        return self._with_divisor(self.estimator.subtract_baseline(super().assign_credit(rollout)))

    def steps(self, rollout: CreditedRollout) -> Iterator[CreditedRollout]:
        sources = len(rollout.tokens)
        minibatches = min(self.settings.minibatches, *self.world.ranks.all_gather(sources))
        for _ in range(self.settings.passes):
            for rows in torch.randperm(sources, device="cpu").tensor_split(minibatches):
                yield take(rollout, rows.numpy())
        self.estimator.observe(rollout)

    def surrogate(self, rollout: CreditedRollout, scored: Scored) -> Surrogate:
        """min(r A, clip(r) A), where r is a token's probability over that when it was sampled."""
        mask, kind, low = rollout.mask, self.settings.loss, self.settings.clip_range
        high = self.settings.clip_high or (0.28 if kind == "dapo" else low)
        now, old, advantages = self.actions(rollout, scored)
        ratios = sequence_ratios(now - old, mask) if kind == "gspo" else (now - old).exp()
        is_clipped = ratios - 1 > high
        if kind == "cispo":
            objective = ratios.detach().clamp(max=1 + high) * advantages * now
        else:
            objective = clipped_objective(ratios, advantages, low, high)
            is_clipped |= 1 - ratios > low
        is_used = has_any(advantages.any(dim=0), mask)[:, None, None]  # The rest may go unscored.
        clipped = token_mean(is_clipped.float().mean(dim=0), mask & is_used)
        return Surrogate(objective, logs={"clipped": clipped})

    def expected_experience(self, episodes: Enumerated) -> CreditedRollout | None:
        if self.settings.loss in ("dapo", "cispo"):
            return None  # The rest of the batch decides what an episode weighs.
        expected = super().expected_experience(episodes)
        return expected and self._with_divisor(expected)

    def _with_divisor(self, rollout: CreditedRollout) -> CreditedRollout:
        lengths = rollout.mask.sum(dim=-1, keepdim=True).to(rollout.rewards)
        match self.settings.loss:
            case "dr-grpo":
                return replace(rollout, divisor=self.policy.max_length)
            case "dapo" | "cispo":
                return replace(rollout, divisor=self.world.whole_batch(lengths).mean())
            case "gspo":
                return replace(rollout, divisor=lengths)
        return rollout


class Grpo(Ppo):
    """Shao et al. 2024: PPO with no critic, on returns normalized among a source's samples."""

    @dataclass(frozen=True)
    class Settings(ClippingKeys):
        def __post_init__(self) -> None:
            super().__post_init__()
            require_samples("grpo", self.samples)

    capturable = shares_logits = enumerable = True
    unsupported_keys: ClassVar = Ppo.unsupported_keys | dict.fromkeys(
        ["baseline", "credit", "gamma"],
        "every token gets its episode's normalized return. ppo clips any credit and baseline",
    )

    def _credit_and_baseline(self) -> tuple[Part, Part]:
        keys = {"is_scaled": self.settings.loss != "dr-grpo"}
        return Part("group-relative", GroupRelative, keys), Part("none", NoBaseline, {})
