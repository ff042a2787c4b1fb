"""From specs (`name:key=value,...`), TOML tables and keywords to checked, frozen dataclasses."""

import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from seqgym.core.errors import UsageError, unknown

T = TypeVar("T")
_NEAR = 1024


@dataclass(frozen=True)
class Bounds:
    """The range of a numeric setting, attached to its type with `Annotated`."""

    low: float
    high: float = math.inf
    low_included: bool = True

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and (self.low_included or value != self.low)

    def wanted(self, value: object) -> str:
        """In words, for one who gave that value. A far limit is named only if it was passed."""
        with suppress(ValueError):
            if float(str(value)) > self.high > _NEAR:
                return f"of at most {self.high:,}"
        if self.high <= _NEAR:
            return f"from {self.low} to {self.high}"
        return f"of at least {self.low}" if self.low_included else f"above {self.low}"


Count = Annotated[int, Bounds(1, 10**12)]
Natural = Annotated[int, Bounds(0, 10**12)]
Many = Annotated[int, Bounds(1, 1_000_000)]
"""Of things that are in memory together."""
Few = Annotated[int, Bounds(1, 4096)]
"""Of things that multiply the work of a whole batch, such as a source's samples."""
Several = Annotated[int, Bounds(2, 4096)]
Depth = Annotated[int, Bounds(1, 256)]
Width = Annotated[int, Bounds(1, 65_536)]
Length = Annotated[int, Bounds(1, 131_072)]
Seed = Annotated[int, Bounds(0, 2**64)]
Positive = Annotated[float, Bounds(0, low_included=False)]
NonNegative = Annotated[float, Bounds(0)]
Share = Annotated[float, Bounds(0, 1)]

_DESCRIPTIONS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Mapping: "a dictionary",
    Iterable: "a list of rows",
    Sequence: "a list",
    Callable: "a function",
    os.PathLike: "a path",
}


def parse_keys(text: str) -> dict[str, str]:
    """Read `key=value,key=value`."""
    values: dict[str, str] = {}
    for item in filter(None, map(str.strip, text.split(","))):
        key, equals, value = map(str.strip, item.partition("="))
        if not equals:
            raise UsageError(f"Cannot read {item!r} in {text!r}: write key=value,key=value.")
        if key in values:
            raise UsageError(f"The key {key!r} appears twice in {text!r}: keep one.")
        values[key] = value
    return values


def parse_spec(spec: str) -> tuple[str, dict[str, str]]:
    """Read `name` or `name:key=value,key=value`."""
    name, _, keys = spec.partition(":")
    return name.strip(), parse_keys(keys)


def choose(kind: str, name: str, choices: Mapping[str, T]) -> T:
    """`choices[name]`, or an error that offers the nearest name."""
    if not isinstance(name, str) or name not in choices:
        raise unknown(kind, name, choices)
    return choices[name]


def build(cls: type[T], values: Mapping[str, Any], owner: str) -> T:
    """The dataclass `cls` from `values`. Text is converted; `owner` is named in errors."""
    return build_each([cls], values, owner)[0]


def require_default(settings: Any, key: str, needs: str) -> None:
    """Refuse a key that was set and would have no effect."""
    if (value := getattr(settings, key)) != getattr(type(settings), key):
        raise UsageError(f"{key}={value} would have no effect: it needs {needs}.")


def key_names(cls: Any) -> list[str]:
    return [field.name for field in fields(cls)]


def build_each(
    classes: list[Any], values: Mapping[str, Any], owner: str, unchecked: Mapping | None = None
) -> list[Any]:
    """Several dataclasses from one flat table: each takes the keys that are its fields.

    `unchecked` are further fields of them all, which are taken as they are.
    """
    known = [key for cls in classes for key in key_names(cls)]
    for key in values:
        if key not in known:
            raise unknown(f"{owner} key", key, known)
    built = []
    for cls in classes:
        for field in fields(cls):
            if field.default is field.default_factory is MISSING and field.name not in values:
                raise UsageError(f"{owner} needs the key {field.name}, which has no default.")
        hints = get_type_hints(cls, include_extras=True)
        keys = [field.name for field in fields(cls) if field.name in values]
        own = {key: checked(key, values[key], hints[key]) for key in keys}
        built.append(cls(**own, **unchecked or {}))
    return built


def checked(key: str, value: Any, hint: Any) -> Any:
    """`value` as the type `hint`, or an error that says what `key` takes."""
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    for option in options:
        try:
            return _convert(value, option)
        except (TypeError, ValueError, OverflowError):
            continue
    kinds = [option for option in options if option is not NoneType]
    if len(kinds) == 1 and get_origin(kinds[0]) is Literal:
        raise unknown(key, value, get_args(kinds[0]))
    wanted = " or ".join(_describe(kind, value) for kind in kinds)
    raise UsageError(f"{key} must be {wanted}, not {value!r}.")


def _convert(value: Any, hint: Any) -> Any:
    origin = get_origin(hint) or hint
    if origin is Any:
        return value
    if origin is Annotated:
        kind, bounds = get_args(hint)
        if (number := _convert(value, kind)) in bounds:
            return number
    elif origin is Literal:
        if value in get_args(hint):
            return value
    elif origin is bool:
        return bool(["false", "true"].index(str(value).lower()))
    elif origin in (int, float):
        kind = numbers.Integral if origin is int else numbers.Real
        is_number = isinstance(value, kind | str) and not isinstance(value, bool)
        if is_number and math.isfinite(float(value)):
            return origin(value)
    elif origin is tuple:
        if isinstance(value, list | tuple):
            return tuple(checked("item", item, get_args(hint)[0]) for item in value)
    elif isinstance(value, origin):
        return value
    raise ValueError(value)


def _describe(hint: Any, value: object = None) -> str:
    origin = get_origin(hint) or hint
    if origin is Annotated:
        kind, bounds = get_args(hint)
        return f"{_describe(kind)} {bounds.wanted(value)}"
    if origin is tuple:
        item = get_args(hint)[0]
        return (
            "a list of names"
            if get_origin(item) is UnionType
            else f"a list, each {_describe(item)}"
        )
    if origin is Literal:
        return " or ".join(map(repr, get_args(hint)))
    return _DESCRIPTIONS.get(origin, f"a {origin.__name__}")
