"""Making users' text safe to print."""

import re

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_LINE_BREAK = re.compile("\r\n|[\n\r]")


def visible(text: str) -> str:
    """`text` with its control characters spelled out, so that a terminal cannot obey them."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def with_json_escapes(text: str) -> str:
    """The same for a line of JSON, whose value stays as it is."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def shortened(text: str) -> str:
    return text if len(text) <= 200 else f"{text[:200]}..."


def one_line(text: str) -> str:
    """`text` with spaces for its line breaks, for files that hold one output per line."""
    return _LINE_BREAK.sub(" ", text)
