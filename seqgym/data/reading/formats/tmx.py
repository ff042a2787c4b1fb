"""Examples from XML, through lxml: TMX, and the test sets that WMT has published since 2021."""

import html
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from seqgym.core.errors import UsageError
from seqgym.data.examples import Reading
from seqgym.data.reading.columns import Columns, describe_columns, joined
from seqgym.data.reading.lines import decoded
from seqgym.data.reading.names import primary_subtag
from seqgym.data.reading.records import text_error
from seqgym.data.reading.rows import NoRowsError, Row, to_reading
from seqgym.data.reading.rules import Rules

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_INLINE_CODES = ("bpt", "ept", "it", "ph", "ut")
"""Elements of a segment that hold the formatting of the document that it came from."""
_BREAKS = re.compile(
    r"^(x-)?(lb|pb|cb|br|tab) |</?(br|hr|p|div|li|td|tr|w:br|w:tab)\b"
    r"|\\(n|r|t|par|line|tab)\b| \s+$",
    re.IGNORECASE,
)
"""In a code's type and content, with a space between them."""
_BREAK, _PLACEHOLDER, _ENTITY = "\x01\x02\x03"  # XML cannot hold these characters.
_MARKS = re.compile(r"[\x01\x02]|\x03.", re.DOTALL)
_SPACED = r"[^\W\u0e00-\u0eff\u3040-\u9fff]"  # A letter of a script that has spaces.
_GAP = re.compile(
    rf"(?<! ) *\x01[ \x01\x02]*| \x02[ \x02]* |(?:(?<={_SPACED})|(?<=[.,:;!?]))\x02+(?={_SPACED})"
)


class _Unit(NamedTuple):
    line: int
    segments: list[tuple[str, str]]
    """The tag of a language, and a text. In WMT's files the source is the first."""


def read_xml(content: bytes, name: str, columns: Columns, encoding: str | None) -> Reading:
    """`source` and `target` are languages. Several segments in the target's are references."""
    form, declared, units = _parsed(content, name, encoding, columns.rules)
    if not (units := [unit for unit in units if unit.segments]):
        raise NoRowsError(f"{name} holds no examples: it has no translation units.")
    keys = _languages(units, columns.wanted)
    first = keys.get(declared) or primary_subtag(declared)
    languages = sorted(dict.fromkeys(keys.values()), key=lambda key: key != first)
    chosen = [languages[place] for place in _places(name, languages, columns)]
    sources, targets = chosen[: columns.source_count], chosen[columns.source_count :]

    def row(unit: _Unit) -> Row:
        texts = defaultdict(list)
        for tag, text in unit.segments:
            if columns.rules.as_shown:  # An entity is its character, but a soft hyphen is none.
                text = _GAP.sub(" ", re.sub(f"{_ENTITY}\xad?", "", text))
            texts[keys[tag]].append(_MARKS.sub("", text))
        source = joined(["".join(texts[language][:1]) for language in sources])
        return unit.line, source, [text for language in targets for text in texts[language]]

    form += f", {describe_columns(chosen, columns.source_count)}"
    return to_reading(map(row, units), name, form, None, columns.needs_targets)


def _places(name: str, languages: list[str], columns: Columns) -> list[int]:
    if columns.wanted:
        return columns.named(name, languages, "language")
    if not columns.has_targets:
        return [0]
    if len(languages) != 2:
        raise UsageError(
            f"The languages of {name} are {', '.join(languages[:30])}. Name two with source= and "
            "target= (--source and --target). For sources with no references, give target=none."
        )
    return columns.guessed(name, languages, "language")


def _languages(units: list[_Unit], wanted: list[str]) -> dict[str, str]:
    """What each tag is read as: its primary subtag, unless a unit or the user sets it apart."""
    sets = dict.fromkeys(tuple(dict.fromkeys(tag for tag, _ in unit.segments)) for unit in units)
    primary = {tag: tag.partition("-")[0] for tags in sets for tag in tags}
    found = ([primary[tag] for tag in tags] for tags in sets)
    apart = {each for languages in found for each in languages if languages.count(each) > 1}
    apart |= {primary[tag] for tag in map(_tag, wanted) if primary.get(tag, tag) != tag}
    return {tag: tag if language in apart else language for tag, language in primary.items()}


