"""Whether a task can be won: the reference earns the full reward, and a near miss earns some."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import regex

from seqgym.core.printing import shortened
from seqgym.data.examples import SPLITS, Example
from seqgym.data.task import Task
from seqgym.data.vocabularies import Pieces, Vocabulary, Words
from seqgym.data.word_lists import HAN, UNSPACED, evenly_spaced, side_of, word_list_sides
from seqgym.metrics.base import Metric
from seqgym.metrics.distances import Exact
from seqgym.metrics.registry import METRICS
from seqgym.rewards.reports import Judge

_SAMPLE, _SCORED, _SCORED_LETTERS = 200, 50, 200
"""Examples of each split; how many of them a metric is tried on, and on how much of each."""
_NOTABLE = 0.02
"""The share of a split that a fault must pass. Any real corpus has a few odd rows."""


def warn_unless_winnable(task: Task, judge: Judge, units: tuple[Vocabulary, Vocabulary]) -> None:
    """A user's function or model is never called. `units` are the vocabularies as asked for."""
    if task.corpus.has_references and any(part.needs_references for part in judge.parts):
        metrics = tuple(part for part in judge.parts if isinstance(part, tuple(METRICS.values())))
        for fault in _faults(task, metrics, units):
            warnings.warn(fault, stacklevel=2)


@lru_cache(maxsize=8)
def _faults(
    task: Task, metrics: tuple[Metric, ...], units: tuple[Vocabulary, Vocabulary]
) -> tuple[str, ...]:
    found = [_coarse_tokenizer(task, units), _repeated_sources(task)]
    found += [_over_max_length(task), _unencodable(task, metrics)]
    found += [_zero_reward(task, metric) for metric in dict.fromkeys(metrics)]
    return tuple(filter(None, found))


def _samples(task: Task, count: int = _SAMPLE) -> Iterator[tuple[str, Sequence[Example]]]:
    return (
        (name, evenly_spaced(task.split(name), count))
        for name in SPLITS
        if task.corpus.splits[name]
    )


def _worst(
    task: Task, is_faulty: Callable[[Example], bool], count: int = _SAMPLE, least: float = _NOTABLE
) -> tuple[str, list[Example]] | None:
    """How much of the split with the most faults has them, in words, and those examples."""
    splits = [(name, [*filter(is_faulty, rows)], len(rows)) for name, rows in _samples(task, count)]
    name, faulty, size = max(splits, key=lambda split: len(split[1]) / split[2])
    share = len(faulty) / size
    about = "about " * (len(faulty) < size < len(task.split(name)))
    return (f"{about}{share:.0%} of the {name} split", faulty) if share > least else None


def _over_max_length(task: Task) -> str | None:
    tokenizer = task.target_tokenizer

    def steps(example: Example) -> int:
        """An output that the cap ends is rewarded too, so it needs no end-of-sequence."""
        return min(len(tokenizer.encode(text)) for text in example.references)

    if not (found := _worst(task, lambda example: steps(example) > task.max_length)):
        return None
    return (
        f"In {found[0]} the reference has more than max_length ({task.max_length}) tokens, so no "
        f"output can equal it. Raise max_length (--max-length) past {max(map(steps, found[1]))}."
    )


def _unencodable(task: Task, metrics: Sequence[Metric]) -> str | None:
    tokenizer = task.target_tokenizer

    def decoded(text: str) -> str:
        return tokenizer.decode(tokenizer.encode(text))

    def is_lost(text: str) -> bool:
        """Unless the metrics overlook the change, as they may with case or spaces."""
        if (written := decoded(text)) == text:
            return False
        if not metrics or len(text) > _SCORED_LETTERS:
            return "".join(written.split()) != "".join(text.split())
        return any(each.score(written, [text]) < each.score(text, [text]) for each in metrics)

    if not (found := _worst(task, lambda example: all(map(is_lost, example.references)))):
        return None
    text = min((example.references[0] for example in found[1]), key=len)
    return (
        f"In {found[0]} the tokenizer cannot write the reference, so no output earns the full "
        f"reward: {shortened(text)!r} comes out as {shortened(decoded(text))!r}. Use a tokenizer "
        "(--tokenizer) or a model whose vocabulary spells such text, or train on more of it."
    )


def _repeated_sources(task: Task) -> str | None:
    answers: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    for name, sample in _samples(task):
        sources = {example.source for example in sample}
        for example in task.split(name):
            if example.source in sources:
                answers[example.source].add(example.references)
    if not (found := _worst(task, lambda example: len(answers[example.source]) > 1, least=0.5)):
        return None
    return (
        f"In {found[0]} a row has the same source as a row with another reference. Each is scored "
        "against its own alone, so right outputs lose points. Join them with group=true (--group)."
    )


def _zero_reward(task: Task, metric: Metric) -> str | None:
    def scores_zero(example: Example) -> bool:
        texts = [text[:_SCORED_LETTERS] for text in example.references[:4]]
        return not any(metric.score(text, texts) for text in texts)

    if found := _worst(task, scores_zero, _SCORED, least=0.1):
        return (
            f"In {found[0]} the metric {metric.name} pays 0 even for the reference, such as "
            f"{shortened(found[1][0].references[0])!r}: it is too short, or in letters that the "
            "metric does not read. Use another metric (--metric), such as chrf or exact."
        )
    uncut = (
        uncut_references(metric, [example.references[0] for example in sample])
        for _, sample in _samples(task)
    )
    return next(filter(None, uncut), None)


def uncut_references(metric: Metric, texts: Sequence[str], or_words: bool = True) -> str | None:
    """The warning for a metric that counts words, on texts that have no spaces between them."""
    if isinstance(metric, Exact):
        return None
    sample = [text[:_SCORED_LETTERS] for text in evenly_spaced(texts, _SCORED)]
    whole = " ".join(sample)
    longest_word = 3 if HAN.search(whole) else 9  # On average, in text that is cut into words.
    least = max(len(whole) / 3, longest_word * len(whole.split()))
    is_unspaced = len(UNSPACED.findall(whole)) > least
    is_words = or_words and side_of(texts) == "words" and len(whole.split()) < 1.5 * len(sample)
    if not (is_unspaced or is_words):
        return None
    near = sum(metric.score(_with_typos(text), [text]) for text in sample)
    if near >= 0.25 * sum(metric.score(text, [text]) for text in sample):
        return None
    if is_unspaced:
        return (
            f"The references have no spaces between words, and {metric.name} does not cut them, so "
            "a nearly right output scores near 0. Use the metric bleu:tokenize=zh for Chinese, "
            "bleu:tokenize=ja-mecab for Japanese, and for any script bleu:tokenize=char, chrf or "
            "edit:unit=char."
        )
    return (
        f"The references are single words, and {metric.name} counts whole words, so an output with "
        "one wrong letter scores 0. Use the metric chrf or edit:unit=char, or say so with exact."
    )


def _with_typos(text: str) -> str:
    """The last letter is doubled. Punctuation may end a word too."""
    return regex.sub(r"([\p{L}\p{M}\p{N}])(?![\p{L}\p{M}\p{N}])", r"\1\1", text)


def _coarse_tokenizer(task: Task, units: tuple[Vocabulary, Vocabulary]) -> str | None:
    sides = word_list_sides(task.corpus) or ()
    if not any(
        side == "words" and (each == Pieces() or type(each) is Words)
        for side, each in zip(sides, units, strict=False)
    ):
        return None
    return (
        "The data is a list of words, and this tokenizer takes them whole or in large pieces, so a "
        "model cannot learn their spelling. Use tokenizer=auto, as seqgym/Text-v1 does."
    )
