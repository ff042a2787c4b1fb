"""From the keys `credit` and `baseline` to each token's advantage."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from seqgym.agents.advantages import own
from seqgym.agents.advantages.base import Baseline, CreditScheme, Enumerated
from seqgym.agents.advantages.baselines import BASELINES
from seqgym.agents.advantages.counterfactual import Counterfactual
from seqgym.agents.advantages.schemes import SCHEMES
from seqgym.agents.base import Loss
from seqgym.agents.losses import episode_mean
from seqgym.agents.rollouts import Estimated, Rollout
from seqgym.agents.rounding import differ, size_of
from seqgym.agents.statistics import explained_variance
from seqgym.agents.world import World
from seqgym.core.errors import UsageError
from seqgym.core.parts import HasParts, Part, Slot
from seqgym.core.plugins import blaming
from seqgym.decoding.policy import Policy, Scored
from seqgym.models.padding import keeps_padding

_FORMAT_1_NAMES = {
    "critic.": "baseline.critic.",
    "mean_rewards": "baseline.mean",
    "batches": "baseline.batches",
}


@dataclass(frozen=True)
class AdvantageKeys(HasParts):
    """Each of the first two is given as a built-in name, a dotted path, a function or a class."""

    baseline: Any = "leave-one-out"
    credit: Any = "sequence"
    length_norm: bool = False
    """Divide each episode's advantages by its length."""

    slots: ClassVar = {
        "credit": Slot("credit", SCHEMES, partial(own.settings_of, CreditScheme)),
        "baseline": Slot("baseline", BASELINES, partial(own.settings_of, Baseline)),
    }
    # Format 1 stores these for every scheme, and a comparison's folders are named by their hash.
    always_recorded: ClassVar = {"gamma": 1.0, "gae_lambda": 0.95, "branches": 4, "momentum": 0.9}

    @classmethod
    def default_part(cls, key: str, chosen: Mapping[str, Part]) -> Any:
        scheme = chosen["credit"].code if "credit" in chosen else None
        needed = getattr(scheme, "needs_baseline", None) if key == "baseline" else None
        return needed[0] if needed else getattr(cls, key)

    def check_parts(self, samples: int) -> None:
        """Refuse a scheme, a baseline and a number of samples that do not go together."""
        self.fill_slots()
        scheme, baseline = self.credit, self.baseline
        needed, reason = getattr(scheme.code, "needs_baseline", None) or (baseline.name, "")
        fits = needed in (baseline.name, getattr(baseline.code, "_serves_as", None))
        if not fits and (baseline.is_built_in or scheme.code is Counterfactual):
            other = " or privileged" * (needed == "state")
            raise UsageError(
                f"credit={scheme.name} {reason}, so it needs baseline={needed}{other}, "
                f"not {baseline.name}."
            )
        if samples < (least := getattr(scheme.code, "_needs_samples", 1)):
            raise UsageError(
                f"credit={scheme.name} compares the samples of a source, so it needs "
                f"samples={least} or more."
            )
        if samples < (least := getattr(baseline.code, "needs_samples", 1)):
            raise UsageError(
                f"baseline={baseline.name} compares the samples of a source, so it needs "
                f"samples={least} or more. With one sample, use baseline=batch-mean."
            )


