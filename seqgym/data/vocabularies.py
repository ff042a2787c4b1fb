"""Learning a tokenizer from text, and reading a saved one."""

import base64
import io
import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import sentencepiece

from seqgym.core.errors import UsageError, unknown
from seqgym.core.settings import Bounds, build, parse_spec
from seqgym.core.storage import cache_folder, digest, write_to_cache
from seqgym.data.examples import Corpus
from seqgym.data.pretrained import SLOT, PretrainedTokenizer
from seqgym.data.pretrained_vocabulary import Pretrained
from seqgym.data.tagging import Tags, TagTokenizer, WordShapes, WordShapeTokenizer
from seqgym.data.tokenizers import (
    SPECIAL_TOKENS,
    CharTokenizer,
    ChoiceTokenizer,
    LetterTokenizer,
    SentencePieceTokenizer,
    Tokenizer,
    WordTokenizer,
)
from seqgym.data.word_lists import word_list_sides
from seqgym.huggingface import is_pretrained, located

Size = Annotated[int, Bounds(len(SPECIAL_TOKENS) + 1, 1_000_000)]
_PIECES = {0: 4000, 4_000_000: 8000, 16_000_000: 16_000}  # For at least so many words.
_LONGEST_WORD = 1000  # SentencePiece's trainer aborts the process on words of 65,536 characters.


@dataclass(frozen=True)
class Words:
    """The most frequent words."""

    size: Size = 32_000
    """The most ids, special ones included."""
    _tokenizer: ClassVar[type[WordTokenizer | CharTokenizer]] = WordTokenizer

    def learn(self, texts: Sequence[str], held_out: Sequence[str] = ()) -> Tokenizer:
        """Count in `texts`. Units found only in `held_out` get the ids that are left."""
        split = self._tokenizer.units
        counts = Counter({unit: 0 for text in held_out for unit in split(text)})
        counts.update(unit for text in texts for unit in split(text))
        ranked = sorted(counts, key=lambda unit: (-counts[unit], unit))
        return self._tokenizer(sorted(ranked[: self.size - len(SPECIAL_TOKENS)]))


@dataclass(frozen=True)
class Characters(Words):
    """The most frequent characters."""

    _tokenizer = CharTokenizer


@dataclass(frozen=True)
class Letters(Words):
    """The same, and the parts of composed ones. No key names it: it cannot decode outputs."""

    _tokenizer = LetterTokenizer


@dataclass(frozen=True)
class Pieces:
    """Byte-pair encoding by SentencePiece, with no normalization and every character kept."""

    size: Size | None = None
    """The most ids. By default 4,000 to 16,000 as the corpus grows, and twice its alphabet."""

    def learn(self, texts: Sequence[str], held_out: Sequence[str] = ()) -> Tokenizer:
        """Learn merges from `texts`. The characters of `held_out` join the alphabet."""
        counts = Counter(
            word[start : start + _LONGEST_WORD]
            for text in texts
            for word in text.split()
            for start in range(0, len(word), _LONGEST_WORD)
        )
        unseen = set("".join("".join(held_out).split())) - set("".join(counts))
        counts.update(unseen)
        alphabet = len({*"".join(counts), "▁"}) + len(SPECIAL_TOKENS)
        default = max(size for words, size in _PIECES.items() if words <= counts.total())
        size = self.size or max(default, 2 * alphabet)
        if size < alphabet:
            raise UsageError(
                f"A SentencePiece vocabulary of {size} cannot hold this corpus's characters. "
                f"Use a size of at least {alphabet}."
            )
        words = sorted(counts.items())
        key = digest(words, size, sentencepiece.__version__)
        path = cache_folder() / "tokenizers" / f"{key}.json"
        with suppress(OSError, ValueError):
            return tokenizer_from_json(path.read_bytes())
        tokenizer = _train_pieces(words, size)
        write_to_cache(path, tokenizer.to_json())
        return tokenizer


@dataclass(frozen=True)
class Automatic:
    """Letters or whole symbols for the sides of a word list, and otherwise pieces."""


Learnable = Words | Pieces | Tags | WordShapes | Pretrained
Vocabulary = Learnable | Automatic
VOCABULARIES: dict[str, type[Words | Pieces | Tags | WordShapes | Automatic]] = {
    "auto": Automatic,
    "word": Words,
    "char": Characters,
    "sentencepiece": Pieces,
    "tag": Tags,
    "word-shape": WordShapes,
}


def parse_vocabulary(
    spec: str, prompt: str = SLOT, is_source: bool = False, **chat: Any
) -> Vocabulary:
    """Read a spec such as `sentencepiece:size=8000` or `hf:NAME`, which alone reads the rest."""
    if is_pretrained(spec):
        return Pretrained(located(spec), prompt, is_source, **chat)
    name, keys = parse_spec(spec)
    if name not in VOCABULARIES:
        raise unknown("tokenizer", name, [*VOCABULARIES, "hf:NAME"])
    return build(VOCABULARIES[name], keys, name)


def suited(corpus: Corpus, source: Vocabulary, target: Vocabulary) -> tuple[Learnable, Learnable]:
    """The two vocabularies, with one that suits the corpus in place of each `auto`."""
    chosen: list[Learnable] = [Pieces(), Pieces()]
    if Automatic() in (source, target) and (sides := word_list_sides(corpus)):
        paired = zip(sides, (Letters(), Characters()), strict=True)
        chosen = [units if side == "words" else Words() for side, units in paired]
    return (
        chosen[0] if isinstance(source, Automatic) else source,
        chosen[1] if isinstance(target, Automatic) else target,
    )


def writes_tags(spec: object) -> bool:
    """Whether a tokenizer's spec, checked or not, is that of a tagging task."""
    return isinstance(spec, str) and spec.partition(":")[0].strip() == "tag"


def tokenizer_from_json(text: str | bytes) -> Tokenizer:
    """The inverse of `Tokenizer.to_json`. Raises ValueError on anything else."""
    classes: list[Any] = [WordTokenizer, CharTokenizer, SentencePieceTokenizer, PretrainedTokenizer]
    classes += [LetterTokenizer, TagTokenizer, WordShapeTokenizer, ChoiceTokenizer]
    try:
        state = json.loads(text)
        return {cls.kind: cls for cls in classes}[state.pop("kind")].from_state(**state)
    except (AttributeError, KeyError, TypeError, RuntimeError) as error:
        raise ValueError(f"not a tokenizer ({error})") from error


def _train_pieces(words: list[tuple[str, int]], size: int) -> Tokenizer:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in words),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,  # A small corpus runs out of merges, and gets fewer ids.
        character_coverage=1.0,
        normalization_rule_name="identity",
        pad_id=Tokenizer.pad_id,
        bos_id=Tokenizer.start_id,
        eos_id=Tokenizer.eos_id,
        unk_id=Tokenizer.unknown_id,
        # The trainer cuts the names of its special pieces out of the text; no word has a space.
        pad_piece="< pad >",
        bos_piece="< bos >",
        eos_piece="< eos >",
        unk_piece="< unk >",
        num_threads=1,
        minloglevel=2,
    )
    return SentencePieceTokenizer(base64.b64encode(model.getvalue()).decode())
