"""A task: a corpus, two tokenizers and a length cap."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.core.settings import choose
from seqgym.data.corpora.g2p import G2p
from seqgym.data.corpora.generated import Copy, Reverse, Tiny
from seqgym.data.corpora.public import Cmudict, Cogs, Multi30k, SciTldr
from seqgym.data.corpora.reasoning import Reasoning
from seqgym.data.corpora.spelling import Spelling
from seqgym.data.corpora.treebank import Treebank
from seqgym.data.examples import (
    SPLITS,
    Corpus,
    CorpusSource,
    Example,
    references_of,
    rows_of,
    sources_of,
)
from seqgym.data.pretrained_vocabulary import Pretrained
from seqgym.data.ragged import Ragged
from seqgym.data.stopping import StoppingRule
from seqgym.data.tagging import Tags, require_one_tag_per_word
from seqgym.data.tokenizers import Tokenizer
from seqgym.data.user_data import UserData
from seqgym.data.vocabularies import Learnable, Pieces, Vocabulary, Words, suited

CAP_WITHOUT_REFERENCES = 64


CORPORA: dict[str, type[CorpusSource]] = {
    "files": UserData,
    "cmudict": Cmudict,
    "multi30k": Multi30k,
    "treebank": Treebank,
    "spelling": Spelling,
    "cogs": Cogs,
    "scitldr": SciTldr,
    "g2p": G2p,
    "reasoning": Reasoning,
    "copy": Copy,
    "reverse": Reverse,
    "tiny": Tiny,
}


@dataclass(frozen=True, eq=False)
class Task:
    """What is to be generated, and in which tokens. Environments of one process share it."""

    corpus: Corpus
    source_tokenizer: Tokenizer
    target_tokenizer: Tokenizer
    max_length: int
    """The most steps in an episode, end-of-sequence included."""
    _kept: tuple[Example, ...] | None = field(default=None, repr=False)
    _ids: dict[tuple[str, str], Ragged] = field(default_factory=dict, repr=False)
    _limits: dict[str, NDArray[np.int64]] = field(default_factory=dict, init=False, repr=False)
    _counts: dict[str, NDArray[np.int64]] = field(default_factory=dict, init=False, repr=False)

    def split(self, name: str) -> tuple[Example, ...]:
        """The examples of `train`, `valid`, `test` or `all`."""
        if not (examples := self._examples(name)):
            raise UsageError(
                f"The {name} split is empty: the corpus has too few distinct sources to hold any "
                "out. Add pairs, or give a folder with train, valid and test files."
            )
        return examples

    def sources(self, split: str) -> Ragged:
        """The source ids of a split."""
        if ("source", split) not in self._ids:
            texts = sources_of(self._examples(split))
            self._ids["source", split] = Ragged(map(self.source_tokenizer.encode, texts))
        return self._ids["source", split]

    def targets(self, split: str) -> Ragged:
        """The ids of each example's first reference, with end-of-sequence if outputs have it."""
        if ("target", split) not in self._ids:
            encode, ending = self.target_tokenizer.encode, self.target_tokenizer.ending
            firsts = ((*example.references, "")[0] for example in self._examples(split))
            self._ids["target", split] = Ragged(encode(text) + ending for text in firsts)
        return self._ids["target", split]

    def row_counts(self, split: str) -> NDArray[np.int64]:
        """How many rows of the data each example stands for."""
        if split not in self._counts:
            self._counts[split] = np.array(
                [*map(len, map(rows_of, self._examples(split)))], np.int64
            )
        return self._counts[split]

    def row_targets(self, split: str) -> Ragged:
        """As `targets`, for each row of each example in turn."""
        if ("rows", split) not in self._ids:
            texts = [text for example in self._examples(split) for text in rows_of(example)]
            encode, ending = self.target_tokenizer.encode, self.target_tokenizer.ending
            self._ids["rows", split] = (
                self.targets(split)
                if len(texts) == len(self._examples(split))
                else Ragged(encode(text) + ending for text in texts)
            )
        return self._ids["rows", split]

    def training_on(self, examples: Iterable[Example], max_length: int) -> "Task":
        """The task with these as its training split. Its corpus stays as it is."""
        ids = {key: ids for key, ids in self._ids.items() if key[1] != "train"}
        return replace(self, max_length=max_length, _kept=tuple(examples), _ids=ids)

    def _examples(self, split: str) -> tuple[Example, ...]:
        if split == "train" and self._kept:
            return self._kept
        return choose("split", split, self.corpus.splits)

    @cached_property
    def stopping(self) -> StoppingRule:
        return StoppingRule.of(self.target_tokenizer, self.max_length)

    @cached_property
    def is_stop(self) -> NDArray[np.bool_]:
        """For each id, whether it ends an output."""
        return self.stopping.is_stop(np.arange(len(self.target_tokenizer)))

    def limits(self, split: str) -> NDArray[np.int64]:
        """The most steps for each example. In tagging, an episode has exactly so many."""
        if split not in self._limits:
            self._limits[split] = self.stopping.limits(self.sources(split).lengths)
        return self._limits[split]

    @cached_property
    def longest_source(self) -> int:
        """In tokens and over all splits, so that they have one observation space."""
        return max(int(self.sources(split).lengths.max(initial=1)) for split in SPLITS)

    @property
    def pool(self) -> NDArray[np.int64]:
        """The indices of all training examples."""
        return np.arange(len(self.split("train")))

    def labelled(self, count: int | str) -> NDArray[np.int64]:
        """The indices of `count` of those that have a reference, or of "all".

        Fewer are a subset of more.
        """
        places = self._with_references if self.corpus.has_references else self.pool
        if isinstance(count, str) or count >= len(places):
            return places
        return places[np.sort(np.random.RandomState(0).permutation(len(places))[:count])]

    @cached_property
    def _with_references(self) -> NDArray[np.int64]:
        return np.flatnonzero([len(example.references) for example in self.split("train")])

    def labelled_rows(self, count: int | str) -> NDArray[np.int64]:
        """The same, each as often as it has rows."""
        places = self.labelled(count)
        return places.repeat(self.row_counts("train")[places])