def _parsed(
    content: bytes, name: str, encoding: str | None, rules: Rules
) -> tuple[str, str, list[_Unit]]:
    """The form, the language that is declared to be the source's, and the units."""
    from lxml import etree

    events = etree.iterparse(
        io.BytesIO(decoded(content, name, encoding, rules)[0].encode() if encoding else content),
        events=("start", "end"),
        encoding=encoding and "utf-8",
        resolve_entities=False,
        load_dtd=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    declared, units = "", []
    try:
        _, root = next(events)
        definitions = root.getroottree().docinfo.internalDTD
        if definitions is not None and definitions.entities():
            raise entities_error(name)
        if _name(root) not in ("tmx", "dataset"):
            raise UsageError(
                f"{name} is XML with the root <{_name(root)}>. Of XML, only TMX and WMT's test "
                "sets are read: save it as TMX, or as a table."
            )
        for element in (element for event, element in events if event == "end"):
            if (kind := _name(element)) == "header":
                declared = _tag(element.get("srclang", ""))
            elif kind in ("tu", "doc"):
                units += [_unit(element, name)] if kind == "tu" else _document(element, name)
                element.clear()
    except etree.XMLSyntaxError as error:
        advice = " Name its encoding with --encoding." * ("encoding" in error.msg.lower())
        reason = " ".join(error.msg.split())
        raise UsageError(f"{name} is not well-formed XML: {reason}.{advice}") from None
    return "TMX" if _name(root) == "tmx" else "WMT's XML", declared, units


def entities_error(name: str) -> UsageError:
    return UsageError(
        f"{name} uses XML entities of its own, which are not expanded. Write out their text, and "
        "remove the DOCTYPE."
    )


def _unit(unit: Any, name: str) -> _Unit:
    segments = [
        (_language(variant, name), _segment(segment, name))
        for variant in unit.iterfind("{*}tuv")
        for segment in variant.iterfind("{*}seg")
    ]
    return _Unit(unit.sourceline, segments)


def _document(document: Any, name: str) -> list[_Unit]:
    units: dict[str, _Unit] = {}
    for side in [*document.iterfind("src"), *document.iterfind("ref")]:
        for place, segment in enumerate(side.iter("seg"), 1):
            unit = units.setdefault(segment.get("id", str(place)), _Unit(segment.sourceline, []))
            unit.segments.append((_language(side, name), _segment(segment, name)))
    return list(units.values())


def _language(element: Any, name: str) -> str:
    if not (tag := _tag(element.get(_LANGUAGE) or element.get("lang", ""))):
        raise UsageError(f"Line {element.sourceline} of {name} has a text with no language.")
    return tag


def _segment(segment: Any, name: str) -> str:
    if problem := text_error(text := "".join(_texts(segment, name))):
        raise UsageError(f"The segment in line {segment.sourceline} of {name} {problem}.")
    return text


def _texts(element: Any, name: str) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if not isinstance(child.tag, str):
            raise entities_error(name)
        if _name(child) not in _INLINE_CODES:
            yield _BREAK if _BREAKS.search(f"{_name(child)} <{_name(child)}") else ""
            yield from _texts(child, name)
        elif len(code := child.text or "") > 1 and len(character := html.unescape(code)) == 1:
            yield _ENTITY + character
        elif _BREAKS.search(f"{child.get('type', '')} {child.text or ''}"):
            yield _BREAK
        elif _name(child) == "ph":
            yield _PLACEHOLDER
        yield child.tail or ""


def _name(element: Any) -> str:
    return element.tag.rpartition("}")[2]


def _tag(language: str) -> str:
    return language.strip().lower().replace("_", "-")