class AdvantageEstimator(nn.Module):
    """A credit scheme and a baseline, applied in two stages so that a batch can be split.

    `estimate` sees the whole batch. A learned baseline reads the policy's hidden states, which are
    computed where the loss is taken, so `complete` applies that there, to any of the sources.
    """

    def __init__(self, keys: AdvantageKeys, policy: Policy, world: World) -> None:
        super().__init__()
        self._keys = keys
        self.scheme: CreditScheme = own.make(CreditScheme, keys.credit, policy, world)
        self.baseline: Baseline = own.make(Baseline, keys.baseline, policy, world)
        vars(self.baseline)["scheme"] = self.scheme  # Not as a submodule, to be saved twice.
        self._has_critic = self.baseline._is_in_loss
        self.register_load_state_dict_pre_hook(_rename_format_1)

    @property
    def has_loss(self) -> bool:
        """Whether either part may learn from an episode, whatever its advantages."""
        return self._has_critic or type(self.scheme).loss is not CreditScheme.loss

    @torch.no_grad()
    def estimate(self, rollout: Rollout) -> Estimated:
        """The credit of a whole batch, and its advantages unless the baseline is learned."""
        estimated = self.scheme._estimate(rollout)
        return estimated if self._has_critic else self.complete(estimated)

    @torch.no_grad()
    def complete(self, rollout: Estimated, scored: Scored | None = None) -> Estimated:
        """The rollout with its advantages. `scored` saves a pass over the model."""
        if rollout.advantages is not None:
            return rollout
        with self._sharing(rollout, scored):
            return self._less(self.baseline(rollout.credit, rollout), rollout)

    @torch.no_grad()
    def expected(self, episodes: Enumerated) -> Estimated | None:
        """Every episode with the advantages that it gets on average; None if they are not known."""
        if isinstance(self.scheme, Counterfactual):  # An episode's credit is its own alone.
            return self.estimate(episodes.rollout)
        if (credit := self.scheme.expected(episodes)) is None:
            return None
        if (values := self.baseline.expected(credit, episodes)) is None:
            return None
        return self._less(values, episodes.rollout.extended(Estimated, credit=credit))

    def _less(self, values: Tensor, rollout: Estimated) -> Estimated:
        targets = self.scheme.value_targets(rollout.credit, values, rollout)
        advantages, sizes = targets - values, targets.where(rollout.mask, 0)
        if self._keys.credit.is_built_in:  # A user's may be on another scale than the rewards.
            sizes = sizes.abs().maximum(size_of(rollout.rewards))
        is_real = differ(advantages.where(rollout.mask, 0), sizes)
        return replace(rollout, advantages=advantages * is_real, value_targets=targets)

    def loss(
        self, rollout: Estimated, scored: Scored, mask: Tensor, weights: Tensor | int = 1
    ) -> Loss:
        """What trains the two parts, over the tokens in `mask` and with `weights` on episodes."""
        loss, keys = Loss(scored.hidden.new_zeros(())), self._keys
        reduced = partial(_reduced, rollout=replace(rollout, mask=mask), weights=weights)
        with self._sharing(rollout, scored):
            if self._has_critic:
                values = self.baseline(rollout.credit, rollout)
                with blaming("baseline", keys.baseline.name):
                    error = reduced(self.baseline.loss(values, rollout), "baseline", keys.baseline)
                explained = explained_variance(values, rollout.value_targets, mask)
                loss = Loss(error, {"critic_loss": error, "explained_variance": explained})
            with blaming("credit scheme", keys.credit.name):
                own_loss = self.scheme.loss(rollout)
        if own_loss is None:
            return loss
        error = reduced(own_loss, "credit scheme", keys.credit)
        return loss.plus(Loss(error, {"credit_loss": error}))

    def observe(self, rollout: Estimated) -> None:
        with blaming("credit scheme", self._keys.credit.name):
            self.scheme.observe(rollout)
        with blaming("baseline", self._keys.baseline.name):
            self.baseline.observe(rollout)

    @contextmanager
    def _sharing(self, rollout: Rollout, scored: Scored | None) -> Iterator[None]:
        """Within the block, the parts' `score` gives the agent's pass and makes none of its own."""
        shared = (rollout.tokens, scored.detached()) if scored else None
        self.scheme._shared = self.baseline._shared = shared
        try:
            yield
        finally:
            self.scheme._shared = self.baseline._shared = None


def _reduced(loss: Any, kind: str, part: Part, rollout: Rollout, weights: Tensor | int) -> Tensor:
    """A part's loss as a scalar."""
    who, mask = f"The loss of the {kind} {part.name}", rollout.mask
    if not (isinstance(loss, Tensor) and loss.shape in ((), mask.shape)):
        raise UsageError(f"{who} must be a scalar tensor, or have the shape {list(mask.shape)}.")
    value = episode_mean(weights * loss, mask) if loss.dim() else loss
    if not (part.is_built_in or keeps_padding() or value.isfinite()):
        raise UsageError(f"{who} is {value.item()}, which is not finite.")
    return value


def _rename_format_1(_: nn.Module, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
    for old, new in _FORMAT_1_NAMES.items():
        for name in [name for name in state if name.startswith(prefix + old)]:
            state[prefix + new + name.removeprefix(prefix + old)] = state.pop(name)
