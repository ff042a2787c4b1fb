"""The entry point: parsing, and how errors and warnings reach the user."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import UnionType
from typing import Any, Union, get_args

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from seqgym.cli.commands import COMMANDS
from seqgym.core.errors import PeerLostError, UsageError
from seqgym.core.printing import visible
from seqgym.core.process import let_threads_sleep, tune_allocator
from seqgym.core.storage import DISK_FAULTS

_RULES = ConstructorRegistry()


@_RULES.primitive_rule
def _as_text(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec | None:
    """An option that from Python may also be a function, a path or a list is here just text."""
    if info.type_origin not in (Union, UnionType) or str not in get_args(info.type):
        return None
    return PrimitiveConstructorSpec(
        1, "STR", lambda words: words[0], lambda _: True, lambda default: [str(default)]
    )


def parse(arguments: Sequence[str] | None) -> Callable[[], None]:
    """The command that the arguments ask for. `--help` and a usage error exit."""
    return tyro.cli(
        COMMANDS,
        args=arguments,
        prog="seqgym",
        description=main.__doc__,
        config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
        registry=_RULES,
    )


def main(arguments: Sequence[str] | None = None) -> None:
    """Sequence generation as Gymnasium environments, and agents that train on them."""
    command = parse(arguments)
    tune_allocator()
    let_threads_sleep()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack some characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), _terminated_as_interrupted():
            warnings.showwarning = _show_warning
            command()
    except (UsageError, PeerLostError) as error:
        print(f"seqgym: {visible(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt as interrupt:
        notes = getattr(interrupt, "__notes__", [])
        print(visible(" ".join(["Interrupted.", *notes])), file=sys.stderr)
        sys.exit(128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT))
    except BrokenPipeError:  # As after `| head`. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        if error.errno not in DISK_FAULTS:
            raise
        print(f"seqgym: Cannot write: {visible(str(error))}. Make room.", file=sys.stderr)
        sys.exit(2)


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which is how a scheduler preempts a job."""


@contextmanager
def _terminated_as_interrupted() -> Iterator[None]:
    def interrupt(*_: Any) -> None:
        raise _Terminated

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"seqgym: warning: {visible(str(message))}", file=sys.stderr)
