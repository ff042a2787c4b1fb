"""Checks, before anything is trained, that the data has references just where they are needed."""

from seqgym.config.run_config import Phase
from seqgym.core.errors import UsageError

_KEYS = ("mle_weight", "add_reference")


def require_no_references(agent: Phase, warm_start: Phase | None) -> None:
    if agent.kind.imitates or agent.kind.reads_references:
        raise _missing(f"The agent {agent.agent}", "Use one that learns from rewards, such as grpo")
    for key in _KEYS:
        if value := getattr(agent.settings, key, None):
            raise _missing(f"{key}={str(value).lower()}", "Leave it out")
    if warm_start:
        raise _missing("The warm start", "Start from --model hf:NAME or --init RUN instead")


def _missing(who: str, advice: str) -> UsageError:
    return UsageError(f"{who} needs references, and the data has none. {advice}.")
