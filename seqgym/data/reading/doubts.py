"""Warnings for examples that were read by the rules, but are probably not what was meant."""

import re
from collections.abc import Iterator, Sequence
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


def doubts(examples: Sequence[Example]) -> Iterator[str]:
    errors = [e for e in examples if not _SPREADSHEET_ERRORS.isdisjoint((e.source, *e.references))]
    if errors:
        shown = " -> ".join(
            repr(text[:40]) for text in (errors[0].source, *errors[0].references[:1])
        )
        yield (
            f"a spreadsheet's error value is read as text in {len(errors):,} of the examples, such "
            f"as {shown}. Mend those rows."
        )
    yield from _preprocessing_artifacts(examples[:: max(1, len(examples) // _SAMPLE)])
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


def _preprocessing_artifacts(sample: Sequence[Example]) -> Iterator[str]:
    """Artifacts of earlier preprocessing. Less than a hundredth may be chance."""
    texts = [*references_of(sample), *sources_of(sample)]
    for mark, pattern in _SUBWORD_MARKS.items():
        if 100 * len(found := list(filter(pattern.search, texts))) >= len(sample):
            yield (
                f"the text is still cut into subwords by {mark}, as in {found[0][:60]!r}, so "
                "scores would count pieces as words. Join the pieces: seqgym learns its own."
            )
    if 100 * len(found := list(filter(_MARKUP.fullmatch, texts))) >= len(sample):
        yield f"markup is read as text, as in {found[0][:60]!r}. Remove the tags."


def _constants(examples: Sequence[Example]) -> Iterator[str]:
    first = examples[0]
    advice = "If it is only a label, name other columns with source= and target=."
    if not first.references:  # One prompt may well be repeated.
        return
    if all(example.source == first.source for example in examples):
        yield f"the source never changes: it is always {first.source[:40]!r}. {advice}"
    if all(example.references == first.references for example in examples):
        yield f"the reference never changes: it is always {first.references[0][:40]!r}. {advice}"
