"""Credit from asking the reward what other tokens would have got."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from seqgym.agents.advantages.base import CreditScheme, Enumerated
from seqgym.agents.rollouts import Alternatives, CreditedRollout, Rollout
from seqgym.agents.rounding import gap_between
from seqgym.agents.world import World
from seqgym.core.devices import to_device
from seqgym.core.errors import NoTurnsError, UsageError
from seqgym.core.settings import Few
from seqgym.decoding.policy import Policy
from seqgym.decoding.sampling import greedy
from seqgym.decoding.scored import Scored
from seqgym.envs.swaps import Swapper, Written


class Counterfactual(CreditScheme):
    """Each of the policy's likeliest tokens takes the place of the one that was sampled.

    The loss is -sum over t and a of p(a | s_t) (R(y with a at t) - R(y)), with a stand-in for the
    return of each token that is not tried. The credit that is shown for the sampled token is what
    the output would lose, on average, by such a swap.
    """

    @dataclass(frozen=True)
    class Settings:
        alternatives: Few = 4
        """How many of the likeliest tokens are tried at each position."""
        swap: Literal["token", "edit", "control"] = "token"
        """`edit` also tries an alternative as an insertion and as a deletion, and takes the best.
        `control` goes on with the greedy output, and uses that as a control variate: no bias."""
        untried: Literal["worst", "sampled"] = "worst"
        """What the rest of the vocabulary is taken to be worth: as much as the worst alternative,
        or as the sampled token, which is what the plain sum over the alternatives implies."""

        def __post_init__(self) -> None:
            if self.swap == "control" and self.untried != "worst":
                raise UsageError("untried would have no effect: it needs swap=token or swap=edit.")
            if self.alternatives == 1 and self.untried == "worst" and self.swap != "control":
                raise UsageError(
                    "One alternative is also the worst, so nothing would be learnt. Try more, or "
                    "give untried=sampled."
                )

    needs_baseline = ("none", "compares each token with its alternatives")
    is_in_reward_units, _needs = True, "asks the reward to score other outputs"

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        if policy.has_turns:
            reason = "it keeps the rest of an output, whose replies would be stale"
            raise NoTurnsError(reason, "credit=counterfactual")
        if settings.swap == "edit" and policy.stopping.has_fixed_length:
            raise UsageError("swap=edit inserts and deletes, and here an output's length is fixed.")
        self._swapper = Swapper(world.mdp, world.host_rewards if world.wrapped else None)
        self._count = min(settings.alternatives, int(policy.tokenizer.allowed.sum()))

    def forward(self, rollout: Rollout) -> Tensor:
        return self._credit(rollout).credit

    def _expected_rollout(self, episodes: Enumerated) -> CreditedRollout:
        return self._credit(episodes.rollout)  # An episode's credit is its own alone.

    def _credit(self, rollout: Rollout) -> CreditedRollout:
        scored = self.policy.score(
            rollout.batch.sources, rollout.tokens, rollout.mask, reads="logits"
        )
        tokens = scored.padded(scored.of_states(lambda logits: logits.topk(self._count).indices))
        log_probs = scored.log_probs_of(tokens)
        chances = log_probs.exp() * rollout.sampled[..., None]
        returns = rollout.rewards.sum(dim=-1)[..., None, None]
        if self.settings.swap == "control":
            return self._controlled(rollout, scored, Alternatives(tokens, log_probs, chances))
        is_tried = (chances > 0) & (tokens != rollout.tokens[..., None])
        own = Written(rollout.tokens, rollout.mask.sum(dim=-1))
        swapped = self._returns(rollout, tokens, is_tried, own, skipped=1)
        if self.settings.swap == "edit":
            comes_next = is_tried & (tokens == rollout.tokens.roll(-1, dims=-1)[..., None])
            for where, skipped in [(is_tried & ~comes_next, 0), (comes_next, 2)]:
                other = self._returns(rollout, tokens, where, own, skipped)
                swapped = swapped.maximum(other).where(where, swapped)
        gains = gap_between(swapped, returns) * is_tried
        credit = -(chances * gains).sum(dim=-1)
        if self.settings.untried == "worst":  # A constant for all tokens would change no gradient.
            gains = gains - gains.amin(dim=-1, keepdim=True)
        alternatives = Alternatives(tokens, log_probs, chances * gains)
        return rollout.extended(CreditedRollout, credit=credit, alternatives=alternatives)

    def _controlled(
        self, rollout: Rollout, scored: Scored, likeliest: Alternatives
    ) -> CreditedRollout:
        """Q(a) is the return of the prefix, a, and the rest of the greedy output.

        It does not depend on what was sampled from there on, so the sampled token's R - Q and the
        alternatives' p Q add up to an unbiased gradient. Other tokens have the mean of those Q.
        """
        tokens, log_probs, chances = likeliest
        best = greedy(self.policy, rollout.batch.sources, rollout.prefixes)
        self.world.played += len(best.tokens)
        samples = tokens.shape[1]
        tails = Written(best.tokens.expand(-1, samples, -1), best.lengths.expand(-1, samples))
        values = self._returns(rollout, tokens, chances > 0, tails, skipped=1)
        gaps = values - values[..., :1]  # So that equal values leave exactly nothing.
        mean = values[..., 0] + (chances * gaps).sum(dim=-1) / chances.sum(dim=-1).clamp(min=1e-12)
        gains, written = values - mean[..., None], rollout.tokens[..., None]
        credit = gap_between(rollout.rewards.sum(dim=-1, keepdim=True), mean)
        unforeseen = credit[..., None] - (gains * (tokens == written)).sum(dim=-1, keepdim=True)
        pairs = [
            (tokens, written),
            (log_probs, scored.log_probs[..., None]),
            (chances * gains, unforeseen),
        ]
        alternatives = Alternatives(*(torch.cat(pair, dim=-1) for pair in pairs))
        return rollout.extended(CreditedRollout, credit=credit, alternatives=alternatives)

    def _returns(
        self, rollout: Rollout, tokens: Tensor, where: Tensor, tails: Written, skipped: int
    ) -> Tensor:
        """For the `tokens` in `where`: the return of the prefix, that token and the tail.

        Past the prefix, the tail loses `skipped` tokens. The result is shaped like `tokens`.
        """
        tried, outputs, *rest = (
            each.flatten(0, 1).cpu().numpy()
            for each in (tokens.where(where, -1), rollout.tokens, *tails)
        )
        examples = rollout.batch.indices.repeat(tokens.shape[1])
        found = self._swapper.returns(examples, outputs, Written(*rest), tried, skipped)
        if self.world.mdp.noise is not None and not self.world.wrapped:
            found += (
                np.linalg.norm(self.world.mdp.noise)
                * torch.randn(found.shape, device="cpu").numpy()
            )
        return to_device(found, self.world.device, rollout.rewards.dtype).view_as(tokens)
