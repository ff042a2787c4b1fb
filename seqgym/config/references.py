"""Checks, before anything is trained, that the data has references just where they are needed."""

from seqgym.config.run_config import Phase
from seqgym.core.errors import UsageError

_KEYS = ("mle_weight", "add_reference")
_LEARN_FROM_REWARDS = "Use one that learns from rewards, such as grpo"


def need_for_references(agent: Phase, warm_start: Phase | None) -> UsageError | None:
    """The error for data that has none, if the run needs them."""
    if agent.kind.imitates or agent.kind.reads_references:
        return _missing(f"The agent {agent.agent}", _LEARN_FROM_REWARDS)
    for key in _KEYS:
        if value := getattr(agent.settings, key, None):
            return _missing(f"{key}={str(value).lower()}", "Leave it out")
    if warm_start:
        return _missing("The warm start", "Start from --model hf:NAME or --init RUN instead")
    return None


def _missing(who: str, advice: str) -> UsageError:
    return UsageError(f"{who} needs references, and the data has none. {advice}.")
