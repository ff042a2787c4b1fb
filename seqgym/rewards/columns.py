"""Which columns of a user's data their reward functions read."""

import dis
import inspect
from collections.abc import Iterable

from seqgym.data.grouping import ANY_COLUMN
from seqgym.metrics.base import Metric
from seqgym.rewards.function import BatchedFunction, MetricFunction

_NOT_COLUMNS = {"prompts", "completions", "completion_ids", "references"}


def columns_read(parts: Iterable[Metric]) -> tuple[str, ...]:
    """Those that a batched function names, and any if it may look into its `**kwargs`."""
    names = set()
    for function in (part.function for part in parts if isinstance(part, BatchedFunction)):
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is not parameter.VAR_KEYWORD:
                names.add(name)
            elif _may_read(function, name):
                names.add(ANY_COLUMN)
    return tuple(sorted(names - _NOT_COLUMNS))


def _may_read(function: MetricFunction, variable: str) -> bool:
    if not inspect.isfunction(function := inspect.unwrap(function)):
        return True
    operands = (each.argval for each in dis.get_instructions(function))
    return any(variable in (each if type(each) is tuple else [each]) for each in operands)
