"""Whether a task can be won: the reference earns the full reward, and a near miss earns some."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

import regex

from seqgym.core.errors import UsageError
from seqgym.core.printing import shortened
from seqgym.data.examples import SPLITS, Example, references_of, sources_of
from seqgym.data.pretrained import SLOT
from seqgym.data.task import Task
from seqgym.data.vocabularies import Vocabulary, Words
from seqgym.data.word_lists import (
    are_labels,
    are_single_words,
    evenly_spaced,
    is_unspaced,
    word_list_sides,
)
from seqgym.envs.config import EnvConfig, has_own_prompt
from seqgym.huggingface import is_pretrained
from seqgym.metrics.base import Metric
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.distances import Distance, Exact
from seqgym.metrics.registry import METRICS

_SAMPLE, _SCORED, _SCORED_LETTERS = 200, 50, 200
"""Examples of each split; how many of them a metric is tried on, and on how much of each."""
_NOTABLE = 0.02
"""The share of a split that a fault must pass. Any real corpus has a few odd rows."""
_NOT_ASCII = regex.compile(r"[^\x00-\x7f]")


def require_winnable(task: Task, keywords: EnvConfig) -> None:
    """Refuse settings that cannot work. A user's function or model is never called."""
    is_own = has_own_prompt({"prompt": keywords.prompt, "corpus": keywords.corpus})
    if is_own and keywords.prompt != SLOT and not is_pretrained(keywords.tokenizer):
        raise UsageError("A prompt would have no effect: it needs a Hugging Face tokenizer.")
    parts = keywords.judge().parts
    if task.corpus.has_references and any(part.needs_references for part in parts):
        metrics = tuple(part for part in parts if isinstance(part, tuple(METRICS.values())))
        has_units = keywords.bleu_tokenize is not None
        for limit in _limits(task, metrics, keywords.vocabularies(), has_units):
            warnings.warn(limit, stacklevel=2)


@lru_cache(maxsize=8)
def _limits(
    task: Task, metrics: tuple[Metric, ...], units: tuple[Vocabulary, Vocabulary], has_units: bool
) -> tuple[str, ...]:
    """Where the user's own choice keeps outputs from the full reward. Raises for anything worse.

    If the environment `has_units`, BLEU and the distances count what suits it or was asked for.
    """
    faults = [_whole_words(task, units), _unencodable(task, metrics, 0.5, ["train"])]
    limits = [_over_max_length(task), _unencodable(task, metrics, _NOTABLE)]
    for metric in dict.fromkeys(metrics):
        faults.append(_zero_reward(task, metric))
        takes_units = isinstance(metric, Bleu | Distance)
        if not (isinstance(metric, Exact) or (has_units and takes_units)):
            uncut = (_uncut(metric, sample) for _, sample in _samples(task))
            (limits if takes_units else faults).append(next(filter(None, uncut), None))
    if fault := next(filter(None, faults), None):
        raise UsageError(fault)
    return tuple(filter(None, limits))


def _samples(task: Task, count: int = _SAMPLE) -> Iterator[tuple[str, Sequence[Example]]]:
    return (
        (name, evenly_spaced([each for each in task.split(name) if each.references], count))
        for name in SPLITS
        if task.corpus.splits[name]
    )


def _worst(
    task: Task,
    is_faulty: Callable[[Example], bool],
    count: int = _SAMPLE,
    least: float = _NOTABLE,
    names: Sequence[str] = SPLITS,
) -> tuple[str, list[Example]] | None:
    """How much of the split with the most faults has them, in words, and those examples."""
    samples = ((name, rows) for name, rows in _samples(task, count) if name in names)
    splits = [(name, [*filter(is_faulty, rows)], len(rows)) for name, rows in samples]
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


def _unencodable(
    task: Task, metrics: Sequence[Metric], least: float, names: Sequence[str] = SPLITS
) -> str | None:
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

    if not (
        found := _worst(
            task, lambda example: all(map(is_lost, example.references)), least=least, names=names
        )
    ):
        return None
    text = min((example.references[0] for example in found[1]), key=len)
    return (
        f"In {found[0]} the tokenizer cannot write the reference, so no output earns the full "
        f"reward: {shortened(text)!r} comes out as {shortened(decoded(text))!r}. Use a tokenizer "
        "(--tokenizer) or a model whose vocabulary spells such text, or train on more of it."
    )


def _zero_reward(task: Task, metric: Metric) -> str | None:
    def scores_zero(example: Example) -> bool:
        texts = [text[:_SCORED_LETTERS] for text in example.references[:4]]
        return not any(metric.score(text, texts) and _is_read(metric, text) for text in texts)

    if found := _worst(task, scores_zero, _SCORED, least=0.1):
        return (
            f"In {found[0]} the metric {metric.name} cannot score even the reference, such as "
            f"{shortened(found[1][0].references[0])!r}: it is too short, or in letters that the "
            "metric does not read. Use another metric (--metric), such as chrf or exact."
        )
    return None


def _is_read(metric: Metric, text: str) -> bool:
    """Not if most of its letters can be left out at no cost."""
    rest = _NOT_ASCII.sub("", text)
    if 2 * sum(map(str.isalpha, rest)) >= sum(map(str.isalpha, text)):
        return True
    return metric.score(rest, [text]) < metric.score(text, [text])


def _uncut(metric: Metric, examples: Sequence[Example]) -> str | None:
    """For a metric that counts words, on texts that have no spaces between them."""
    texts = [example.references[0] for example in examples]
    if is_unspaced(texts):
        cause = "have no spaces between words"
    elif are_single_words(texts):
        cause = "are single words"
    else:
        return None
    sample = [text[:_SCORED_LETTERS] for text in evenly_spaced(texts, _SCORED)]
    near = sum(metric.score(_with_typos(text), [text]) for text in sample)
    if near >= 0.25 * sum(metric.score(text, [text]) for text in sample):
        return None
    return (
        f"The references {cause}, and {metric.name} counts whole words, so a nearly right output "
        "scores near 0. Use the metric chrf or edit:unit=char, or exact if that is what you want."
    )


def _with_typos(text: str) -> str:
    """The last letter is doubled. Punctuation may end a word too."""
    return regex.sub(r"([\p{L}\p{M}\p{N}])(?![\p{L}\p{M}\p{N}])", r"\1\1", text)


def _whole_words(task: Task, units: tuple[Vocabulary, Vocabulary]) -> str | None:
    train = evenly_spaced(task.split("train"), 10 * _SAMPLE)
    references = references_of(train)
    if type(units[1]) is Words and is_unspaced(references) and not are_labels(references):
        return (
            "The references have no spaces between words, so this tokenizer takes each whole, and "
            "no output can be nearly right. Use tokenizer=auto."
        )
    sides = zip((sources_of(train), references), units, strict=True)
    is_whole = any(type(each) is Words and are_single_words(texts) for texts, each in sides)
    if not (is_whole and word_list_sides(task.corpus)):
        return None
    return (
        "The data is a list of words, and this tokenizer takes them whole, so a model "
        "cannot learn their spelling. Use tokenizer=auto."
    )
