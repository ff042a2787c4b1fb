"""Examples from parallel text."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from seqgym.core.errors import UsageError
from seqgym.data.examples import Reading
from seqgym.data.reading.lines import read_text
from seqgym.data.reading.rows import to_reading


def read_parallel(paths: Sequence[Path], encoding: str | None = None) -> Reading:
    """One sentence per line. The first file has the sources, and each other one a reference."""
    texts = [read_text(path, encoding) for path in paths]
    source = texts[0]
    for target in texts[1:]:
        counts = len(source.lines), len(target.lines)
        if counts[0] != counts[1] and _filled(source.lines) != _filled(target.lines):
            raise UsageError(
                f"{source.name} has {counts[0]} lines and {target.name} has {counts[1]}. "
                "Parallel files need one line for each pair."
            )
    rows = enumerate(zip_longest(*(text.lines for text in texts), fillvalue=""), 1)
    encodings = " and ".join(dict.fromkeys(text.encoding for text in texts))
    return to_reading(
        ((n, row[0], row[1:]) for n, row in rows if "".join(row).strip()),
        f"{source.name} -> {', '.join(path.name for path in paths[1:])}",
        f"parallel text, {encodings}",
    )


def _filled(lines: list[str]) -> int:
    """How many lines there are, not counting blank ones at the end."""
    return next((n for n in range(len(lines), 0, -1) if lines[n - 1].strip()), 0)
