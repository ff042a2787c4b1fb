"""A shortcut for the CPU: a source whose advantages are all 0 need not be scored."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from seqgym.agents.base import Loss
from seqgym.agents.losses import has_any
from seqgym.agents.rollouts import CreditedRollout
from seqgym.agents.splitting import take

LossMethod = Callable[[Any, CreditedRollout], Loss]


def skipping_idle_sources(loss: LossMethod) -> Any:
    """The same loss and gradient, for an agent whose only term is weighted by the advantages."""

    @wraps(loss)
    def of_the_others(agent: Any, rollout: CreditedRollout) -> Loss:
        has_other_terms = agent.settings.mle_weight or agent.estimator.has_loss
        is_plain = agent._reads == "log_probs" and not rollout.age and rollout.prefixes is None
        if has_other_terms or not (is_plain and agent.policy.takes_shortcuts):
            return loss(agent, rollout)
        others = rollout.alternatives
        advantages = rollout.advantages if others is None else others.advantages.any(dim=-1)
        is_used = has_any(advantages, rollout.mask).numpy()
        rows = np.flatnonzero(is_used) if is_used.any() else np.zeros(1, np.int64)
        value, logs = loss(agent, take(rollout, rows))
        return Loss(value * len(rows) / len(is_used), logs)

    return of_the_others
