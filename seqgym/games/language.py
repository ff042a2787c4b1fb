"""From a game's observations to the ids that a model reads, and from its ids to actions."""

import re
import warnings
from collections.abc import Iterable, Sequence
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

from gymnasium import spaces
from rapidfuzz.distance import Postfix, Prefix

from seqgym.core.errors import UsageError
from seqgym.core.printing import shortened
from seqgym.data.conversations import Conversation
from seqgym.data.examples import clean
from seqgym.data.pretrained import PretrainedTokenizer
from seqgym.data.tokenizers import ChoiceTokenizer, Tokenizer, WordTokenizer
from seqgym.games.transcripts import Exchange, Value

_MOST_VALUES = 65_536
_OPENING, _CLOSING = "\"'(", "\"').,;:!?"


class Spaces(NamedTuple):
    """The members of a game's two spaces. None stands for text."""

    observations: range | None
    actions: range | None

    @classmethod
    def of(cls, game: Any, name: str) -> "Spaces":
        """A game that declares no space takes or gives text."""
        found: list[range | None] = []
        for kind in ("observation_space", "action_space"):
            space = getattr(game, kind, None)
            if isinstance(space, spaces.Discrete) and space.n <= _MOST_VALUES:
                found.append(range(space.start, space.start + space.n))
            elif isinstance(space, spaces.Text | None):
                found.append(None)
            else:
                raise UsageError(
                    f"The {kind} of the game {name} is {shortened(str(space))}, and must be Text, "
                    f"or Discrete with at most {_MOST_VALUES:,} values. Wrap the game so that it "
                    "says the same in words."
                )
        return cls(*found)

    def observation(self, given: object, info: object) -> Value:
        """As the game gave it, checked. GEM's games put a part of the text into `info`."""
        if self.observations is None and isinstance(given, str):
            parts = info if isinstance(info, dict) else {}
            before, after = (str(parts.get(key) or "") for key in ("prefix", "suffix"))
            texts = (
                before * (not given.startswith(before)),
                given,
                after * (not given.endswith(after)),
            )
            return "\n".join(filter(None, texts))
        if self.observations and isinstance(given, Integral) and int(given) in self.observations:
            return int(given)
        wanted = "in its Discrete observation_space" if self.observations else "text"
        raise UsageError(f"The observation {shortened(repr(given))} is not {wanted}.")


def word_tokenizer(spaces: Spaces, words: Iterable[str]) -> Tokenizer:
    """For a model that is not pretrained. It serves both the source and the turns."""
    choices = [*map(str, spaces.actions or ())]
    others = {*map(clean, words), *(f"[{each}]" for each in spaces.observations or ())}
    tokens = [*choices, *sorted(others - {*choices})]
    return ChoiceTokenizer(tokens, len(choices)) if choices else WordTokenizer(tokens)


