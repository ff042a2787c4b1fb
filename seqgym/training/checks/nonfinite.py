"""Finding the example that made a loss or its gradient infinite, or not a number."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from seqgym.agents.rollouts import Batch
from seqgym.agents.splitting import take
from seqgym.core.errors import UsageError
from seqgym.envs.mdp import MDP
from seqgym.rewards.completions import describe_example


def not_finite(update: int, culprit: str = "", agent: str = "") -> UsageError:
    """`agent` is named if it is a user's."""
    whose = f" of the agent {agent}" if agent else ""
    return UsageError(
        f"The loss{whose}, its gradient or the step is not finite at update {update}{culprit}. "
        "No saved weight has come from it. Start a new run with a lower learning_rate, or with "
        "smaller rewards."
    )


def describe_nonfinite(
    experience: Any, batch: Batch, mdp: MDP, is_finite: Callable[[Any], bool]
) -> str:
    """The end of a sentence that names the example. `is_finite` tries one source's experience."""
    own = getattr(experience, "batch", None)  # A replayed rollout has an earlier one.
    indices = (own if isinstance(own, Batch) else batch).indices
    faulty = []
    with suppress(Exception):  # An agent's experience need not be divisible by source.
        faulty = [i for row, i in enumerate(indices) if not is_finite(take(experience, np.r_[row]))]
    first = int((faulty or indices)[0])
    named = describe_example(mdp.examples[first], first, mdp.split)
    if not faulty:
        return f", on the batch of the examples {', '.join(map(str, indices))}, the first {named}"
    if len(faulty) == len(indices) > 1:
        return f", on every example of the batch, such as {named}"
    return f", on {named}" + f" and {len(faulty) - 1} more of the batch" * (len(faulty) > 1)
