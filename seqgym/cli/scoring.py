"""`seqgym score`: lining a file of outputs up with a split, and scoring it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.core.plugins import explained
from seqgym.core.settings import Count, checked
from seqgym.data.examples import Corpus, Example, clean, columns_of, with_columns
from seqgym.data.selection import select
from seqgym.data.task import load_corpus, load_task
from seqgym.data.user_data import UserData
from seqgym.envs.config import parse_keywords
from seqgym.rewards.completions import Completion, Completions
from seqgym.rewards.diagnostic import Return


@explained()
def score_lines(
    lines: Sequence[str], values: Mapping[str, Any], split: str | None, limit: int | None
) -> tuple[str, dict[str, Any]]:
    """The split that was scored, and the scores. `values` are an environment's keywords."""
    keywords, source = parse_keywords(values)
    corpus, judge = load_corpus(source), keywords.judge()
    judge.prepare()
    limit = checked("eval_examples", limit, Count | None)
    names = [split] if split else ["test", "all"]
    try:
        split = _split_of(lines, corpus, names, limit)
    except UsageError as error:
        if not (isinstance(source, UserData) and source.group):
            raise
        corpus = _by_row(corpus, load_corpus(replace(source, group=False)))
        try:
            split = _split_of(lines, corpus, names, limit)
        except UsageError:
            raise error from None
    _, places, examples = select(split, corpus.splits[split], limit)
    judge.require_references(examples)
    is_whole = len(lines) >= len(corpus.splits[split])
    texts = [clean(lines[n]) for n in (places if is_whole else range(len(places)))]
    ids: list[list[int]] = [[] for _ in texts]
    reads_ids = any(part.reads_columns or isinstance(part, Return) for part in judge.parts)
    if reads_ids:
        task = load_task(source, *keywords.vocabularies(), keywords.max_length)
        tokenizer = task.target_tokenizer
        ids = [tokenizer.encode(text) + tokenizer.ending for text in texts]
    rows = [Completion(each, places[n], ids[n], True, texts[n]) for n, each in enumerate(examples)]
    return split, judge(Completions(rows, split, None)).scores


def _by_row(grouped: Corpus, rows: Corpus) -> Corpus:
    """For a system that wrote a line for each row: each has all the references of its source."""

    def of(name: str) -> tuple[Example, ...]:
        whole = {
            (e.source, text): e.references for e in grouped.splits[name] for text in e.references
        }
        return tuple(
            with_columns(Example(e.source, whole[e.source, e.references[0]]), columns_of(e))
            if e.references
            else e
            for e in rows.splits[name]
        )

    return replace(rows, splits={name: of(name) for name in rows.splits})


def _split_of(lines: Sequence[str], corpus: Corpus, names: list[str], limit: int | None) -> str:
    """A blank line is an empty output, but any more of them at the end are ignored."""
    counts = {name: len(corpus.splits[name][:limit]) for name in names}
    fitting = [
        name
        for name in names
        for count in (counts[name], len(corpus.splits[name]))
        if 0 < count <= len(lines) and not "".join(lines[count:]).strip()
    ]
    if not fitting:
        wanted = " and ".join(f"{count:,} in {name}" for name, count in counts.items())
        raise UsageError(
            f"There are {len(lines):,} lines of outputs, but the examples number {wanted}. Give "
            "one line for each, in the order of `seqgym data --jsonl`, or choose them with --split "
            "and --eval-examples."
        )
    return max(fitting, key=counts.__getitem__)
