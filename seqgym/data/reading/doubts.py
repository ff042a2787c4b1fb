"""Warnings for examples that were read by the rules, but are probably not what was meant."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from seqgym.data.examples import Example, references_of

_SAMPLE, _ENOUGH = 1000, 5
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
