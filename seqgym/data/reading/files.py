"""Which reader takes a file."""

import re
from dataclasses import dataclass
from pathlib import Path

from seqgym.core.errors import UsageError
from seqgym.data.examples import Reading
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.file_names import SUFFIXES, suffix_of
from seqgym.data.reading.formats.cells import Quotes, split_cells
from seqgym.data.reading.formats.conllu import is_conllu, read_conllu
from seqgym.data.reading.formats.json_files import read_json
from seqgym.data.reading.formats.parallel import read_parallel
from seqgym.data.reading.formats.parquet import read_parquet
from seqgym.data.reading.formats.prompts import read_prompts
from seqgym.data.reading.formats.sgml import is_sgml
from seqgym.data.reading.formats.tables import read_table
from seqgym.data.reading.formats.tmx import read_xml
from seqgym.data.reading.formats.unsupported import refuse_unsupported
from seqgym.data.reading.formats.workbooks import read_workbook
from seqgym.data.reading.layout import Shards
from seqgym.data.reading.lines import Text, decoded, peek, read_text
from seqgym.data.reading.names import role_of
from seqgym.data.reading.packing import Allowance, head_of, read_bytes
from seqgym.data.reading.rows import NoRowsError
from seqgym.data.reading.sides import other_side
from seqgym.data.reading.splits import concatenated

_BINARY = {b"PAR1\x15": "parquet", b"PK\x03\x04": "workbook"}
_XML = re.compile(r"<\?xml\s|<!DOCTYPE\s|(<!--.*?-->\s*)?<(tmx|dataset)[\s>]", re.DOTALL)


@dataclass(frozen=True)
class FileReader:
    """Reads the files of one corpus. An option that is None is detected from their content."""

    columns: Columns
    encoding: str | None
    separator: str | None
    quotes: Quotes | None
    header: int | None

    def read(self, shards: Shards) -> Reading:
        readings, errors = [], []
        for paths in shards:
            try:
                readings.append(self._read(paths))
            except NoRowsError as error:
                errors.append(error)
        if not readings:
            raise errors[0]
        return concatenated(readings, f"{readings[0].origin} and {len(shards) - 1} more shards")

    def kind_of(self, path: Path) -> str:
        """By its first bytes, or else by its suffix, or else by its first lines."""
        suffix = suffix_of(path)
        if not (head := head_of(path)):
            return "empty"
        if kind := next((k for start, k in _BINARY.items() if head.startswith(start)), None):
            return kind
        if kind := next((k for k, known in SUFFIXES.items() if suffix in known), None):
            return kind
        return "table" if self.separator else self._kind_by_content(peek(path), suffix)

    def _kind_by_content(self, top: Text, suffix: str) -> str:
        first = next(filter(None, map(str.strip, top.lines)), "")
        opening = "".join(first[:20].split())[:2]
        if "\t" not in first and (first in ("{", "[") or opening in ('{"', "[{")):
            return "json"
        if self.columns.rules.markup:
            start = "\n".join(top.lines).lstrip()
            if suffix == ".json" and start.startswith(("[", "{", "//", "/*", "```")):
                return "json"
            if suffix in (".parquet", ".pq"):
                return "parquet"
            if _XML.match(start) and re.search(r"<(tmx|dataset)[\s>]", start):
                return "xml"
            if is_sgml(top):
                return "sgml"
            if suffix == ".tmx" or start.startswith("<?xml "):
                return "xml"
        return "conllu" if is_conllu(top) else "table"

    def _read(self, paths: list[Path]) -> Reading:
        columns, path, name = self.columns, paths[0], str(paths[0])
        for each in paths:
            refuse_unsupported(peek(each), columns.rules)
        if len(paths) > 1:
            return read_parallel(paths, self.encoding, columns)
        kind = self.kind_of(path)
        if kind == "empty":
            raise NoRowsError(f"{name} holds no examples: it is empty.")
        if kind == "sgml":
            if columns.has_targets:
                raise _one_side(path, "WMT's SGML")
            return read_parallel(paths, self.encoding, columns)
        if kind in ("table", "conllu"):
            return self._read_lines(path, kind)
        content = read_bytes(path, columns.rules.refusals)
        allowance = Allowance(name, path.stat().st_size)
        if kind == "parquet":
            return read_parquet(content, name, columns, allowance)
        if kind == "workbook":
            return read_workbook(content, name, columns, self.header, allowance)
        if kind == "xml":
            return read_xml(content, name, columns, self.encoding)
        text, encoding = decoded(content, name, self.encoding, columns.rules)
        del content
        is_lines = not columns.rules.markup or suffix_of(path) in SUFFIXES["json"]
        return read_json(text, name, encoding, columns, is_lines, self.header)

    def _read_lines(self, path: Path, kind: str) -> Reading:
        columns = self.columns
        text = read_text(path, self.encoding, columns.rules)
        if not columns.has_targets:
            return read_prompts(path, text, columns, self.separator, self.quotes, self.header)
        if kind == "conllu":
            return read_conllu(text, "upos")
        is_explicit = self.separator or self.quotes or self.header is not None or columns.wanted
        is_table = is_explicit or _is_plainly_a_table(text)
        if columns.rules.refusals and not is_table and other_side(path):
            raise _one_side(path, "parallel text")
        cells = split_cells(text, suffix_of(path), self.separator, self.quotes, columns.rules)
        text.lines.clear()  # The cells are a second copy of the file.
        return read_table(text.name, cells, columns, self.header)


def _is_plainly_a_table(text: Text) -> bool:
    """Sentences have commas, but few have tabs, and none is a row of usual names."""
    top = [line for line in text.lines[:100] if line.strip()]
    names = {cell for cell in re.split("[,;|]", "".join(top[:1])) if role_of(cell.strip('" '))}
    return len(names) > 1 or 2 * sum("\t" in line for line in top) >= len(top)


def _one_side(path: Path, form: str) -> UsageError:
    source, target = (sides := other_side(path)) or ("de", "en")
    return UsageError(
        f"{path} looks like one side of {form}. Name the suffixes of both sides, as in "
        f"source={source} and target={target} (--source and --target)"
        + (". " if sides else ", and put the other file beside it. ")
        + "If it is a table, give separator= (--separator). If it holds sources alone, give "
        "target=none."
    )
