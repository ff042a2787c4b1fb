"""Formats that have no reader, and whose lines would otherwise be taken for examples."""

import re
from pathlib import Path

from seqgym.data.reading.file_names import suffix_of
from seqgym.data.reading.lines import Text
from seqgym.data.reading.rules import Rules

_TIME = r"\d+:\d\d(:\d\d)?[,.]\d+"
_FORMATS = {
    "subtitles": rf"(WEBVTT|\[Script Info\]|\{{\d+\}}\{{\d+\}}|(\d+\s+)?{_TIME}( *--> *|,){_TIME})"
    r"|(<[?!][^>]*>\s*)*<(tt|SAMI)[\s>]",
    "XLIFF": r"(<[?!][^>]*>\s*)*<xliff[\s>]",
    "a gettext catalog": r'(#.*\n|\n|msgctxt .*\n)*msgid +"',
}
_SUFFIXES = dict.fromkeys([".srt", ".vtt", ".ass", ".ssa", ".lrc", ".sbv"], "subtitles")


def refuse_unsupported(top: Text, rules: Rules) -> None:
    start = "\n".join(top.lines).lstrip()
    for what, pattern in _FORMATS.items():
        if re.match(pattern, start) or _SUFFIXES.get(suffix_of(Path(top.name))) == what:
            rules.refuse(
                f"{top.name} holds {what}, for which seqgym has no reader. Convert it to aligned "
                "pairs, in a table or in TMX."
            )
