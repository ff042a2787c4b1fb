"""The keywords of an environment, and the rules of the game that they come to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal

from seqgym.data.examples import Example, SplitName
from seqgym.data.pretrained import SLOT
from seqgym.data.task import CORPORA, CorpusSource, Task, load_task
from seqgym.data.vocabularies import Vocabulary, parse_vocabulary
from seqgym.errors import UsageError
from seqgym.huggingface import is_pretrained
from seqgym.metrics.base import Metric, PrefixScorer
from seqgym.metrics.registry import FunctionMetric, make_metric
from seqgym.settings import Bounds, Count, build_each, choose

RewardTiming = Literal["terminal", "delta"]


@dataclass(frozen=True)
class Keywords:
    """What every environment takes. The corpus adds its own, such as `data` or `length`."""

    corpus: str = "files"
    split: SplitName = "train"
    metric: str | Callable = "bleu"
    reward: RewardTiming = "terminal"
    max_length: Annotated[int, Bounds(1, 1_000_000)] | None = None
    """The most steps in an episode. By default, the longest training reference and some more."""
    tokenizer: str = "sentencepiece"
    source_tokenizer: str | None = None
    """By default the same kind as `tokenizer`. A Hugging Face `tokenizer` serves both sides."""
    prompt: str = SLOT
    """What a Hugging Face tokenizer makes of a source. The other tokenizers do not read it."""
    labelled: Count | Literal["all"] = "all"
    """How many training examples an agent may imitate. Rewards come from all of them."""
    render_mode: Literal["ansi", "rgb_array"] | None = None

    def __post_init__(self) -> None:
        if self.prompt.count(SLOT) != 1:
            raise UsageError(
                f"The prompt {self.prompt!r} must hold {SLOT} once, as in 'In German: {SLOT}'."
            )

    def vocabularies(self) -> tuple[Vocabulary, Vocabulary]:
        """Those of the sources and of the outputs."""
        own = None if is_pretrained(self.tokenizer) else self.source_tokenizer
        return (
            parse_vocabulary(own or self.tokenizer, self.prompt, is_source=True),
            parse_vocabulary(self.tokenizer, self.prompt),
        )


@dataclass(frozen=True)
class Rules:
    """Which examples are played, and how they are paid."""

    task: Task
    split: str
    metric: Metric
    reward: RewardTiming

    @cached_property
    def examples(self) -> tuple[Example, ...]:
        return self.task.split(self.split)

    @cached_property
    def scorer(self) -> PrefixScorer:
        # A user's function need not be hashable, and has no tables worth sharing.
        make = _scorer if isinstance(self.metric, FunctionMetric) else _shared_scorer
        return make(self.task, self.split, self.metric)


def parse_keywords(values: Mapping[str, Any]) -> tuple[Keywords, CorpusSource]:
    """Check an environment's keywords, without reading any data."""
    corpus = choose("corpus", values.get("corpus", Keywords.corpus), CORPORA)
    if "data" in values and corpus is not CORPORA["files"]:
        raise UsageError("This environment has its own data. For your files use seqgym/Text-v0.")
    keywords, source = build_each([Keywords, corpus], values, "environment")
    make_metric(keywords.metric)
    keywords.vocabularies()
    return keywords, source


def all_keywords(*parsed: Any) -> dict[str, Any]:
    """The inverse of `parse_keywords`, defaults included. A user's metric is not copied."""
    return {key.name: getattr(each, key.name) for each in parsed for key in fields(each)}


def load_rules(keywords: Keywords, source: CorpusSource) -> Rules:
    task = load_task(source, *keywords.vocabularies(), keywords.max_length)
    return Rules(task, keywords.split, make_metric(keywords.metric), keywords.reward)


def _scorer(task: Task, split: str, metric: Metric) -> PrefixScorer:
    references = [example.references for example in task.split(split)]
    return metric.prefix_scorer(references, task.target_tokenizer)


_shared_scorer = lru_cache(maxsize=8)(_scorer)
