"""Return decomposition, as in RUDDER (Arjona-Medina et al. 2019)."""

from typing import Any

import torch
from torch import Tensor, nn

from seqgym.agents.advantages.base import CreditScheme
from seqgym.agents.advantages.critics import value_head
from seqgym.agents.credit import whole_return
from seqgym.agents.losses import per_length
from seqgym.agents.rollouts import CreditedRollout, Rollout
from seqgym.agents.world import World
from seqgym.decoding.policy import Policy

_WIDTH = 64


class Rudder(CreditScheme):
    """A network g predicts the return from each prefix, and a token gets g_t - g_(t-1).

    What is left of the return is spread evenly, so an episode's credit sums to its return.
    """

    capturable = is_in_reward_units = True
    _needs = "trains a network on the policy's hidden states"

    def __init__(self, settings: Any, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        self.start = value_head(policy.model.width, _WIDTH)
        self.state = nn.Linear(policy.model.width, _WIDTH)
        self.token = nn.Embedding(len(policy.tokenizer), _WIDTH)
        self.memory = nn.LSTM(_WIDTH, _WIDTH, batch_first=True)
        self.change = value_head(2 * _WIDTH, _WIDTH)

    def forward(self, rollout: Rollout) -> Tensor:
        _, changes = self._predicted(rollout)
        left = whole_return(rollout.rewards - changes)
        return changes + per_length(left, rollout.mask)

    def loss(self, rollout: CreditedRollout) -> Tensor:
        start, changes = self._predicted(rollout)
        return (start + changes.cumsum(dim=-1) - whole_return(rollout.rewards)).square()

    def _predicted(self, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """g before the first token, and what each token adds to it."""
        scored = self.score(rollout)
        hidden = scored.padded(scored.hidden.float())
        steps = (self.state(hidden).tanh() * self.token(rollout.tokens)).flatten(0, 1)
        changes = self.change(torch.cat([steps, self.memory(steps)[0]], dim=-1))
        # Scaled so that one step of the optimizer moves g about as far at any length.
        changes = changes.view_as(rollout.mask) * rollout.mask / self.policy.max_length**0.5
        return self.start(hidden[:, :, 0]), changes
