"""Which columns of a user's data their reward functions read."""

import dis
import inspect
from collections.abc import Iterable
from itertools import pairwise

from seqgym.data.grouping import ANY_COLUMN
from seqgym.metrics.base import Metric
from seqgym.rewards.function import BatchedFunction, Function, MetricFunction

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


def reads_references(parts: Iterable[Metric], columns: Iterable[str] = ()) -> bool:
    """Whether any of the metrics may look at them, also under the names of those `columns`."""
    return any(_reads_references(part, {"references", *columns}) for part in parts)


def _reads_references(metric: Metric, names: set[str]) -> bool:
    """A function whose code cannot be seen may do so, and so may one that hands its keywords on."""
    if not isinstance(metric, Function):
        return metric.needs_references
    if not inspect.isfunction(function := inspect.unwrap(metric.function)):
        return True
    parameters = [*inspect.signature(function).parameters]
    if not isinstance(metric, BatchedFunction):
        return _may_read(function, parameters[min(1, len(parameters) - 1)])
    steps = pairwise(dis.get_instructions(function))
    uses = (later for each, later in steps if each.argval == parameters[-1])
    is_handed_on = any(each.opname != "LOAD_CONST" and each.argval != "get" for each in uses)
    return is_handed_on or not names.isdisjoint([*parameters, *function.__code__.co_consts])


def is_blank(cell: object) -> bool:
    """As a reader finds it where a row has no reference. NaN is unequal to itself."""
    return cell is None or cell != cell or not str(cell).strip("[] \t\r\n")


def _may_read(function: MetricFunction, variable: str) -> bool:
    if not inspect.isfunction(function := inspect.unwrap(function)):
        return True
    operands = (each.argval for each in dis.get_instructions(function))
    return any(variable in (each if type(each) is tuple else [each]) for each in operands)
