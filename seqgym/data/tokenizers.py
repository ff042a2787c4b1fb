"""Word, character and SentencePiece tokenizers, with one rule for turning ids into text."""

import base64
import json
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import sentencepiece
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.core.storage import digest
from seqgym.data.examples import clean

PLACEHOLDER = "⁇"
SPACED_PLACEHOLDER = f" {PLACEHOLDER} "
SPECIAL_TOKENS = ("<pad>", "<s>", "</s>", "<unk>")
_PLACEHOLDERS = re.compile(f"(?<! )(?: +{PLACEHOLDER})+ +")


class Tokenizer(ABC):
    """Text to ids and back. Two tokenizers are equal when they would be saved alike."""

    kind: ClassVar[str]
    writes_tags: ClassVar[bool] = False
    """Whether an output is one token for each of the source's, with no end-of-sequence."""
    tokens: tuple[str, ...]
    """The name of each id."""
    pad_id, start_id, eos_id, unknown_id = range(len(SPECIAL_TOKENS))

    def __len__(self) -> int:
        return len(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokenizer) and self.hash == other.hash

    def __hash__(self) -> int:
        return hash(self.hash)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds what a run folder does, and no object of another library."""
        return _unpickled, (type(self), self._state())

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    @cached_property
    def hash(self) -> str:
        return digest(self.kind, self.tokens)

    @cached_property
    @abstractmethod
    def surfaces(self) -> Sequence[str] | None:
        """The text that each id adds, if `decode` joins such texts and changes only white space."""

    @property
    def allowed(self) -> NDArray[np.bool_]:
        """True for the ids that a policy may generate: all but padding and start."""
        allowed = np.ones(len(self), bool)
        allowed[[self.pad_id, self.start_id]] = False
        allowed[[*self.stop_ids]] = True  # Some vocabularies give the end one of those ids.
        return allowed

    @cached_property
    def ordinary(self) -> NDArray[np.int64]:
        """The ids that are not special, in order."""
        return np.arange(len(SPECIAL_TOKENS), len(self))

    @property
    def blank_id(self) -> int:
        """The id that masks a token from the model."""
        return self.unknown_id if self.unknown_id >= 0 else self.pad_id

    @cached_property
    def stop_ids(self) -> tuple[int, ...]:
        """The ids that end an output. References end with the first."""
        return () if self.writes_tags else (self.eos_id,)

    @property
    def last_id(self) -> int:
        """What follows a reference, where anything does."""
        return (*self.stop_ids, self.eos_id)[0]

    @property
    def ending(self) -> list[int]:
        """The ids that follow the tokens of a complete output."""
        return [*self.stop_ids[:1]]

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, with no start or end-of-sequence id."""
        return self._encode(clean(text))

    def decode(self, ids: Iterable[int]) -> str:
        """The text of `ids`. Padding, start and unknown are each the word `⁇`."""
        ids = list(ids)
        if ids and not 0 <= min(ids) <= max(ids) < len(self):
            wrong = min(ids) if min(ids) < 0 else max(ids)
            raise UsageError(
                f"Token id {wrong} is out of range: ids run from 0 to {len(self) - 1}."
            )
        text = self._join(ids)
        if PLACEHOLDER in text:
            text = _PLACEHOLDERS.sub(lambda run: f" {' '.join(run[0].split())} ", text)
        return text.strip()

    def output(self, ids: Sequence[int]) -> str:
        """The text that a user is given."""
        return self.decode(ids)

    def completion(self, ids: Sequence[int]) -> str:
        """The text that a batched reward function is given."""
        return self.decode(ids)

    def to_json(self) -> str:
        return json.dumps({"kind": self.kind, **self._state()}, ensure_ascii=False)

    @classmethod
    def from_state(cls, **state: Any) -> Self:
        return cls(**state)

    def _join(self, ids: list[int]) -> str:
        surfaces = self.surfaces or ()
        return "".join([surfaces[token] for token in ids])

    @abstractmethod
    def _encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def _state(self) -> dict[str, Any]:
        """What `from_state` needs to make this tokenizer again."""


def _unpickled(kind: type[Tokenizer], state: dict[str, Any]) -> Tokenizer:
    """cloudpickle stores a function by its name, where it would store a classmethod's code."""
    return kind.from_state(**state)


class _LearntTokenizer(Tokenizer):
    """The four special tokens, and then those that were found in a corpus."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self.tokens = (*SPECIAL_TOKENS, *tokens)

    @cached_property
    def surfaces(self) -> Sequence[str]:
        learnt = map(self._surface, self.tokens[len(SPECIAL_TOKENS) :])
        return (SPACED_PLACEHOLDER, SPACED_PLACEHOLDER, "", SPACED_PLACEHOLDER, *learnt)

    @abstractmethod
    def _surface(self, token: str) -> str: ...


class _LookupTokenizer(_LearntTokenizer):
    """Splits text by a fixed rule and looks each unit up."""

    def __init__(self, tokens: Sequence[str]) -> None:
        super().__init__(tokens)
        self._ids = {token: id_ for id_, token in enumerate(tokens, len(SPECIAL_TOKENS))}

    @staticmethod
    @abstractmethod
    def units(text: str) -> Iterable[str]: ...

    def _encode(self, text: str) -> list[int]:
        return [self._ids.get(unit, self.unknown_id) for unit in self.units(text)]

    def _state(self) -> dict[str, Any]:
        return {"tokens": self.tokens[len(SPECIAL_TOKENS) :]}


class WordTokenizer(_LookupTokenizer):
    """One token for each run of characters between white space."""

    kind = "word"

    @staticmethod
    def units(text: str) -> Iterable[str]:
        return text.split()

    def _surface(self, token: str) -> str:
        return f" {token}"


class ChoiceTokenizer(WordTokenizer):
    """Words, of which only the first few may be written: the `Discrete` actions of a game."""

    kind = "choice"

    def __init__(self, tokens: Sequence[str], choices: int) -> None:
        super().__init__(tokens)
        self._choices = choices

    @cached_property
    def hash(self) -> str:
        return digest(self.kind, self.tokens, self._choices)

    @property
    def allowed(self) -> NDArray[np.bool_]:
        return np.isin(np.arange(len(self)), self.ordinary[: self._choices])

    def _state(self) -> dict[str, Any]:
        return super()._state() | {"choices": self._choices}


class CharTokenizer(_LookupTokenizer):
    """One token for each character, spaces included."""

    kind = "char"

    @staticmethod
    def units(text: str) -> Iterable[str]:
        return text

    def _surface(self, token: str) -> str:
        return token


class LetterTokenizer(CharTokenizer):
    """For sources: a composed character, such as é or a Hangul syllable, and then its parts.

    The parts carry what holds for all such characters, and the whole what is peculiar to one.
    """

    kind = "letter"

    @staticmethod
    def units(text: str) -> Iterable[str]:
        for character in text:
            yield character
            if (parts := unicodedata.normalize("NFD", character)) != character:
                yield from parts


class SentencePieceTokenizer(_LearntTokenizer):
    """Subwords from a SentencePiece model, given in base64. All white space reads as a space."""

    kind = "sentencepiece"

    def __init__(self, model: str) -> None:
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(model))
        ids = range(len(SPECIAL_TOKENS), len(self._processor))
        super().__init__([self._processor.id_to_piece(id_) for id_ in ids])

    def _encode(self, text: str) -> list[int]:
        return self._processor.encode(" ".join(text.split()))

    def _surface(self, token: str) -> str:
        return token.replace("▁", " ")

    def _state(self) -> dict[str, Any]:
        return {"model": self._model}