def load_task(
    source: CorpusSource, source_units: Vocabulary, target_units: Vocabulary, max_length: int | None
) -> Task:
    """Read the corpus and learn its tokenizers, unless this process has done so already."""
    return task_of(load_corpus(source), source_units, target_units, max_length)


def task_of(
    corpus: Corpus, source_units: Vocabulary, target_units: Vocabulary, max_length: int | None
) -> Task:
    # A word that is never trained on cannot be learnt, and its id would change the weights.
    covers = type(target_units) is not Words
    return _task(corpus, *suited(corpus, source_units, target_units), max_length, covers)


def load_corpus(source: CorpusSource) -> Corpus:
    return _corpus(source, source.stamp())


@lru_cache(maxsize=8)
def _corpus(source: CorpusSource, stamp: tuple[str, ...]) -> Corpus:
    return source.read()


@lru_cache(maxsize=8)
def _task(
    corpus: Corpus,
    source_units: Learnable,
    target_units: Learnable,
    max_length: int | None,
    covers: bool,
) -> Task:
    """If it `covers`, the references of the splits that were given apart get ids too."""
    if not corpus.has_references:
        return _without_references(corpus, source_units, target_units, max_length)
    train, held_out = corpus.splits["train"], corpus.held_out
    sources, targets = sources_of(train), references_of(train)
    other_sources, other_targets = sources_of(held_out), references_of(held_out)
    given = references_of(corpus.given)
    other_targets += given * covers
    if source_units == target_units and isinstance(target_units, Pieces):
        source = target = target_units.learn(sources + targets, other_sources + other_targets)
    elif isinstance(source_units, Pretrained) and isinstance(target_units, Pretrained):
        pairs = [example for example in train if example.references]
        source = source_units.learn(sources, other_sources, pairs)
        target = target_units.learn(targets, other_targets, pairs)
    else:
        source = source_units.learn(sources, other_sources)
        target = target_units.learn(targets, other_targets)
    if target.writes_tags:
        require_one_tag_per_word(corpus)
        max_length = max_length or max(len(e.source.split()) for e in corpus.splits["all"])
    task = Task(corpus, source, target, max_length or 1)
    if max_length is not None:
        return task
    others = [text for example in train for text in example.references[1:]] + other_targets
    others += given * (not covers)
    longest = int(task.targets("train").lengths.max()) - len(target.ending)
    longest = max([longest, *(len(target.encode(text)) for text in others)])
    return replace(task, max_length=with_margin(longest))


def _without_references(
    corpus: Corpus, source_units: Learnable, target_units: Learnable, max_length: int | None
) -> Task:
    """Outputs use the vocabulary of the sources, and a causal model continues the source."""
    if isinstance(target_units, Tags):
        raise UsageError("tokenizer=tag learns its tags from references, and the data has none.")
    texts = sources_of(corpus.splits["train"]), sources_of(corpus.held_out)
    source, target = (
        (replace(units, continues=True) if isinstance(units, Pretrained) else units).learn(*texts)
        for units in (source_units, target_units)
    )
    return Task(corpus, source, target, max_length or CAP_WITHOUT_REFERENCES)


def with_margin(longest: int) -> int:
    """The length cap for references of at most so many tokens."""
    return longest + max(16, longest // 4)
