"""What `seqgym data` prints of a corpus."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations

import numpy as np

from seqgym.core.printing import shortened, with_json_escapes
from seqgym.data.examples import SPLITS, Corpus, Example, references_of, sources_of

_SAMPLES = 3


def as_jsonl(examples: Iterable[Example]) -> Iterator[str]:
    for example in examples:
        source = getattr(example.source, "messages", example.source)
        row = {"source": source, "references": example.references}
        yield with_json_escapes(json.dumps(row, ensure_ascii=False))


def summary(corpus: Corpus, split: str) -> Iterator[str]:
    """Lines that still hold the user's control characters. `split` gives the samples."""
    yield "Read"
    for reading in corpus.readings.values():
        dropped = sum(map(len, reading.dropped.values()))
        yield f"  {reading.origin}: {len(reading.examples):,} kept, {dropped:,} dropped"
        yield f"    as {reading.form}"
        yield from (f"    dropped {drop}" for drop in reading.drops())
    yield from (f"  {note}" for note in corpus.notes)
    yield from ("", "Splits (lengths in words: median / 99th percentile / longest)")
    for name in SPLITS:
        origin = "" if name in corpus.readings else "; cut from the training file"
        yield f"  {name:5} {_counts(corpus.splits[name])}{origin}"
    yield from ("", "Overlap (in examples)")
    for earlier, later in combinations(SPLITS, 2):
        yield f"  {later} with {earlier}: {_overlap(corpus.splits[later], corpus.splits[earlier])}"
    examples = corpus.splits[split]
    yield from ("", "Samples" if split == "all" else f"Samples of {split}")
    for example in examples[:: max(1, len(examples) // _SAMPLES)][:_SAMPLES]:
        yield f"  source     {shortened(example.source)}"
        yield from (f"  reference  {shortened(text)}" for text in example.references[:4])


def _counts(examples: Sequence[Example]) -> str:
    if not examples:
        return "0 examples"
    sources, references = sources_of(examples), references_of(examples)
    counts = f"{len(examples):,} examples, {len(set(sources)):,} distinct sources"
    targets = "no references"
    if references:
        targets = f"{len(references):,} references of {_lengths(references)}"
    return f"{counts} of {_lengths(sources)}, {targets}"


def _lengths(texts: Sequence[str]) -> str:
    words = np.fromiter((len(text.split()) for text in texts), np.int64)
    return " / ".join(f"{n:,}" for n in np.percentile(words, [50, 99, 100], method="nearest"))


def _overlap(examples: Sequence[Example], others: Sequence[Example]) -> str:
    sources, references = set(sources_of(others)), set(references_of(others))
    by_source = sum(example.source in sources for example in examples)
    by_reference = sum(not references.isdisjoint(example.references) for example in examples)
    return f"{by_source:,} share a source, {by_reference:,} a reference"
