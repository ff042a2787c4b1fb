"""Checks, before anything is trained, that the data has references just where they are needed."""

from seqgym.config.run_config import Phase
from seqgym.core.errors import InapplicableError, NoTurnsError, UsageError

_KEYS = ("mle_weight", "add_reference")
_LEARN_FROM_REWARDS = "Use one that learns from rewards, such as grpo"


def need_for_references(
    agent: Phase, warm_start: Phase | None, has_turns: bool = False
) -> UsageError | None:
    """The error for data that has none, if the run needs them. Those of a game are transcripts."""

    def missing(who: str, advice: str) -> UsageError:
        lack = "transcripts, and the game" if has_turns else "references, and the data"
        return InapplicableError(f"{who} needs {lack} has none. {advice}.")

    if has_turns and agent.kind.reads_references:
        raise NoTurnsError("it needs one reference for each source", f"The agent {agent.agent}")
    if has_turns and getattr(agent.kind, "is_global", False):
        raise NoTurnsError("it trains scores for a search", f"The agent {agent.agent}")
    if agent.kind.imitates or agent.kind.reads_references:
        return missing(f"The agent {agent.agent}", _LEARN_FROM_REWARDS)
    for key in _KEYS:
        if value := getattr(agent.settings, key, None):
            return missing(f"{key}={str(value).lower()}", "Leave it out")
    if warm_start:
        return missing("The warm start", "Start from --model hf:NAME or --init RUN instead")
    return None
