"""Users' own parts, and the one rule for naming any part.

An agent, credit scheme, baseline, model, metric or callback is given as a built-in name, as a
dotted path, or as the object itself. Only what a user gives is imported, never what a folder holds.
"""

import importlib
import inspect
import sys
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, is_dataclass, make_dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeGuard

from seqgym.core.errors import PeerLostError, UsageError, unknown
from seqgym.core.settings import choose

_SCALARS = (bool, int, float, str)


@dataclass(frozen=True)
class NoKeys:
    """The settings of a part that has none."""


def is_path(name: object) -> TypeGuard[str]:
    """Whether it names a user's code. No built-in name has a dot."""
    return isinstance(name, str) and "." in name


def name_of(part: Any) -> str:
    """The dotted path of a class or a function, or of the class of any other object."""
    if isinstance(part, partial):
        given = [f"{k}={v}" for k, v in part.keywords.items() if isinstance(v, _SCALARS)]
        return f"{name_of(part.func)}({' '.join(given)})"
    named = part if hasattr(part, "__qualname__") else type(part)
    return f"{getattr(named, '__module__', None) or 'builtins'}.{named.__qualname__}"


def is_same_part(stored: str, name: str, code: Any) -> bool:
    """Whether a part that is given under `name` is the one that a folder calls `stored`.

    A class may have several paths, and a script's own code is in `__main__` only while it runs.
    """
    if not (is_path(stored) and is_path(name)):
        return stored == name
    if stored in (name, name_of(code)):
        return True
    if stored.startswith("__main__.") or name.startswith("__main__."):
        return _last(stored) == _last(name)
    module, _, attribute = stored.rpartition(".")
    return module in sys.modules and vars(sys.modules[module]).get(attribute) is code


def _last(name: str) -> str:
    path, *arguments = name.partition("(")
    return path.rpartition(".")[2] + "".join(arguments)


def find(kind: str, given: Any, built_ins: Mapping[str, Any]) -> tuple[str, Any]:
    """The name of a part, and the class, function or object that it is."""
    if is_path(given):
        part = _imported(kind, given)
    elif isinstance(given, str) or not callable(given):
        return given, choose(kind, given, built_ins)
    else:
        part = given
    own = (name for name, built_in in built_ins.items() if built_in is part)
    return next(own, given if isinstance(given, str) else name_of(part)), part


def import_from_here() -> None:
    """A console script does not look in the current folder. It comes last, to shadow nothing."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    importlib.invalidate_caches()


def _imported(kind: str, path: str) -> Any:
    module_name, _, name = path.rpartition(".")
    if name == "py" or not all(part.isidentifier() for part in path.split(".")):
        example = f"my_{kind}"
        raise UsageError(
            f"Cannot read the {kind} {path!r}. For Mine in the file {example}.py, write "
            f"{example}.Mine." + " The name of a recipe file ends in .toml." * (kind == "agent")
        )
    import_from_here()
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The user's module was found, and its traceback shows what it lacks.
        raise UsageError(
            f"Cannot import the {kind} {path}: there is no module {error.name!r} in the current "
            "folder or on PYTHONPATH."
        ) from None
    if not hasattr(module, name):
        names = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
        raise unknown(f"{kind} of {module_name}", name, names)
    return getattr(module, name)


def not_given(kind: str, name: str, how: str) -> UsageError:
    """The error for a user's part that a folder names. `how` says how to give it again."""
    return UsageError(
        f"The folder's {kind} {name} is not one of seqgym's, and a folder never gets to import "
        f"code. If you trust that code, give it again: {how}."
    )


def declared_keys(name: str, part: Any) -> type:
    """The dataclass `Settings` of a class."""
    settings = part.Settings
    is_marked = "__dataclass_fields__" in vars(settings) or not inspect.get_annotations(settings)
    if not (is_dataclass(settings) and is_marked):
        raise UsageError(f"The Settings of {name} must be marked @dataclass(frozen=True).")
    return part.Settings


def declares(part: object, promise: str) -> bool:
    """Whether the part's own class sets that flag. A subclass may have changed anything."""
    return bool(vars(type(part)).get(promise))


def takes(function: Any, arguments: int) -> bool:
    """Whether it can be called with so many."""
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature to check.
        pass
    return True


def parameters_of(part: Callable) -> dict[str, inspect.Parameter]:
    """Those that can be given by name. A class that takes `**kwargs` has its parent's too."""
    found: dict[str, inspect.Parameter] = {}
    for each in part.__mro__[:-1] if isinstance(part, type) else [part]:
        parameters = inspect.signature(each).parameters.values()
        named = (p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        found = found | {p.name: p for p in named if p.name not in found}
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return found


def keys_from_signature(part: Callable, skipped: Collection[str]) -> type:
    """A dataclass of the parameters that are numbers, text or true and false, less `skipped`."""
    by_name = {kind.__name__: kind for kind in _SCALARS}
    keys: list[Any] = []
    for name, parameter in parameters_of(part).items():
        default, hint = parameter.default, parameter.annotation
        hinted = getattr(hint, "__name__", str(hint)).removesuffix(" | None")
        kind: Any = by_name.get(hinted, type(default))
        if name in skipped or kind not in _SCALARS:
            continue
        if default is parameter.empty:
            keys.append((name, kind))
        else:
            keys.append((name, kind | None if default is None else kind, default))
    return make_dataclass("Settings", keys, frozen=True, kw_only=True)


def attribute_error(error: BaseException, culprit: str, where: str = "") -> None:
    """Note on an error which of the user's parts it came from, for `explained` to tell."""
    error.add_note(f"{culprit} failed{where}.")
    vars(error).setdefault("seqgym_blame", error.__notes__[-1])


def advise(error: BaseException, advice: str) -> None:
    """What `explained` adds, if the error was blamed on a user's part."""
    vars(error)["seqgym_advice"] = advice


@contextmanager
def attributing_errors(kind: str, name: str) -> Iterator[None]:
    """A block that runs a part. If that is a user's, any error in it is noted as the part's."""
    try:
        yield
    except (UsageError, PeerLostError):
        raise
    except Exception as error:
        if is_path(name):
            attribute_error(error, f"The {kind} {name}", _line_of(error, name))
        raise


def _line_of(error: Exception, name: str) -> str:
    """The last line of the part's own module that ran."""
    module = name.partition("(")[0]
    places = [
        f" at line {line} of {Path(frame.f_code.co_filename).name}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if module.startswith(f"{frame.f_globals.get('__name__')}.")
    ]
    return places[-1] if places else ""


@contextmanager
def explained() -> Iterator[None]:
    """Turns an error that was blamed on a user's part into a `UsageError`, with it as the cause."""
    try:
        yield
    except Exception as error:
        if not (note := vars(error).get("seqgym_blame")):
            raise
        cause = error if isinstance(error, UsageError) else f"It raised {error!r}."
        advice = vars(error).get("seqgym_advice", "")
        raise UsageError(f"{note} {cause} {advice}".rstrip()) from error
