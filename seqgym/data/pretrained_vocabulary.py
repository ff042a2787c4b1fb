"""Loading a Hugging Face model's tokenizer, and setting it up for one side of a task."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any

from seqgym import huggingface
from seqgym.core.errors import UsageError
from seqgym.data.chat_templates import (
    before_reply,
    end_ids,
    reply_start,
    trims_replies,
    turn_marks,
    user_message,
)
from seqgym.data.conversations import Conversation
from seqgym.data.examples import Example, references_of, untrimmed
from seqgym.data.languages import choose_languages, has_language_tokens, with_target_code
from seqgym.data.pretrained import SLOT, Encoding, PretrainedTokenizer


@dataclass(frozen=True)
class Pretrained:
    """The vocabulary of the model `hf:NAME_OR_PATH`, for one side of a task."""

    name: str
    prompt: str
    is_source: bool
    chat_template: bool | None = False
    """None uses it if the model has one."""
    stop_ids: tuple[int, ...] | None = ()
    """By default the tokenizer's end-of-sequence. None takes all of the model's end ids."""
    continues: bool = False
    """Whether a causal model continues the source, as it is, with no line break between."""
    src_lang: str | None = None
    tgt_lang: str | None = None
    cuts_chats: bool = True
    """Whether a chat's prompt is what precedes its reference, and not the generation prompt."""
    stamp: tuple = field(init=False)
    """Changes when a folder's files do, so that what is cached of it is read again."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "stamp", huggingface.stamp(self.name))

    @property
    def is_chat(self) -> bool:
        if self.chat_template is None:
            return bool(_load(self.name, self.stamp)[0].chat_template)
        return self.chat_template

    def learn(
        self,
        texts: Sequence[str] = (),
        held_out: Sequence[str] = (),
        pairs: Sequence[Example] = (),
    ) -> PretrainedTokenizer:
        """No token is learnt. The training `pairs` show how a reference follows its source."""
        inner, is_causal = _load(self.name, self.stamp)
        inner, code, languages = self._with_languages(inner, [*texts, *held_out])
        if self.chat_template and not inner.chat_template:
            raise UsageError(f"{self.name} has no chat template: leave out chat_template.")
        is_chat = self.is_chat
        is_open = is_causal and self.prompt.endswith(SLOT) and not is_chat
        is_joined = is_open and _are_cut_from_one_text(pairs)
        # A causal model continues the prompt, and has to be shown where the source stops.
        needs_newline = is_open and not (is_joined or self.continues)
        prompt = code + self.prompt + "\n" * needs_newline
        is_cut = is_chat and pairs and self.cuts_chats
        start = reply_start(inner, references_of(pairs)) if is_cut else None
        stops = self._stop_ids(inner, is_chat)
        tags = _tags(inner, stops, is_rendered=self.is_source and not is_chat)
        encoding = Encoding(2, tags, "all" if is_joined else "indent", start)
        if not self.is_source:
            asked, before, gap = prompt, prompt, "" if is_joined else None
            if is_chat:
                asked = before_reply(inner, [user_message("a")])[0]
                before, gap = before_reply(inner, [user_message("a")], start=start)
                prefilled = sum(getattr(each.source, "is_prefilled", False) for each in pairs)
                gap = "" if 2 * prefilled > len(pairs) else gap
                is_trimmed = trims_replies(inner) and not prefilled
                encoding = replace(encoding, white_space="none" if is_trimmed else "all")
            spaced = is_causal and not asked[-1:].isspace() and _needs_prefix_space(inner)
            target = PretrainedTokenizer(
                inner,
                None,
                is_causal,
                spaced,
                stop_ids=stops,
                languages=languages,
                encoding=asdict(encoding),
            )
            if is_causal:
                target._go_on_from(before, gap)
            return target
        tokenizer = PretrainedTokenizer(
            inner,
            prompt,
            is_causal,
            is_chat=is_chat,
            is_verbatim=self.continues,
            languages=languages,
            encoding=asdict(encoding),
        )
        if inner.chat_template and not is_chat and texts and isinstance(texts[0], Conversation):
            warnings.warn(
                f"The messages are read as plain text, outside the chat template of {self.name}. "
                "To put a prompt of yours inside the template, add the keyword chat_template=true.",
                stacklevel=2,
            )
        plain = PretrainedTokenizer(inner, self.prompt, is_causal) if needs_newline else tokenizer
        if needs_newline and tokenizer.encode(plain.sample) == plain.encode(plain.sample):
            warnings.warn(
                f"The tokenizer of {self.name} drops line breaks, so nothing shows the model where "
                f"a source ends. End the prompt with a mark that it has, as in '{SLOT} ='.",
                stacklevel=2,
            )
        return tokenizer

    def _with_languages(self, inner: Any, texts: Sequence[str]) -> tuple[Any, str, dict]:
        """The library's tokenizer for them, what goes before the prompt, and their `Languages`."""
        keywords = {"src_lang": self.src_lang, "tgt_lang": self.tgt_lang}
        given = {key: code for key, code in keywords.items() if code is not None}
        if has_language_tokens(inner):
            settings = _generation_config(self.name, self.stamp)
            keys = ("decoder_start_token_id", "forced_bos_token_id")
            start_ids = [getattr(settings, key, None) for key in keys]
            codes, languages = choose_languages(inner, self.name, given, start_ids)
            return _load(self.name, self.stamp, **codes)[0], "", asdict(languages)
        if not self.is_source:
            return inner, "", {}
        read = (self.prompt.replace(SLOT, text) for text in texts or [""])
        code, languages = with_target_code(inner, self.name, given, read)
        return inner, code, asdict(languages)

    def _stop_ids(self, inner: Any, is_chat: bool) -> Sequence[int]:
        known = set(inner.get_vocab().values())
        if self.stop_ids is None:
            ends = getattr(_generation_config(self.name, self.stamp), "eos_token_id", None)
            declared = [ends] if isinstance(ends, int) else ends or ()
            return end_ids(inner, [id_ for id_ in declared if id_ in known], is_chat)
        if wrong := [id_ for id_ in self.stop_ids if id_ not in known]:
            raise UsageError(f"In stop_ids: {self.name} has no token {wrong[0]}.")
        return self.stop_ids


