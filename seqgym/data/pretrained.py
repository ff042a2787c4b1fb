"""A Hugging Face tokenizer, for either the sources or the outputs."""

import base64
import copy
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from seqgym import huggingface
from seqgym.core.errors import UsageError
from seqgym.core.storage import digest
from seqgym.data.boundary import Boundary, find_boundary
from seqgym.data.chat_templates import MARK, before_reply, messages_of, rendered, require_written
from seqgym.data.conversations import Conversation
from seqgym.data.examples import clean, untrimmed
from seqgym.data.languages import Languages
from seqgym.data.surfaces import decode_surrogates, find_surfaces
from seqgym.data.tokenizers import SPACED_PLACEHOLDER, Tokenizer
from seqgym.data.word_lists import evenly_spaced

SLOT = "{source}"


@dataclass(frozen=True)
class Encoding:
    """What was chosen for a task's texts. A stored tokenizer that lacks it has these values."""

    version: int = 1
    """From 2, a prefilled reply goes on, and what a model would misread is refused."""
    tags: Sequence[int] = ()
    """The special ids that stand for their names in a text, such as `<think>`."""
    white_space: Literal["none", "indent", "all"] = "none"
    """What is kept of that around a text."""
    reply_start: str | None = None
    """Where a chat is cut, as `before_reply` takes it."""
    choices: Sequence[int] = ()
    """If any, the only ids that may be written: the `Discrete` actions of a game."""


