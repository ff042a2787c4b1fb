"""Examples from Parquet, through pyarrow."""

import re
from collections.abc import Iterator
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.data.examples import Reading
from seqgym.data.reading.chats import CONTEXT
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.names import fold
from seqgym.data.reading.packing import Allowance
from seqgym.data.reading.records import Record, read_records
from seqgym.data.reading.splits import SPLIT

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")
_ALWAYS_READ = (SPLIT, "translation", *CONTEXT)
_LARGEST_BATCH = 4096
_BYTES_IN_A_VALUE = 8


def read_parquet(content: bytes, name: str, columns: Columns, allowance: Allowance) -> Reading:
    import pyarrow

    def records() -> Iterator[Record]:
        try:
            for batch in _batches(pyarrow.BufferReader(content), columns, allowance):
                names = batch.schema.names
                for row in zip(*map(_values, batch.columns), strict=True):
                    yield dict(zip(names, row, strict=True))
        except (pyarrow.ArrowException, OSError, KeyError, UnicodeError, OverflowError) as error:
            reason = " ".join(str(error).split())[:200]
            raise UsageError(f"{name} is not Parquet, or is damaged: {reason}") from None

    return read_records(enumerate(records(), 1), name, "Parquet", columns, "Row")


def _values(column: Any) -> list[Any]:
    """Values that Python cannot hold stay Arrow's, and are refused only if they are to be text."""
    try:
        return column.to_pylist(maps_as_pydicts="strict")
    except UnicodeError:
        raise
    except (KeyError, ValueError, OverflowError):  # A map repeats a key, or a time is too precise.
        return list(column)


def _needed(names: list[str], columns: Columns) -> list[str]:
    """Those that the user named, unless a reward, a guess or an error message needs them all."""
    names = [name for name in names if not _PANDAS_INDEX.fullmatch(name)]
    found = [
        columns.places_of(wanted, names) or columns.places_of(wanted.partition(".")[0], names)
        for wanted in columns.wanted
    ]
    if columns.keeps_rest or not (found and all(found)):
        return names
    places = {place for each in found for place in each}
    return [n for p, n in enumerate(names) if p in places or fold(n) in _ALWAYS_READ]


def _batches(source: Any, columns: Columns, allowance: Allowance) -> list[Any]:
    """A value that is stored once may fill any number of rows, so they are counted as they come."""
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(source)
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    names = _needed(file.schema_arrow.names, columns)
    prefixes = tuple(f"{name}." for name in names)
    chunks = [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes)]
    stored = sum(chunk.total_uncompressed_size for chunk in chunks)
    allowance.require(max(stored, _BYTES_IN_A_VALUE * sum(chunk.num_values for chunk in chunks)))
    # No value is longer than its chunk, so no column of such a batch is far past the limit.
    longest = max((chunk.total_uncompressed_size for chunk in chunks), default=0)
    size = max(1, min(_LARGEST_BATCH, allowance.limit // (1 + longest)))
    batches = []
    for batch in file.iter_batches(size, columns=names, use_threads=False):
        batches.append(plain := _without_dictionaries(batch.select(names)))
        allowance.spend(plain.nbytes)
    return batches


def _without_dictionaries(batch: Any) -> Any:
    """A categorical column counts as the values that it stands for."""
    for place, column in enumerate(batch.columns):
        if hasattr(column, "dictionary_decode"):
            batch = batch.set_column(place, batch.schema.names[place], column.dictionary_decode())
    return batch
