"""From the lines of a TSV or CSV file to rows of cells: its separator and its quoting."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import dropwhile, islice
from typing import Literal, NamedTuple

from seqgym.core.errors import UsageError
from seqgym.data.reading.lines import LONGEST_LINE, Text
from seqgym.data.reading.rules import Rules

Quotes = Literal["text", "csv"]
Rows = list[tuple[int, list[str]]]
"""The line on which each row begins, and its cells. Blank rows are left out."""

SEPARATORS = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_DECLARATION = re.compile(r'"?sep=(.)"?\1*', re.IGNORECASE)  # Excel's.
_SAMPLE = 1000


class NoSeparatorError(UsageError):
    """No separator splits the lines into columns."""


class Cells(NamedTuple):
    rows: Rows
    separator: str
    form: str
    """How they were read, for display."""


class Converted(str):
    """A cell that Excel shows in some other way, such as a date."""


def refuse_converted(origin: str, cells: Iterable[str], rules: Rules) -> None:
    if found := [cell for cell in cells if isinstance(cell, Converted)]:
        rules.refuse(
            f"In {origin}: {len(found):,} of the cells are dates or formatted numbers, which are "
            f"not stored as they are shown: one is stored as {found[0]!r}. Save the sheet as CSV, "
            "or format the columns as text and type those again."
        )


def has_indents(texts: Iterable[str]) -> bool:
    """As code has. Otherwise the white space around a line or a cell is only padding."""
    return any("\n" in text or (text.startswith(("  ", "\t")) and text.strip()) for text in texts)


def split_cells(
    text: Text, suffix: str, separator: str | None, quotes: Quotes | None, rules: Rules
) -> Cells:
    """`suffix` is the file's. Whichever of the two options is None is detected from the content."""
    separator = {**SEPARATORS, r"\t": "\t"}.get(separator or "", separator)
    if text.lines and (declared := _DECLARATION.fullmatch(text.lines[0])):
        text, separator = text._replace(lines=["", *text.lines[1:]]), separator or declared[1]
    separator = separator or _separator(text, suffix)
    if quotes is None and separator in (",", ";"):
        quotes = "csv"
    elif quotes is None:
        quotes = "csv" if len(separator) == 1 and _is_quoted(text, separator, rules) else "text"
    rows = list(_unquoted(text, separator) if quotes == "csv" else _plain(text, separator))
    name = next((n for n, s in SEPARATORS.items() if s == separator), repr(separator))
    form = f"a table, {text.encoding}, separator={name}, quotes={quotes}"
    if multiline := [n for n, row in rows if quotes == "csv" and "\n" in "".join(row)]:
        form += f" (rows that span lines: {len(multiline):,}, the first at {multiline[0]})"
    return Cells(rows, name, form)


def _separator(text: Text, suffix: str) -> str:
    """The one that splits the most lines into the same number of cells."""
    sample = list(islice(filter(str.strip, text.lines), _SAMPLE))
    if suffix != ".csv" and 2 * sum("\t" in line for line in sample) >= len(sample):
        return "\t"
    bare = _quoted_cell("".join(SEPARATORS.values())).sub("x", "\n".join(sample)).split("\n")
    fitting = {}
    for name, separator in SEPARATORS.items():
        counts = [line.count(separator) for line in bare]
        if not any(counts):
            continue
        _, agreeing = Counter(filter(None, counts)).most_common(1)[0]
        under_titles = max(len(list(dropwhile(lambda count: not count, counts))), len(counts) / 4)
        is_expected = suffix == (".tsv" if name == "tab" else ".csv")
        if agreeing >= (0.5 if is_expected else 0.9) * under_titles:
            fitting[name] = agreeing
    best = [name for name, lines in fitting.items() if lines == max(fitting.values())]
    if "tab" in best or len(best) == 1:
        return SEPARATORS[best[0]]
    if best:
        raise UsageError(
            f"The columns of {text.name} could be separated by a {' or a '.join(best)}. "
            f"Say which, as in separator={best[0]} (--separator)."
        )
    raise NoSeparatorError(
        f"Cannot tell what {text.name} is: no tab, comma or semicolon cuts its lines into columns. "
        "Name another with separator= (--separator). If it is one side of parallel text, such as "
        "corpus.de beside corpus.en, give source=de and target=en (--source and --target). "
        "If it holds sources alone, give target=none."
    )


def _quoted_cell(separators: str) -> re.Pattern[str]:
    inside = rf"[^\n{re.escape(separators)}]"
    return re.compile(rf'(?<!{inside}) *+"([^"]*+(?:""[^"]*+)*+)" *+(?!{inside})')


def _is_quoted(text: Text, separator: str, rules: Rules) -> bool:
    """Sentences hold bare quotes, so quotes are text unless a CSV writer made the whole file.

    Such a writer wraps every cell that has a quote in it, and doubles the inner ones.
    """
    pattern, lines = _quoted_cell(separator), "\n".join(x for x in text.lines if '"' in x)
    quoted, rest = pattern.findall(lines), pattern.sub("", lines)
    has_doubled = any('""' in cell for cell in quoted)
    if not quoted or ('"' in rest and not has_doubled):
        return False
    if '"' not in rest:
        others = [line for line in text.lines if '"' not in line and line.strip()]
        wraps_all = len(others) < len(quoted) / 2 and len(others) < 4
        wraps_all &= not any(map(str.isalpha, rest))
        wraps_commas = all("," in cell for cell in quoted)  # As Excel does.
        wraps_commas &= not any("," in line for line in [rest, *others])
        if any(separator in cell or "\n" in cell for cell in quoted):
            fixed = _ragged_rows(_plain(text, separator)) - _ragged_rows(_unquoted(text, separator))
            if fixed > 0 or (has_doubled and not fixed):
                return True
        elif has_doubled or wraps_all or (wraps_commas and len(quoted) > 2):
            return True
        if not (has_doubled or wraps_commas or len(quoted) > max(2, len(others))):
            return False  # No writer would have wrapped just these.
    rules.refuse(
        f"{len(quoted)} of the cells in {text.name} seem wrapped in quotes. If a spreadsheet added "
        "them, give quotes=csv (--quotes); if they are part of the text, quotes=text."
    )
    return False


def _ragged_rows(rows: Iterator[tuple[int, list[str]]]) -> int:
    widths = Counter(len(cells) for _, cells in rows)
    return widths.total() - max((n for width, n in widths.items() if width > 1), default=0)


def _plain(text: Text, separator: str) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(text.lines, 1):
        if any(map(str.strip, cells := line.split(separator))):
            yield number, cells


def _unquoted(text: Text, separator: str) -> Iterator[tuple[int, list[str]]]:
    if len(separator) > 1 or separator in '"\r\n ':
        raise UsageError(f"quotes=csv cannot be read with the separator {separator!r}.")
    # The csv module would end a row at a lone \r, and refuse a space after a closing quote.
    cell = _quoted_cell(separator)
    lines = (cell.sub(r'"\1"', line) if '" ' in line else line for line in text.lines)
    escaped = (line.replace("\r", "\0") + "\n" for line in lines)
    reader = csv.reader(escaped, delimiter=separator, skipinitialspace=True, strict=True)
    limit, start = csv.field_size_limit(LONGEST_LINE), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells := [cell.replace("\0", "\r") for cell in cells])):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"The quotes in line {start} of {text.name} are not those of CSV ({error}). Mend that "
            "line, or give quotes=text (--quotes) if the file's quotes are all part of the text."
        ) from None
    finally:
        csv.field_size_limit(limit)
