"""A hash of what a user's function, class or object does, which changes when they edit it.

It covers the compiled code, and the helpers and values that this names, as far as libraries.
Comments and the rest of the file do not count. Nor does a value that the code itself changes, such
as a cache or a counter.
"""

import dis
import hashlib
import re
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from importlib import import_module
from importlib.util import find_spec, resolve_name
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from seqgym.core.plugins import name_of
from seqgym.core.storage import digest

_LIBRARY_FOLDERS = (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),)
_LIBRARIES = ("seqgym", "gymnasium", "torch")
_CHANGING = re.compile(r"append|extend|insert|add|update|setdefault|pop|clear|remove|[a-z]+_")
_CONSTRUCTORS = ("__init__", "__post_init__")
_PLAIN = (str, bytes, Number, PurePath, Enum, range)
_LOADS = ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")


def fingerprint(part: Any) -> str:
    walk, known = _Walk(name_of(part).partition(".")[0]), -1
    while known < len(walk.named):  # Code that is met late may name more of an object met early.
        known, facts = len(walk.named), [*walk.facts(part)]
    return digest([fact for fact in facts if walk.state.isdisjoint(fact[0])])[:16]


def _as_text(value: Any) -> str | None:
    if isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray) and value.dtype != object:
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, re.Pattern):
        return repr((value.pattern, value.flags))
    return repr(value) if isinstance(value, _PLAIN) else None


class _Walk:
    def __init__(self, package: str) -> None:
        """The part's own `package` is followed even where it is installed as a library."""
        self._package = package
        self.named = {"_saved_kwargs"}  # The arguments of one of Gymnasium's wrappers.
        self.state: set[str] = set()
        """The names of the values that the code changes."""

    def facts(self, part: Any) -> Iterator[tuple[tuple[str, ...], str]]:
        """Each value that the part depends on, after the names of the data that it lies in."""
        waiting: deque[tuple[tuple[str, ...], Any]] = deque([((), part)])
        seen = {}
        while waiting:
            path, value = waiting.popleft()
            if (text := _as_text(value)) is None and id(value) not in seen:
                seen[id(value)] = value  # It is held, so that no other object gets its id.
                for name, each in self._within(value):
                    is_code = isinstance(each, FunctionType | ModuleType | type)
                    waiting.append((path if is_code or not name else (*path, name), each))
            yield path, text or str(getattr(value, "__name__", type(value).__name__))

    def _within(self, value: Any) -> Iterator[tuple[str, Any]]:
        """What the value depends on, each with its name if it has one."""
        if isinstance(value, Mapping):
            pairs = sorted(value.items(), key=lambda pair: _as_text(pair[0]) or "")
            yield from (("", each) for pair in pairs for each in pair)
        elif isinstance(value, list | tuple | set | frozenset):
            ordered = value if isinstance(value, list | tuple) else sorted(value, key=repr)
            yield from (("", each) for each in ordered)
        elif isinstance(value, CodeType):
            arguments = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
            yield "", (value.co_code, value.co_names, value.co_consts, arguments)
        elif isinstance(value, partial):
            yield "", (value.func, value.args, value.keywords)
        elif isinstance(value, MethodType):
            yield "", (value.__func__, value.__self__)
        elif isinstance(value, FunctionType) and self._is_own(value.__module__):
            yield from self._of_function(value)
        elif isinstance(value, type):
            yield from self._members(value)
        elif isinstance(value, property) or hasattr(value, "__wrapped__"):
            yield "", value.fget if isinstance(value, property) else value.__wrapped__
        elif not isinstance(value, ModuleType) or self._is_own(value.__name__):
            yield from self._of_object(value)

    def _of_function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        code = function.__code__
        yield "", (code, function.__defaults__, function.__kwdefaults__)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                yield name, cell.cell_contents
        for name in sorted(self._read(code) & function.__globals__.keys()):
            yield name, function.__globals__[name]
        for name in _imported(code):
            with suppress(ImportError, ValueError):
                name = resolve_name(name, function.__globals__.get("__package__"))
                spec = find_spec(name.partition(".")[0])
                if spec and self._is_own(name, spec.origin):
                    yield "", import_module(name)

    def _members(self, kind: type) -> Iterator[tuple[str, Any]]:
        yield "", [base.__name__ for base in kind.__mro__]
        for base in (each for each in kind.__mro__ if self._is_own(each.__module__)):
            for name, member in vars(base).items():
                if isinstance(member, FunctionType):
                    self._read(member.__code__)
                if isinstance(member, FunctionType) or not name.startswith("__"):
                    yield name, member

    def _of_object(self, value: Any) -> Iterator[tuple[str, Any]]:
        """Its class, the functions that it holds, and the attributes that the code names."""
        yield from self._members(type(value))
        if not type(value).__module__.startswith("seqgym."):
            holds_code = not isinstance(value, ModuleType)
            slots = self.named.intersection(getattr(type(value), "__slots__", ()))
            held = {name: getattr(value, name, None) for name in slots}
            for name, each in sorted({**held, **getattr(value, "__dict__", {})}.items()):
                if name in self.named or (holds_code and isinstance(each, FunctionType | partial)):
                    yield name, each

    def _read(self, code: CodeType) -> set[str]:
        """Note the names in it and in its inner functions. Returns those of global values."""
        self.named.update(code.co_names)
        steps = [*dis.get_instructions(code)]
        self.state.update(_changed(code, steps) if code.co_name not in _CONSTRUCTORS else ())
        inner = (self._read(each) for each in code.co_consts if isinstance(each, CodeType))
        return {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}.union(*inner)

    def _is_own(self, module: str | None, file: str | None = None) -> bool:
        package = (module or "").partition(".")[0]
        if package in _LIBRARIES or package in sys.stdlib_module_names:
            return False
        file = file or getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return package == self._package or not file.startswith(_LIBRARY_FOLDERS)


def _imported(code: CodeType) -> Iterator[str]:
    """The modules that a function imports only when it runs."""
    steps = [*dis.get_instructions(code)]
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME" and isinstance(level.argval, int):
            yield "." * level.argval + step.argval


def _changed(code: CodeType, steps: list[dis.Instruction]) -> Iterator[str]:
    """The names in `calls += 1`, `self.calls = 0`, `cache[key] = value` and `seen.add(text)`."""
    loaded: dict[tuple, str] = {}  # By where its expression begins in the source.
    for step in steps:
        start = (step.positions.lineno, step.positions.col_offset) if step.positions else ()
        is_nonlocal = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        is_method = step.opname in ("LOAD_METHOD", "LOAD_ATTR") and _CHANGING.fullmatch(step.argval)
        if is_nonlocal or step.opname in ("STORE_GLOBAL", "STORE_ATTR"):
            yield step.argval
        elif (is_method or step.opname == "STORE_SUBSCR") and start in loaded:
            yield loaded[start]
        elif step.opname in _LOADS:
            loaded[start] = step.argval
