"""The keywords of an environment."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, cast

from seqgym.core.errors import UsageError
from seqgym.core.huggingface import is_pretrained
from seqgym.core.settings import Bounds, Count, build_each, choose
from seqgym.data.examples import SplitName
from seqgym.data.pretrained import SLOT
from seqgym.data.reading.lines import read_text
from seqgym.data.tagging import Tags, WordShapes
from seqgym.data.task import CORPORA, CorpusSource
from seqgym.data.vocabularies import Vocabulary, Words, parse_vocabulary, writes_tags
from seqgym.metrics.base import Metric
from seqgym.metrics.costs import Costs, checked_costs, parse_costs
from seqgym.rewards.specs import make_metric

RewardTiming = Literal["terminal", "delta"]


@dataclass(frozen=True)
class EnvConfig:
    """What every environment takes. The corpus adds its own, such as `data` or `length`."""

    corpus: str = "files"
    split: SplitName = "train"
    metric: str | Callable | None = None
    """By default `bleu`, and for tags `hamming`."""
    unit: Literal["word", "char"] = "word"
    """What the metrics `edit` and `hamming` count, unless they say."""
    costs: Mapping | str | os.PathLike | None = None
    """Of each wrong tag, for `hamming`. A file is read at once, so that a run keeps its content."""
    reward: RewardTiming = "terminal"
    max_length: Annotated[int, Bounds(1, 1_000_000)] | None = None
    """The most steps in an episode. By default, the longest training reference and some more."""
    tokenizer: str = "sentencepiece"
    source_tokenizer: str | None = None
    """By default the same kind as `tokenizer`, but for `tag`. A Hugging Face one serves both."""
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
        if self.metric is None:
            object.__setattr__(self, "metric", "hamming" if writes_tags(self.tokenizer) else "bleu")
        if isinstance(self.costs, Mapping):
            object.__setattr__(self, "costs", checked_costs(self.costs))
        elif self.costs is not None:
            path = Path(self.costs).expanduser()
            object.__setattr__(self, "costs", parse_costs("\n".join(read_text(path).lines), path))

    def scoring(self) -> Metric:
        return make_metric(
            cast(str | Callable, self.metric), self.unit, cast(Costs | None, self.costs)
        )

    def vocabularies(self) -> tuple[Vocabulary, Vocabulary]:
        """Those of the sources and of the outputs."""
        own = None if is_pretrained(self.tokenizer) else self.source_tokenizer
        target = parse_vocabulary(self.tokenizer, self.prompt)
        usual = "word-shape" if isinstance(target, Tags) else self.tokenizer
        source = parse_vocabulary(own or usual, self.prompt, is_source=True)
        if isinstance(target, Tags):
            if type(source) not in (Words, WordShapes):
                raise UsageError(
                    "One tag for each word needs one source token for each word: "
                    "use source_tokenizer=word-shape or source_tokenizer=word."
                )
        elif self.corpus == "treebank":
            raise UsageError(
                "This environment takes exactly one tag for each word, so it needs tokenizer=tag "
                "and one of seqgym's own models."
            )
        elif self.costs is not None:
            raise UsageError("costs are between tags: use seqgym/PosTagging-v0, or tokenizer=tag.")
        return source, target


def parse_keywords(values: Mapping[str, Any]) -> tuple[EnvConfig, CorpusSource]:
    """Check an environment's keywords, without reading any data."""
    corpus = choose("corpus", values.get("corpus", EnvConfig.corpus), CORPORA)
    if "data" in values and corpus not in (CORPORA["files"], CORPORA["treebank"]):
        raise UsageError("This environment has its own data. For your files use seqgym/Text-v0.")
    keywords, source = build_each([EnvConfig, corpus], values, "environment")
    keywords.vocabularies()
    keywords.scoring()
    return keywords, source


def all_keywords(*parsed: Any) -> dict[str, Any]:
    """The inverse of `parse_keywords`, defaults included. A user's metric is not copied."""
    return {key.name: getattr(each, key.name) for each in parsed for key in fields(each)}
