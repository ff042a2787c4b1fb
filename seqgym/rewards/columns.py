"""Which columns of a user's data their reward functions read."""

import dis
import inspect
from collections.abc import Iterable

from seqgym.data.grouping import ANY_COLUMN
from seqgym.metrics.base import Metric
from seqgym.rewards.function import BatchedFunction, FunctionMetric, MetricFunction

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
    names = {"references", *columns}
    for part in parts:
        if isinstance(part, BatchedFunction):
            parameters = inspect.signature(part.function).parameters
            code = getattr(inspect.unwrap(part.function), "__code__", None)
            reads = not names.isdisjoint([*parameters, *(code.co_consts if code else ())])
        elif isinstance(part, FunctionMetric):
            code = getattr(inspect.unwrap(part.function), "__code__", None)
            is_plain = code and code.co_argcount > 1 and not inspect.ismethod(part.function)
            reads = not (code and is_plain) or _may_read(part.function, code.co_varnames[1])
        else:
            reads = part.needs_references
        if reads:
            return True
    return False


def is_blank(cell: object) -> bool:
    """As a reader finds it where a row has no reference. NaN is unequal to itself."""
    return cell is None or cell != cell or not str(cell).strip("[] \t\r\n")


def _may_read(function: MetricFunction, variable: str) -> bool:
    if not inspect.isfunction(function := inspect.unwrap(function)):
        return True
    operands = (each.argval for each in dis.get_instructions(function))
    return any(variable in (each if type(each) is tuple else [each]) for each in operands)
