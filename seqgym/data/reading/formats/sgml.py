"""The segments of WMT's SGML. That is no XML, since `&` and `<` stand bare in its text."""

import html
import re
from collections import Counter
from html.parser import HTMLParser

from seqgym.core.errors import UsageError
from seqgym.data.reading.formats.tmx import entities_error
from seqgym.data.reading.lines import Text

Key = tuple[str, str, int]
"""The ids of a document and of a segment, and which use of those two it is."""
Segments = dict[Key, tuple[int, str]]
"""The line and the text of each."""

_START = re.compile(r"\s*(<[?!][^>]*>\s*)*<(mteval|srcset|refset|tstset|doc|seg)[\s>]", re.I)
_SEGMENT = re.compile(r"<seg[\s>]", re.IGNORECASE)
_REFERENCE = re.compile(r"&#?\w+;")  # `html.unescape` would also take the `&copy` in a URL.


def is_sgml(text: Text) -> bool:
    top = "\n".join(line[:100_000] for line in text.lines[:100])
    has_entities = top.lstrip().startswith("<") and "<!ENTITY" in top
    return bool((_START.match(top) or has_entities) and "</seg>" in top.lower())


def read_sgml(text: Text) -> list[Segments]:
    """One for each translator, whose documents have a `sysid` of their own."""
    whole = "\n".join(text.lines)
    if "<!ENTITY" in whole[: whole.lower().find("<seg")]:
        raise entities_error(text.name)
    parser = _Parser(text.name)
    try:
        parser.feed(whole)
        parser.close()
    except AssertionError as error:  # Which is how it refuses a malformed declaration.
        raise UsageError(f"{text.name} is not SGML: {error}.") from None
    parser.require_closed()
    if not parser.versions:
        raise UsageError(f"{text.name} holds no examples: it has no segments.")
    return parser.versions


class _Parser(HTMLParser):
    CDATA_CONTENT_ELEMENTS = ("seg",)  # type: ignore[misc]

    def __init__(self, name: str) -> None:
        super().__init__()
        self.versions: list[Segments] = []
        self._name, self._document = name, ""
        self._translator: tuple[int, str] = (0, "")
        self._uses: Counter[object] = Counter()
        self._open: tuple[int, str, list[str]] | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {key: value or "" for key, value in attrs}
        if tag == "refset":
            self._translator = (self._translator[0] + 1, "")
        elif tag == "doc":
            self._document = given.get("docid", "")
            self._translator = (self._translator[0], given.get("sysid", ""))
        elif tag == "seg":
            self._open = (self.getpos()[0], given.get("id", ""), [])

    def handle_data(self, data: str) -> None:
        if self._open:
            self._open[2].append(data)

    def handle_endtag(self, tag: str) -> None:
        if tag != "seg" or not self._open:
            return
        line, number, parts = self._open
        if _SEGMENT.search(raw := "".join(parts)):
            self.require_closed()
        self._open = None
        # One translator who uses an id again means another sentence.
        self._uses[self._translator, self._document, number] += 1
        key = (self._document, number, self._uses[self._translator, self._document, number])
        self._uses[key] += 1
        self.versions += [{}] * (self._uses[key] > len(self.versions))
        text = _REFERENCE.sub(lambda match: html.unescape(match[0]), raw.replace("\n", " "))
        self.versions[self._uses[key] - 1][key] = (line, text)

    def require_closed(self) -> None:
        if self._open:
            raise UsageError(f"The <seg> in line {self._open[0]} of {self._name} has no </seg>.")
