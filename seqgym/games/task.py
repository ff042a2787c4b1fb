"""A game as a task, whose examples are seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.core.printing import shortened
from seqgym.core.storage import digest_of_list
from seqgym.data.examples import SPLITS, Corpus, Example
from seqgym.data.pretrained_vocabulary import Pretrained
from seqgym.data.ragged import Ragged
from seqgym.data.task import Task
from seqgym.data.tokenizers import PLACEHOLDER, Tokenizer
from seqgym.data.vocabularies import Vocabulary
from seqgym.games.chance import keeping_global_generators
from seqgym.games.language import Language, word_tokenizer, words_in
from seqgym.games.match import Match
from seqgym.games.rules import Rules
from seqgym.games.source import GameSource
from seqgym.games.transcripts import Exchange, Value

_TEST, _VALID = range(1000), range(1000, 1500)  # The training seeds follow, however many they are.
_TURN, _PRETRAINED_TURN = 16, 64  # In tokens.


class Recorded(NamedTuple):
    """A transcript in ids, laid out as a `Match` is."""

    source: list[int]
    read: list[int]
    places: list[int]
    turn_numbers: list[int]
    observations: list[Value]
    luck: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class GameTask(Task):
    """Its `max_length` bounds the agent's tokens in an episode, and `turn_length` in a turn."""

    rules: Rules
    turn_length: int
    seeds: dict[str, Sequence[int]] = field(repr=False)
    transcripts: Sequence[Exchange] = field(repr=False)
    recorded: list[Recorded] = field(default_factory=list, repr=False)
    """The same in ids."""

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "language"}

    @property
    def max_turns(self) -> int:
        return self.rules.max_turns

    @cached_property
    def language(self) -> Language:
        return Language(self.rules.spaces, self.source_tokenizer, self.target_tokenizer)

    @cached_property
    def transcripts_hash(self) -> str | None:
        return digest_of_list(self.transcripts) if self.transcripts else None

    def begin(self, split: str, indices: Iterable[int], lucks: Iterable[int]) -> list[Match]:
        pairs = zip(indices, lucks, strict=True)
        with self.rules.isolated():
            return [Match(self, self.seeds[split][index], luck) for index, luck in pairs]

    def sources(self, split: str) -> Ragged:
        """Many seeds may have one first observation."""
        if ("source", split) not in self._ids:
            encode = lru_cache(None)(self.source_tokenizer.encode)
            self._ids["source", split] = Ragged(encode(e.source) for e in self._examples(split))
        return self._ids["source", split]

    def labelled_rows(self, count: int | str) -> NDArray[np.int64]:
        """The numbers of the transcripts that an agent may imitate."""
        return np.arange(len(self.transcripts))[: None if isinstance(count, str) else count]

    def _in_ids(self, transcript: Exchange) -> Recorded:
        language = self.language
        observations = [language.observation(text) for text, _ in transcript]
        source = self.source_tokenizer.encode(language.text(observations[0]))
        found = Recorded(source, [], [], [], observations)
        for number, (_, action) in enumerate(transcript):
            ids = language.turn(action)
            if len(ids) == self.turn_length + 1:  # A turn that fills max_length has no ending.
                ids.pop()
            is_unknown = self.target_tokenizer.unknown_id in ids and PLACEHOLDER not in action
            if len(ids) > self.turn_length or is_unknown:
                raise UsageError(
                    f"The model cannot write the turn {shortened(action)!r} of a transcript. It "
                    f"must fit in max_length ({self.turn_length}), and in the vocabulary."
                )
            if number:
                found.read.extend(language.reply(observations[number], found.read[-1]))
            found.places.extend(range(len(found.read), len(found.read) + len(ids)))
            found.read.extend(ids)
            found.turn_numbers.extend([number] * len(ids))
        return found


def load_game(
    source: GameSource,
    units: tuple[Vocabulary, Vocabulary],
    max_length: int | None,
    saved: tuple[Tokenizer, Tokenizer] | None = None,
) -> GameTask:
    """`saved` tokenizers take the place of new ones. A user's game may have changed since it was
    last made, so only ours are shared."""
    return (_game_task if source.is_users else _shared_task)(source, units, max_length, saved)


@keeping_global_generators()
def _game_task(
    source: GameSource,
    units: tuple[Vocabulary, Vocabulary],
    max_length: int | None,
    saved: tuple[Tokenizer, Tokenizer] | None,
) -> GameTask:
    is_pretrained = isinstance(units[1], Pretrained)
    rules, train = Rules(source, is_pretrained), range(_VALID.stop, _VALID.stop + source.seeds)
    transcripts = source.demonstrations(train, is_pretrained)
    # A batch of transcripts is numbered as one of examples is.
    train = range(train.start, train.start + max(len(train), len(transcripts)))
    tokenizers = saved or _tokenizers(rules, units, transcripts)
    language = Language(rules.spaces, *tokenizers)
    seeds: dict[str, Sequence[int]] = {"train": train, "valid": _VALID, "test": _TEST}
    game = rules.borrow()
    first = {split: [rules.reset(game, seed) for seed in seeds[split]] for split in SPLITS}
    rules.give_back(game)
    for observation in dict.fromkeys(first["train"]):
        language.notice_if_alike("first observations", observation)
    text = lru_cache(None)(language.text)
    files = {split: [Example(text(each), ()) for each in first[split]] for split in SPLITS}
    seeds["all"] = [seed for split in SPLITS for seed in seeds[split]]
    longest = max((len(language.turn(text)) for each in transcripts for _, text in each), default=0)
    usual = max(longest, _PRETRAINED_TURN if is_pretrained else _TURN)
    length = 1 if rules.spaces.actions else max_length or usual
    task = GameTask(
        Corpus.from_files(files),
        *tokenizers,
        length * rules.max_turns,
        rules=rules,
        turn_length=length,
        seeds=seeds,
        transcripts=transcripts,
    )
    task.recorded.extend(map(task._in_ids, transcripts))
    return task


_shared_task = lru_cache(maxsize=8)(_game_task)


def _tokenizers(
    rules: Rules, units: tuple[Vocabulary, Vocabulary], transcripts: Sequence[Exchange]
) -> tuple[Tokenizer, Tokenizer]:
    spaces = rules.spaces
    if isinstance(units[1], Pretrained):
        source, target = (cast(Pretrained, each).learn() for each in units)
        return source, target.choosing([*map(str, spaces.actions)]) if spaces.actions else target
    words = rules.source.vocabulary() or words_in(transcripts, spaces)
    if not (words or all(spaces)):
        raise UsageError(
            f"The game {rules.source.name} has text, so the model needs a vocabulary. Give the "
            "words that it may read and write, as in words='1 2 3 higher lower', or use a "
            "pretrained model. If the game has Discrete spaces, declare them."
        )
    tokenizer = word_tokenizer(spaces, words)
    return tokenizer, tokenizer
