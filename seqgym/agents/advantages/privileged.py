"""A critic of states that also reads the reference."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from seqgym.agents.advantages.critics import value_head, zeroed
from seqgym.agents.rollouts import Rollout
from seqgym.decoding.policy import Sources
from seqgym.decoding.scored import Scored

_WIDTH = 64
_REACH = 2  # An output is compared with the reference up to so many places out of step.
_FEATURES = 3 * (2 * _REACH + 1) + 8


class PrivilegedCritic(nn.Module):
    """V before each token, from the decoder's state and from how the prefix meets the reference.

    It sees which tokens are equal and not what they are, so what it learns holds for all of them.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.state, self.read = nn.Linear(width, _WIDTH), nn.Linear(_FEATURES, _WIDTH)
        self.memory = nn.LSTM(_WIDTH, _WIDTH, batch_first=True)
        self.value, self.linear = value_head(2 * _WIDTH, _WIDTH), zeroed(nn.Linear(_FEATURES, 1))

    def forward(self, rollout: Rollout, references: Sources, scored: Scored) -> Tensor:
        features = _features(rollout, references, scored)
        steps = (
            (self.read(features) + scored.padded(self.state(scored.hidden))).relu().flatten(0, 1)
        )
        values = self.value(torch.cat([steps, self.memory(steps)[0]], dim=-1))
        return (values.view_as(rollout.mask) + self.linear(features)[..., 0]) * rollout.mask


@torch.no_grad()
def _features(rollout: Rollout, references: Sources, scored: Scored) -> Tensor:
    """`[sources, samples, time, features]`. None depends on its step's token, or a later one."""
    tokens, steps = rollout.tokens, rollout.mask.shape[-1]
    times = torch.arange(steps, device=tokens.device)
    lengths = references.lengths[:, None, None]
    places = times[:, None] + torch.arange(-_REACH, _REACH + 1, device=tokens.device)
    is_real = ((places >= 0) & (places < lengths))[:, None]
    near = references.tokens[:, places.clamp(0, references.tokens.shape[1] - 1)]
    near = near[:, None].expand(*tokens.shape, -1)
    matches = (near == tokens[..., None]) & is_real
    occurs = (tokens[..., None] == references.tokens[:, None, None]).any(dim=-1, keepdim=True)
    found = torch.cat([matches, occurs], dim=-1).float()
    is_exact = matches[..., _REACH, None].cumprod(dim=-2)
    so_far = [
        found,
        found.cumsum(dim=-2) / lengths[..., None],
        is_exact,
        rollout.rewards.cumsum(-1)[..., None],
    ]
    clock = [times / lengths, (lengths - times).clamp(-3, 3) / 3, 1 / lengths, times == 0]
    parts = [
        pad(torch.cat(so_far, dim=-1)[:, :, :-1], (0, 0, 1, 0)),
        scored.log_probs_of(near).exp() * is_real,
        *(each.expand_as(tokens)[..., None] for each in clock),
    ]
    return torch.cat(parts, dim=-1)
