"""Examples that were read by the rules, but cannot be what was meant, or probably are not."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from seqgym.data.examples import Example, references_of, sources_of

_SAMPLE, _ENOUGH, _ENOUGH_TO_VARY = 1000, 5, 10
_SUBWORD_MARKS = {
    "'@@ '": re.compile(r"[^\s@]@@(?: |$)"),
    "'▁'": re.compile(r"(?:^| )▁[^\s▁-█]"),
    "'￭'": re.compile(r"\S￭(?: |$)| ￭\S"),
}
_MARKUP = re.compile(r"<(seg|doc|url|talkid|title|srcset|refset)\b[^<>]*>(.*</\1>)?", re.I | re.S)
_LIST = re.compile(r"""\[['"].*['"]\]""", re.DOTALL)
_SPREADSHEET_ERRORS = {"#N/A", "#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#ERROR!", "#NV", "#WERT!"}
_MISSING = {"NA", "NaN", "nan", "NULL", "\\N"}  # As R, pandas and databases write them.


def faults(examples: Sequence[Example]) -> Iterator[str]:
    """What would make the scores wrong, and so is refused."""
    errors = [e for e in examples if not _SPREADSHEET_ERRORS.isdisjoint((e.source, *e.references))]
    if errors:
        shown = " -> ".join(
            repr(text[:40]) for text in (errors[0].source, *errors[0].references[:1])
        )
        yield (
            f"a spreadsheet's error value stands in {len(errors):,} of the examples, such "
            f"as {shown}. Mend those rows."
        )
    texts = references_of(examples)
    missing = Counter(text for text in texts if text in _MISSING)
    for text, count in missing.items():
        others = len(texts) - count
        if 10 * count > max(len(texts), 10 * _ENOUGH) and 2 * len({*texts}) > others > _ENOUGH:
            yield (
                f"{count:,} references are {text!r}, while the others vary, so that may stand for "
                "a missing one. Leave those cells blank."
            )
    for mark, pattern in _SUBWORD_MARKS.items():
        if found := _common(examples, pattern.search):
            yield (
                f"the text is still cut into subwords by {mark}, as in {found[:60]!r}, so "
                "scores would count pieces as words. Join the pieces: seqgym learns its own."
            )


def doubts(examples: Sequence[Example]) -> Iterator[str]:
    """What is unusual, but may be the task."""
    if found := _common(examples, _MARKUP.fullmatch):
        yield f"markup is read as text, as in {found[:60]!r}. Remove the tags."
    if len(examples) >= _ENOUGH_TO_VARY:
        yield from _constants(examples)
    sample = examples[:_SAMPLE]
    if len(sample) < _ENOUGH:
        return
    references = references_of(sample)
    if len(references) >= 3 * len(sample) and not any(" " in text for text in references):
        yield (
            "each example has several references of one word. If those are the tokens of one "
            "sentence, join them with spaces."
        )
    if references and all(map(_LIST.fullmatch, references)):
        yield (
            "each reference looks like a list, and is read as text. For several references use a "
            "column each, or JSON Lines."
        )
    numbers = [int(e.source) for e in sample if e.source.isdecimal() and len(e.source) < 10]
    if len(numbers) == len(sample) and all(b == a + 1 for a, b in pairwise(numbers)):
        yield "the sources count the rows. If they are ids, the real sources are missing."


def _common(examples: Sequence[Example], matches: Callable[[str], object]) -> str | None:
    """The first text that matches. Less than a hundredth may be chance, and does not count."""
    sample = examples[:: max(1, len(examples) // _SAMPLE)]
    found = list(filter(matches, [*references_of(sample), *sources_of(sample)]))
    return found[0] if 100 * len(found) >= len(sample) else None


def _constants(examples: Sequence[Example]) -> Iterator[str]:
    first = examples[0]
    advice = "If it is only a label, name other columns with source= and target=."
    if not first.references:  # One prompt may well be repeated.
        return
    if all(example.source == first.source for example in examples):
        yield f"the source never changes: it is always {first.source[:40]!r}. {advice}"
    if all(example.references == first.references for example in examples):
        yield f"the reference never changes: it is always {first.references[0][:40]!r}. {advice}"
