"""A Hugging Face tokenizer, as the reader of sources or the writer of outputs."""

import base64
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, Self

from seqgym import huggingface
from seqgym.data.surfaces import find_surfaces, mend
from seqgym.data.tokenizers import SPACED_PLACEHOLDER, Tokenizer
from seqgym.errors import UsageError
from seqgym.storage import digest

SLOT = "{source}"
_PROBE = "A quick, Ünusual 3.5 test."


class PretrainedTokenizer(Tokenizer):
    """With a `prompt` it encodes sources, whole and ready for the model. Without, outputs.

    Every special token but end-of-sequence decodes to `⁇`.
    """

    kind = "pretrained"

    def __init__(self, inner: Any, prompt: str | None = None, spaced: bool = False) -> None:
        """`spaced` outputs begin with a space, as they would after a prompt that ends in none."""
        self.inner, self.prompt, self._spaced = inner, prompt, spaced
        self.eos_id = inner.eos_token_id
        self.pad_id = _first_given(inner.pad_token_id, self.eos_id)
        self.start_id = _first_given(inner.bos_token_id, self.pad_id)
        # Where end-of-sequence doubles as the unknown token, no text is unknown.
        self.unknown_id = -1 if inner.unk_token_id in (None, self.eos_id) else inner.unk_token_id
        names = {id_: name for name, id_ in inner.get_vocab().items()}
        added = {id_ for id_, token in inner.added_tokens_decoder.items() if token.special}
        self._special = {id_: names[id_] for id_ in {*inner.all_special_ids, *added}}
        self._plain = {id_: names[id_] for id_ in sorted(names.keys() - self._special.keys())}
        self.tokens = tuple(names.get(id_, "") for id_ in range(max(names) + 1))

        bare, whole = self._ids(_PROBE), self._ids(_PROBE, add_special_tokens=True)
        begin = next((at for at in range(len(whole)) if whole[at : at + len(bare)] == bare), 0)
        self.opening, self._closing = whole[:begin], whole[begin + len(bare) :]
        """The special ids that the library puts before a text, and after it."""

    @cached_property
    def hash(self) -> str:
        return digest(self.kind, self.tokens, self.eos_id, self.prompt, self.encode(_PROBE))

    @cached_property
    def surfaces(self) -> Sequence[str] | None:
        found = find_surfaces(self._plain, self._decode_plain)
        if found is None:
            return None
        found[self.eos_id] = ""
        return tuple(found.get(id_, SPACED_PLACEHOLDER) for id_ in range(len(self)))

    def _join(self, ids: list[int]) -> str:
        if self.surfaces:
            return mend(super()._join(ids))
        runs = groupby((id_ for id_ in ids if id_ != self.eos_id), self._plain.__contains__)
        return "".join(
            self._decode_plain([*run]) if is_plain else SPACED_PLACEHOLDER * len([*run])
            for is_plain, run in runs
        )

    def _decode_plain(self, ids: list[int]) -> str:
        return self.inner.decode(ids, clean_up_tokenization_spaces=False)

    def _encode(self, text: str) -> list[int]:
        if self.prompt is None:
            return self._literal(f" {text}" if self._spaced and text else text)
        if any(name in text for name in self._special.values()):  # Only the prompt's are special.
            before, after = self.prompt.split(SLOT)
            ids = self._ids(before) + self._literal(text) + self._ids(after)
        else:
            ids = self._ids(self.prompt.replace(SLOT, text))
        return self.opening + ids + self._closing

    def _literal(self, text: str) -> list[int]:
        """A user's `</s>` is text. A vocabulary that cannot spell it so has it unknown."""
        ids = self._ids(text, split_special_tokens=True)
        ids = [self.unknown_id if id_ in self._special else id_ for id_ in ids]
        return [id_ for id_ in ids if id_ >= 0]

    def _ids(self, text: str, add_special_tokens: bool = False, **options: bool) -> list[int]:
        side = {"text_target" if self.prompt is None else "text": text}
        encoded = self.inner(
            **side, add_special_tokens=add_special_tokens, verbose=False, **options
        )
        return encoded["input_ids"]

    def _state(self) -> dict[str, Any]:
        return {"files": self._files, "prompt": self.prompt, "spaced": self._spaced}

    @cached_property
    def _files(self) -> dict[str, str]:
        with tempfile.TemporaryDirectory() as folder:
            self.inner.save_pretrained(folder)
            paths = sorted(path for path in Path(folder).iterdir() if path.is_file())
            return {path.name: base64.b64encode(path.read_bytes()).decode() for path in paths}

    @classmethod
    def from_state(cls, **state: Any) -> Self:
        files: Mapping[str, str] = state.pop("files")
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                if Path(name).name != name:
                    raise ValueError(f"{name!r} is not the name of a file")
                Path(folder, name).write_bytes(base64.b64decode(content))
            return cls(huggingface.load("AutoTokenizer", huggingface.PREFIX + folder), **state)


@dataclass(frozen=True)
class Pretrained:
    """The vocabulary of the model `hf:NAME_OR_PATH`, for one side of a task."""

    name: str
    prompt: str
    is_source: bool

    def learn(self, texts: Sequence[str] = (), held_out: Sequence[str] = ()) -> PretrainedTokenizer:
        """Nothing is learnt from the texts."""
        inner, is_causal = _load(huggingface.located(self.name))
        # A causal model goes on from the prompt, and has to be shown where the source stops.
        prompt = f"{self.prompt}\n" if is_causal and self.prompt.endswith(SLOT) else self.prompt
        if self.is_source:
            return PretrainedTokenizer(inner, prompt)
        # SentencePiece vocabularies begin every text with a space themselves.
        has_own_space = inner.tokenize("a")[0].startswith(("▁", "Ġ"))
        spaced = is_causal and not prompt[-1].isspace() and not has_own_space
        return PretrainedTokenizer(inner, spaced=spaced)


@lru_cache(maxsize=4)
def _load(name: str) -> tuple[Any, bool]:
    """The library's tokenizer, and whether its model is causal."""
    config = huggingface.load("AutoConfig", name)
    inner = huggingface.load("AutoTokenizer", name)
    if len(inner) <= len(inner.all_special_ids) + 1:  # Without files, the library makes one up.
        raise UsageError(f"{name} has no tokenizer. Save one beside it, with save_pretrained.")
    if inner.eos_token_id is None:
        raise UsageError(
            f"The tokenizer of {name} has no end-of-sequence token, so no output could end. "
            "Use a model that writes text, such as T5, BART, Marian, GPT-2 or Llama."
        )
    if getattr(inner, "separate_vocabs", False):
        raise UsageError(f"{name} has a vocabulary for each language. Use a model with one.")
    return inner, not config.is_encoder_decoder


def _first_given(id_: int | None, otherwise: int) -> int:
    return otherwise if id_ is None else id_
