"""Checks, before anything is trained, that the data has references just where they are needed."""

import warnings

from seqgym.config.run_config import Environment, Phase
from seqgym.core.errors import UsageError
from seqgym.core.printing import shortened
from seqgym.data.user_data import UserDataWithColumns
from seqgym.huggingface import is_pretrained

_KEYS = ("mle_weight", "add_reference")


def require_no_references(agent: Phase, warm_start: Phase | None) -> None:
    if agent.kind.imitates or agent.kind.reads_references:
        raise _missing(f"The agent {agent.agent}", "Use one that learns from rewards, such as grpo")
    for key in _KEYS:
        if value := getattr(agent.settings, key, None):
            raise _missing(f"{key}={str(value).lower()}", "Leave it out")
    if warm_start:
        raise _missing("The warm start", "Start from --model hf:NAME or --init RUN instead")


def warn_if_references_are_a_guess(env: Environment) -> None:
    """In data made for TRL, a column of short answers would set a cap that cuts every reply."""
    source, keywords = env.source, env.keywords
    is_guess = isinstance(source, UserDataWithColumns) and source.target is None
    is_unused = not any(part.needs_references for part in env.mdp.judge.parts)
    if is_guess and is_unused and is_pretrained(keywords.tokenizer) and not keywords.max_length:
        example = shortened(env.mdp.examples[0].references[0])
        warnings.warn(
            f"The data is read as having references, such as {example!r}, and they limit outputs "
            f"to {env.mdp.task.max_length} tokens. If they are only for your reward to read, give "
            "target=none. For longer outputs, set max_length.",
            stacklevel=2,
        )


def _missing(who: str, advice: str) -> UsageError:
    return UsageError(f"{who} needs references, and the data has none. {advice}.")