class PretrainedTokenizer(Tokenizer):
    """With a `prompt` it encodes sources, whole and ready for the model. Without, outputs.

    A special token that is no tag, and does not end an output, decodes to `⁇`.
    """

    kind = "pretrained"

    def __init__(
        self,
        inner: Any,
        prompt: str | None = None,
        is_causal: bool = False,
        spaced: bool = False,
        is_chat: bool = False,
        stop_ids: Sequence[int] = (),
        is_verbatim: bool = False,
        boundary: Sequence[str] | None = None,
        languages: Mapping[str, Any] | None = None,
        encoding: Mapping[str, Any] | None = None,
    ) -> None:
        """`spaced` outputs begin with a space, unless a `Boundary` says how they begin.

        If it `is_chat`, the prompt is the user's message within the chat template. If it
        `is_verbatim`, a source is not trimmed, since the output continues from its last character.
        """
        self.inner, self.prompt, self._is_causal, self._spaced = inner, prompt, is_causal, spaced
        self.is_chat, self.stop_ids = is_chat, tuple(stop_ids) or (inner.eos_token_id,)
        self.is_verbatim, self.languages = is_verbatim, Languages(**languages or {})
        self._default_boundary = Boundary(" " * spaced)
        self._boundary = Boundary(*boundary) if boundary else self._default_boundary
        self.eos_id = inner.eos_token_id
        self.pad_id = self.eos_id if inner.pad_token_id is None else inner.pad_token_id
        self.start_id = self.pad_id if inner.bos_token_id is None else inner.bos_token_id
        # Where end-of-sequence doubles as the unknown token, no text is unknown.
        self.unknown_id = -1 if inner.unk_token_id in (None, self.eos_id) else inner.unk_token_id
        names = {id_: name for name, id_ in inner.get_vocab().items()}
        added = {id_ for id_, token in inner.added_tokens_decoder.items() if token.special}
        self._special = {id_: names[id_] for id_ in {*inner.all_special_ids, *added, *stop_ids}}
        self._plain = {id_: names[id_] for id_ in sorted(names.keys() - self._special.keys())}
        self.encoding = Encoding(**encoding or {})
        self._tags = {id_: self._special.pop(id_) for id_ in self.encoding.tags}
        self.ordinary = np.array([*self._plain])
        self.tokens = tuple(names.get(id_, "") for id_ in range(max(names) + 1))

        self.sample = self._decode_plain(evenly_spaced([*self._plain], 16))
        """Some text that it can encode."""
        bare, whole = self._ids(self.sample), self._ids(self.sample, add_special_tokens=True)
        begin = next((at for at in range(len(whole)) if whole[at : at + len(bare)] == bare), 0)
        self.opening = whole[:begin]
        """The special ids that the library puts before a text."""
        self._closing = [] if is_causal else whole[begin + len(bare) :]  # A prompt has no end.

    @cached_property
    def hash(self) -> str:
        """It leaves out the boundary and the encoding, under which weights still fit."""
        if self.prompt is None:
            reading = self._default_boundary.encode(clean(self.sample), self._literal)
        else:  # A template may write today's date, so it counts by its own text.
            reading = self.inner.get_chat_template() if self.is_chat else self._plainly(self.sample)
        more: list[Any] = [self.stop_ids] if self.has_other_stops else []
        more += sorted(self.languages.keywords.items())
        return digest(self.kind, self.tokens, self.eos_id, self.prompt, reading, *more)

    @property
    def allowed(self) -> NDArray[np.bool_]:
        choices = self.encoding.choices
        return np.isin(np.arange(len(self)), choices) if choices else super().allowed

    def choosing(self, texts: Sequence[str]) -> Self:
        """The same tokenizer, for outputs that are one of those texts."""
        encoded = [self.encode(text)[-1:] for text in texts]
        for text, ids in zip(texts, encoded, strict=True):
            if self.decode(ids) != text:
                raise UsageError(
                    f"A Discrete action is one token, and the model has none for {text}. Wrap the "
                    "game so that it takes text."
                )
        chosen = copy.copy(self)
        chosen.encoding = replace(self.encoding, choices=[ids[0] for ids in encoded])
        return chosen

    @property
    def has_other_stops(self) -> bool:
        return self.stop_ids != (self.eos_id,)

    @cached_property
    def surfaces(self) -> Sequence[str] | None:
        found = find_surfaces(self._plain | self._tags, self._decode_plain)
        found = found or find_surfaces(self._plain, self._decode_plain)
        if found is None:
            return None
        found = self._tags | found | dict.fromkeys(self.stop_ids, "")
        return tuple(found.get(id_, SPACED_PLACEHOLDER) for id_ in range(len(self)))

    def _join(self, ids: list[int]) -> str:
        if self.surfaces:
            return decode_surrogates(super()._join(ids))
        written = (id_ for id_ in ids if id_ not in self.stop_ids)
        runs = groupby(written, lambda id_: id_ in self._plain or id_ in self._tags)
        return "".join(
            self._decode_plain([*run]) if is_plain else SPACED_PLACEHOLDER * len([*run])
            for is_plain, run in runs
        )

    def output(self, ids: Sequence[int]) -> str:
        """Where references keep their white space, it keeps the indent of its first line."""
        text = self.decode(ids)
        if self.encoding.white_space != "all" or not text:
            return text
        whole = self._join([*ids]).removeprefix(self._boundary.gap)
        start = whole[: len(whole) - len(whole.lstrip())]
        return start * start.endswith(("  ", "\t")) + text

    def completion(self, ids: Sequence[int]) -> str:
        """As TRL decodes it: with any space at its start, and no special token but the tags."""
        if any(id_ in self._tags for id_ in ids):
            return self.inner.decode([id_ for id_ in ids if id_ not in self._special])
        return self.inner.decode(ids, skip_special_tokens=True)

    def _decode_plain(self, ids: Sequence[int]) -> str:
        return self.inner.decode(ids, clean_up_tokenization_spaces=False)

    def encode(self, text: str) -> list[int]:
        kept = self.encoding.white_space
        if kept == "none" or isinstance(text, Conversation):
            return self._plainly(text)
        if self.is_verbatim:
            return self._encode(getattr(text, "whole", text))
        whole = untrimmed(text)
        if kept == "all":
            return self._encode(whole)
        indent = whole[: len(whole) - len(whole.lstrip())].rpartition("\n")[2]
        return self._encode(indent * (indent != " ") + whole.strip())

    def _plainly(self, text: str) -> list[int]:
        return self._encode(text if self.is_verbatim else clean(text))

    def _encode(self, text: str) -> list[int]:
        if self.prompt is None:
            return self._boundary.encode(text, self._literal)
        if self.is_chat:
            return self._encode_chat(text, self.prompt)
        if self._has_special_token(text):  # Only the prompt's are special.
            before, after = self.prompt.split(SLOT)
            ids = self._ids(before) + self._literal(text) + self._ids(after)
        else:
            ids = self._ids(self.prompt.replace(SLOT, text))
        # The prompt may have written them itself.
        opening = [] if ids[: len(self.opening)] == self.opening else self.opening
        closing = [] if ids[-len(self._closing) :] == self._closing else self._closing
        return opening + ids + closing

    def _go_on_from(self, prompt: str, gap: str | None) -> None:
        """Find how outputs begin after `prompt`. By default they follow it after a space."""
        # The best word to probe with is one whose token begins with a space.
        ids = sorted(self._plain, key=lambda id_: not self._plain[id_].startswith(("▁", "Ġ")))
        texts = (self._decode_plain([id_]).strip() for id_ in ids)
        word = next(filter(str.isalnum, texts), self.sample)
        prompt = prompt.replace(SLOT, word)
        if gap is None:
            gap = " " * (not prompt[-1:].isspace() and self._can_encode(f"{word} {word}"))
        self._boundary = find_boundary(
            self._default_boundary, prompt, gap, word, self._ids, self._decode_plain
        )

    def _can_encode(self, text: str) -> bool:
        try:
            return self.unknown_id not in self._ids(text)
        except UsageError:
            return False

    def _encode_chat(self, text: str, prompt: str) -> list[int]:
        """The template writes every special token that the model expects."""
        messages, tools = messages_of(text), getattr(text, "tools", ())
        if is_checked := self.encoding.version > 1:
            require_written(self.inner, messages, tools)
        for message in [each for each in messages if each["role"] == "user"][-1:]:
            message["content"] = prompt.replace(SLOT, message["content"])
        literal = [each for each in messages if self._has_special_token(each["content"])]
        contents = [self._literal(message["content"]) for message in literal]
        for message in literal:
            message["content"] = MARK
        if is_checked and getattr(text, "is_prefilled", False):
            whole = rendered(self.inner, messages, tools, continue_final_message=True)
        elif self.encoding.reply_start is None:
            whole = rendered(self.inner, messages, tools, add_generation_prompt=True)
        else:
            whole = before_reply(self.inner, messages, tools, self.encoding.reply_start)[0]
        ids, *others = map(self._ids, whole.split(MARK))
        if is_checked and len(contents) != len(others):
            raise UsageError(
                "The chat template rewrites a message that holds a special token of the model, "
                f"so that cannot stay text. Take it out of the chat that ends in {text[-80:]!r}."
            )
        for content, following in zip(contents, others, strict=False):
            ids += content + following
        return ids

    def _has_special_token(self, text: str) -> bool:
        return any(name in text for name in self._special.values())

    def _literal(self, text: str) -> list[int]:
        """A user's `</s>` is text. If it cannot be encoded as text, it is unknown."""
        tags = {name: id_ for id_, name in self._tags.items() if name in text}
        if tags and self._has_special_token(text):
            pieces = filter(None, re.split(f"({'|'.join(map(re.escape, tags))})", text))
            return [i for p in pieces for i in ([tags[p]] if p in tags else self._literal(p))]
        ids = self._ids(text, split_special_tokens=not tags)
        ids = [self.unknown_id if id_ in self._special else id_ for id_ in ids]
        return [id_ for id_ in ids if id_ >= 0]

    def _ids(self, text: str, add_special_tokens: bool = False, **options: bool) -> list[int]:
        side = {"text_target" if self.prompt is None else "text": text}
        options |= {"add_special_tokens": add_special_tokens, "verbose": False}
        try:
            return self.inner(**side, **options)["input_ids"]
        except Exception as error:  # The library's own class, from a vocabulary with no unknown.
            raise UsageError(f"The tokenizer cannot encode {text[:80]!r}: {error}") from error

    def _state(self) -> dict[str, Any]:
        flags: dict[str, Any] = {"is_causal": self._is_causal, "spaced": self._spaced}
        flags |= {"is_chat": self.is_chat, "is_verbatim": self.is_verbatim}
        flags |= {"stop_ids": self.stop_ids, "boundary": [*self._boundary]}
        flags |= {"languages": asdict(self.languages), "encoding": asdict(self.encoding)}
        return {"files": self._files, "prompt": self.prompt, **flags}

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


def keywords_of(source: Tokenizer, target: Tokenizer) -> dict[str, Any]:
    """The keywords that give an environment the same tokenizers, whatever the defaults are."""
    if not isinstance(target, PretrainedTokenizer):
        return {}
    chat = {"chat_template": getattr(source, "is_chat", False), "stop_ids": [*target.stop_ids]}
    return chat | getattr(source, "languages", Languages()).keywords
