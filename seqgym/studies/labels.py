"""The names under which a study shows its agents."""

import os
from collections.abc import Iterable, Mapping

from seqgym.agents.registry import AGENTS
from seqgym.config.options import DEFAULT_AGENT
from seqgym.core.errors import UsageError, unknown
from seqgym.core.plugins import name_of
from seqgym.studies.options import Spec, split_label

WARM_START = "warm start"


def labelled(agents: Iterable[Spec] | Mapping[str, Spec]) -> dict[str, Spec]:
    """Each spec under its label, which is by default the spec as it would be typed."""
    found: dict[str, Spec] = {}
    for given, spec in agents.items() if isinstance(agents, Mapping) else map(split_label, agents):
        label = as_typed(spec) if given is None else given
        if not (isinstance(label, str) and label.strip() and isinstance(spec, Spec) and spec):
            raise UsageError(
                f"Cannot read the agent {label!r}: {spec!r}. Give a label and a spec, as in "
                "Ours=reinforce:credit=to-go."
            )
        if label in (*found, WARM_START):
            raise UsageError(f"The agent {label} is named twice: keep one, or give it a label.")
        found[label] = spec
    return found


def label_named(name: str, agents: Mapping[str, Spec]) -> str:
    """That of the agent with that label, or else with that spec."""
    matches = [name] if name in agents else [k for k in agents if as_typed(agents[k]) == name]
    if not matches:
        raise UsageError(f"In --against: {unknown('agent', name, agents)}")
    return matches[0]


def as_typed(spec: object) -> str:
    if isinstance(spec, Mapping):
        name = as_typed(spec.get("name", DEFAULT_AGENT))
        keys = ",".join(f"{key}={as_typed(value)}" for key, value in spec.items() if key != "name")
        return f"{name}{',' if ':' in name else ':'}{keys}" if keys else name
    if isinstance(spec, str | os.PathLike):
        return os.fspath(spec)
    if not callable(spec):
        return str(spec)
    return next((name for name, kind in AGENTS.items() if kind is spec), name_of(spec))