def _are_cut_from_one_text(pairs: Sequence[Example]) -> bool:
    """Whether most have white space of their own between source and reference, as code has."""
    seams = (untrimmed(source)[-1:] + untrimmed(texts[0])[:1] for source, texts in pairs)
    return 2 * sum(any(map(str.isspace, seam)) for seam in seams) > len(pairs)


def _tags(inner: Any, stop_ids: Sequence[int], is_rendered: bool) -> list[int]:
    """The special tokens that mark no text's or turn's bounds, and no language.

    A source outside the model's template may have been rendered with it, and then all count.
    """
    added = {id_ for id_, token in inner.added_tokens_decoder.items() if token.special}
    ids = sorted({*inner.all_special_ids, *added} - {inner.unk_token_id})
    if is_rendered and inner.chat_template:
        return ids
    if has_language_tokens(inner):
        return []
    roles = ("bos", "eos", "pad", "sep", "cls", "mask")
    bounds = {*stop_ids, *(getattr(inner, f"{role}_token_id") for role in roles)}
    names = {inner.convert_ids_to_tokens(id_): id_ for id_ in ids if id_ not in bounds}
    marks = turn_marks(inner) if inner.chat_template else ""
    # A template may also write an empty thought into every turn.
    return [id_ for name, id_ in names.items() if name not in marks or "think" in name.lower()]


@lru_cache(maxsize=4)
def _generation_config(name: str, stamp: tuple) -> Any:
    """It has the ids with which `generate` starts, and those at which it stops."""
    try:
        return huggingface.load("GenerationConfig", name)
    except UsageError:  # The file is optional.
        return huggingface.load("AutoConfig", name)


def _needs_prefix_space(inner: Any) -> bool:
    """Not if it has none, or begins every text with one itself, as SentencePiece does."""
    vocabulary = inner.get_vocab()
    if marks := tuple(mark for mark in "▁Ġ" if mark in vocabulary):
        return not "".join(inner.tokenize("a")).startswith(marks)
    return " " in vocabulary


@lru_cache(maxsize=4)
def _load(name: str, stamp: tuple, **languages: str) -> tuple[Any, bool]:
    """The library's tokenizer, and whether its model is causal."""
    config = huggingface.load("AutoConfig", name)
    inner = huggingface.load("AutoTokenizer", name, **languages)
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
