"""The rules of reading that decide which examples a file gives.

A run must get the examples that it began with. So a rule that changes them is added here, under a
new `reader_version`.
"""

import warnings
from typing import NamedTuple

from seqgym.core.errors import UsageError

READER_VERSION = 3


class Rules(NamedTuple):
    split_column: bool = True
    """A column called `split` deals the rows to the splits."""
    wide_layouts: bool = True
    """Shards, subfolders of splits, and documents such as Parquet among a folder's files."""
    language_tags: bool = True
    """`de` also names a column or a file of `de-DE`."""
    constant_columns: bool = True
    """A column that never changes is not guessed to be text."""
    markup: bool = True
    """SGML, XML and whole JSON documents are told by their content."""
    chats: bool = True
    """Lists of messages are conversations."""
    refusals: bool = True
    """One side of parallel text is refused, and so is an archive that unpacks to too much."""
    # Since version 3: the forms of files.
    code_pages: bool = True
    """The encoding is detected. Otherwise whatever is not Unicode is Windows-1252."""
    task_names: bool = True
    """Names such as `word` and `corrected` head columns, and tell the direction."""
    iwslt: bool = True
    """IWSLT's `dev` and `tst` files are splits, and its talks' metadata are no examples."""
    as_shown: bool = True
    """A merged cell fills its rows, and a line break in TMX separates words."""
    strict: bool = True
    """What is ambiguous or incomplete is refused. Otherwise it gets a warning."""
    joins_rows: bool = True
    """The rows of one source are by default one example, and each of them is imitated."""
    parts_splits: bool = True
    """No source is in two splits, whatever its case and punctuation."""
    covers_splits: bool = True
    """The outputs' alphabet and the length cap cover the splits that are given apart too."""

    # Since version 3: what a pretrained model reads.
    whole_chats: bool = True
    """A chat has its row's `tools` and `system`, and a reply must be one turn of text."""
    plain_chats: bool = True
    """So has a prompt that is plain text, where a chat template is to read it."""
    white_space: bool = True
    """A text remembers the white space around it."""

    unlabelled: bool = True
    """A row with no reference is an example, where the reward needs none."""

    def refuse(self, message: str) -> None:
        """It returns only for a stored run that began with such a file, and must go on."""
        if self.strict:
            raise UsageError(message)
        warnings.warn(message, stacklevel=3)

    @classmethod
    def of(cls, version: int) -> "Rules":
        return cls(*(version >= (2 if name in _SINCE_2 else 3) for name in cls._fields))


_SINCE_2 = Rules._fields[: Rules._fields.index("refusals") + 1]
LATEST = Rules(unlabelled=False)
