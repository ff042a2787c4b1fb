"""Examples from parallel text."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from seqgym.data.examples import Example
from seqgym.data.lines import read_lines
from seqgym.data.rows import to_examples
from seqgym.errors import UsageError


def read_parallel(source: Path, targets: Sequence[Path]) -> list[Example]:
    """One sentence per line; each target file gives one reference."""
    sources, columns = read_lines(source), [read_lines(target) for target in targets]
    for target, column in zip(targets, columns, strict=True):
        if len(column) != len(sources) and _filled(column) != _filled(sources):
            raise UsageError(
                f"{source} has {len(sources)} lines and {target} has {len(column)}. "
                "Parallel files need one line for each pair."
            )
    rows = enumerate(zip_longest(sources, *columns, fillvalue=""), 1)
    return to_examples(((n, row[0], row[1:]) for n, row in rows if "".join(row).strip()), source)


def _filled(lines: list[str]) -> int:
    """How many lines there are, not counting blank ones at the end."""
    return next((n for n in range(len(lines), 0, -1) if lines[n - 1].strip()), 0)