class Language:
    """An agent's own ids are never made again from their text. Each reply is encoded by itself."""

    def __init__(self, spaces: Spaces, source: Tokenizer, target: Tokenizer) -> None:
        self._spaces, self._source, self._target = spaces, source, target
        self._is_pretrained = isinstance(target, PretrainedTokenizer)
        self.has_one_token_replies = bool(spaces.observations) and not self._is_pretrained
        choices = target.allowed.nonzero()[0].tolist() if spaces.actions else []
        if {target.decode([id_]) for id_ in choices} != {*map(str, spaces.actions or ())}:
            raise UsageError("The game's actions are not those that the run was trained with.")
        self._actions = {id_: int(target.decode([id_])) for id_ in choices}
        self.marks_replies = self._is_pretrained or not any(spaces)
        """Whether end-of-sequence follows each. Only text that follows text needs that."""
        self._words = set() if self._is_pretrained else {*target.tokens}
        self._readings: dict[tuple, str] | None = None if self._is_pretrained else {}
        self._reply = lru_cache(4096)(self._encoded_reply)
        self._after_turn = None
        if getattr(source, "is_chat", False):
            one, other = (self._chat(action, "a") for action in "bc")
            self._after_turn = len(one) - Postfix.similarity(one, other)

    def text(self, observation: Value) -> str:
        """What the model reads of it."""
        if self.has_one_token_replies:
            return f"[{observation}]"
        return re.sub(r"\S+", self._listed, str(observation)) if self._words else str(observation)

    def _listed(self, word: re.Match[str]) -> str:
        """A word of a sentence, as `words` has it: perhaps less its capitals and punctuation."""
        bare = word[0].lstrip(_OPENING).rstrip(_CLOSING)
        return next(filter(self._words.__contains__, [word[0], bare, bare.lower()]), word[0])

    def action(self, ids: Sequence[int]) -> Value:
        """An id that no policy writes, as a random action may be, acts as one that it does."""
        if (actions := self._spaces.actions) is None:
            return self._target.decode(ids)
        return self._actions.get(ids[0], actions[ids[0] % len(actions)])

    def reply(self, observation: Value, last: int) -> tuple[int, ...]:
        """What the model reads between the id `last` of one turn and the first of the next."""
        ids, is_closed = self._reply(observation), last in self._target.stop_ids
        if self._after_turn is None:
            return ids if is_closed or self._spaces.actions else (self._target.last_id, *ids)
        # The template's own end of the turn is left out if the model has written that.
        return ids[ids.index(last) + 1 :] if is_closed and last in ids[:2] else ids

    def shown(self, reply: Sequence[int], last: int) -> str:
        """The ids of a reply as text, less what a chat template has put around it."""
        if self._after_turn is not None:
            blank, reply = [*self.reply("", last)], [*reply]
            reply = reply[: len(reply) - Postfix.similarity(blank, reply)]
            reply = reply[Prefix.similarity(blank, reply) :]
        return self._target.decode(reply)

    def turn(self, action: str) -> list[int]:
        """The ids of an action in a transcript."""
        if self._spaces.actions is None:
            return [*self._target.encode(action), *self._target.ending]
        _member(action, self._spaces.actions, "action")
        return [id_ for id_, value in self._actions.items() if value == int(action)]

    def observation(self, text: str) -> Value:
        """That of a transcript."""
        members = self._spaces.observations
        return _member(text, members, "observation") if members else text

    def _encoded_reply(self, observation: Value) -> tuple[int, ...]:
        text = self.text(observation)
        if self._after_turn is not None:
            return (*self._chat("b", text)[self._after_turn :],)
        self.notice_if_alike("replies", observation)
        return (*self._target.encode(text), *[self._target.last_id] * self.marks_replies)

    def _chat(self, action: str, reply: str) -> list[int]:
        turns = zip(("user", "assistant", "user"), ("a", action, reply), strict=True)
        return self._source.encode(Conversation.of([{"role": r, "content": c} for r, c in turns]))

    def notice_if_alike(self, kind: str, observation: Value) -> None:
        """Warn once, if a text reads like an earlier one of its kind."""
        if self._readings is None:
            return
        text, ids = str(observation), self._target.encode(self.text(observation))
        if len(self._readings) < _MOST_VALUES:
            self._readings.setdefault((kind, *ids), text)
        if (other := self._readings.get((kind, *ids), text)).split() != text.split():
            self._readings = None
            warnings.warn(
                f"The model cannot tell the {kind} {shortened(other)!r} and {shortened(text)!r} "
                "apart, since `words` lacks the words in which they differ.",
                stacklevel=1,
            )


def words_in(transcripts: Iterable[Exchange], spaces: Spaces) -> set[str]:
    return {
        word
        for transcript in transcripts
        for turn in transcript
        for text, members in zip(turn, spaces, strict=True)
        for word in (() if members else text.split())
    }


def _member(text: str, members: range, kind: str) -> int:
    if not (text.strip().removeprefix("-").isdecimal() and int(text) in members):
        raise UsageError(
            f"A transcript has the {kind} {shortened(text)!r}, and the game's are the numbers from "
            f"{members[0]} to {members[-1]}."
        )
    return int(text)
