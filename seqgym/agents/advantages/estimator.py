"""From the keys `credit` and `baseline` to each token's advantage."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from seqgym.agents.advantages import own
from seqgym.agents.advantages.base import Baseline, CreditScheme, Enumerated
from seqgym.agents.advantages.builtin_baselines import BASELINES
from seqgym.agents.advantages.builtin_schemes import SCHEMES
from seqgym.agents.advantages.counterfactual import Counterfactual
from seqgym.agents.base import Loss, require_samples
from seqgym.agents.losses import episode_mean
from seqgym.agents.rollouts import CreditedRollout, Rollout
from seqgym.agents.rounding import differ, size_of
from seqgym.agents.statistics import explained_variance
from seqgym.agents.world import World
from seqgym.core.errors import UsageError
from seqgym.core.parts import HasParts, Part, Slot
from seqgym.decoding.policy import Policy


@dataclass(frozen=True)
class AdvantageKeys(HasParts):
    """Each of the first two is given as a built-in name, a dotted path, a function or a class."""

    baseline: Any = "leave-one-out"
    """What is subtracted from the credit: a built-in baseline, or your own. The default is `none`
    for a scheme that takes no baseline, and for `teacher`."""
    credit: Any = "sequence"
    """Which rewards a token is credited with: a built-in scheme, or your own."""

    slots: ClassVar = {
        "credit": Slot("credit", SCHEMES, partial(own.settings_of, CreditScheme)),
        "baseline": Slot("baseline", BASELINES, partial(own.settings_of, Baseline)),
    }

    @classmethod
    def default_part(cls, key: str, chosen: Mapping[str, Part]) -> Any:
        scheme = chosen["credit"].code if "credit" in chosen else None
        needed = getattr(scheme, "needs_baseline", None) if key == "baseline" else None
        usual = getattr(scheme, "_default_baseline", None) if key == "baseline" else None
        return needed[0] if needed else usual or getattr(cls, key)

    def check_parts(self, samples: int) -> None:
        """Refuse a scheme, a baseline and a number of samples that do not go together."""
        scheme, baseline = self.credit, self.baseline
        needed, reason = getattr(scheme.code, "needs_baseline", None) or (baseline.name, "")
        fits = needed in (baseline.name, getattr(baseline.code, "_serves_as", None))
        if not fits and (baseline.name in BASELINES or scheme.code is Counterfactual):
            other = " or privileged" * (needed == "state")
            raise UsageError(
                f"credit={scheme.name} {reason}, so it needs baseline={needed}{other}, "
                f"not {baseline.name}."
            )
        require_samples(f"credit={scheme.name}", samples, getattr(scheme.code, "needs_samples", 1))
        least = getattr(baseline.code, "needs_samples", 1)
        advice = " With one sample, use baseline=batch-mean."
        require_samples(f"baseline={baseline.name}", samples, least, advice)


class AdvantageEstimator(nn.Module):
    """A credit scheme and a baseline, applied in two stages so that a batch can be split.

    `estimate` sees the whole batch. A learned baseline reads the policy's hidden states, which the
    loss computes anyway, so it is subtracted there, for any of the sources.
    """

    def __init__(self, credit: Part, baseline: Part, policy: Policy, world: World) -> None:
        super().__init__()
        self.scheme: CreditScheme = own.make(CreditScheme, credit, policy, world)
        self.baseline: Baseline = own.make(Baseline, baseline, policy, world)
        vars(self.baseline)["scheme"] = self.scheme  # Not as a submodule, to be saved twice.
        self._has_critic = self.baseline._is_in_loss
        self.has_loss = self._has_critic or type(self.scheme).loss is not CreditScheme.loss
        """Whether either part may learn from an episode, whatever its advantages."""

    @torch.no_grad()
    def estimate(self, rollout: Rollout) -> CreditedRollout:
        """The credit of a whole batch, and its advantages unless the baseline is learned."""
        credited = self.scheme._credit(rollout)
        return credited if self._has_critic else self.subtract_baseline(credited)

    @torch.no_grad()
    def subtract_baseline(
        self, rollout: CreditedRollout, values: Tensor | None = None
    ) -> CreditedRollout:
        """The rollout with its advantages, unless it has them already."""
        if rollout.advantages is not None:
            return rollout
        values = self.baseline(rollout.credit, rollout) if values is None else values
        targets = self.scheme.value_targets(rollout.credit, values, rollout)
        advantages, sizes = targets - values, targets.where(rollout.mask, 0)
        if self.scheme.is_in_reward_units:
            sizes = sizes.abs().maximum(size_of(rollout.rewards))
        is_real = differ(advantages.where(rollout.mask, 0), sizes)
        return replace(rollout, advantages=advantages * is_real, value_targets=targets)

    @torch.no_grad()
    def expected(self, episodes: Enumerated) -> CreditedRollout | None:
        """Every episode with the advantages that it gets on average; None if they are not known."""
        if (rollout := self.scheme._expected_rollout(episodes)) is None:
            return None
        values = self.baseline.expected(rollout.credit, episodes)
        return None if values is None else self.subtract_baseline(rollout, values)

    def loss(self, rollout: CreditedRollout, weights: Tensor | int = 1) -> Loss:
        """What trains the two parts, over the sampled tokens and with `weights` on episodes."""
        errors, logs, mask = {}, {}, rollout.sampled
        if self._has_critic:
            values = self.baseline(rollout.credit, rollout)
            errors["critic_loss"] = self.baseline.loss(values, rollout)
            logs["explained_variance"] = explained_variance(values, rollout.value_targets, mask)
        if (error := self.scheme.loss(rollout)) is not None:
            errors["credit_loss"] = error
        means = {k: episode_mean(weights * v, mask) if v.dim() else v for k, v in errors.items()}
        return Loss(sum(means.values(), rollout.rewards.new_zeros(())), {**means, **logs})

    def observe(self, rollout: CreditedRollout) -> None:
        self.scheme.observe(rollout)
        self.baseline.observe(rollout)
