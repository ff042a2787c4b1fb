"""Telling a multilingual Hugging Face model its source and target languages."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from seqgym.core.errors import UsageError

_KEYWORDS = ("src_lang", "tgt_lang")


@dataclass(frozen=True)
class Languages:
    """The language settings that a tokenizer stores."""

    keywords: dict[str, str] = field(default_factory=dict)
    """As the user gave them."""
    target_id: int | None = None
    """What the decoder is given, unless the model's generation config name it already."""
    refusal: str | None = None
    """The error that loading the model raises. An environment can still use its tokenizer."""


def has_language_tokens(inner: Any) -> bool:
    """Whether the library adds a language's token to each text, as for NLLB, M2M100 and mBART."""
    return hasattr(inner, "set_src_lang_special_tokens")


def choose_languages(
    inner: Any, name: str, given: Mapping[str, str], start_ids: Sequence[int | None]
) -> tuple[dict[str, str], Languages]:
    """Both codes, from the keywords or else the model's files, and what a tokenizer keeps.

    `start_ids` are those with which the model's generation config starts its decoder.
    """
    ids = _language_ids(inner)
    given = {key: _checked_code(key, code, name, [*ids]) for key, code in given.items()}
    source, target = (_bare_code(inner.init_kwargs.get(key) or "") for key in _KEYWORDS)
    forced = [code for code, id_ in ids.items() if id_ in start_ids]
    # Once it has encoded a target, a tokenizer that had none saves its source in that place.
    target = "" if forced and target == source else target
    targets = [*dict.fromkeys(code for code in (*forced, target) if code in ids)]
    # The library falls back on English, and saves that as if it had been chosen.
    fallback = _bare_code(inner.src_lang or "")
    saved = {"tgt_lang": targets[0]} if len(targets) == 1 else {}
    is_guess = False
    if source in ids and (targets or not source.startswith("en")):
        saved["src_lang"] = source
    elif is_guess := bool(saved and fallback in ids and "src_lang" not in given):
        saved["src_lang"] = fallback
    codes = saved | given
    if missing := [key for key in _KEYWORDS if key not in codes]:
        refusal = _missing_codes_message(name, missing, [*ids])
        if targets[1:]:
            refusal += f" Its files name both {' and '.join(targets)} as the target."
        codes = dict.fromkeys(_KEYWORDS, fallback) if fallback else {}
        return codes, Languages(given, None, refusal)
    is_forced = codes["tgt_lang"] in forced
    unsaid = _missing_codes_message(name, ["src_lang"], [*ids]) if is_guess else None
    return codes, Languages(given, None if is_forced else ids[codes["tgt_lang"]], unsaid)


def with_target_code(
    inner: Any, name: str, given: Mapping[str, str], texts: Iterable[str]
) -> tuple[str, Languages]:
    """What goes before the prompt, where Marian reads a code such as `>>fra<<`.

    `texts` are sources within the prompt, which may hold the codes themselves.
    """
    codes = [_bare_code(code) for code in getattr(inner, "supported_language_codes", ())]
    if not codes:
        if given:
            raise UsageError(f"{name} has no language codes: leave out {' and '.join(given)}.")
        return "", Languages()
    written = [text.partition("<<")[0][2:] if text.startswith(">>") else None for text in texts]
    if "tgt_lang" in given:
        code = _checked_code("tgt_lang", given["tgt_lang"], name, codes)
        if {*written} == {code}:
            return "", Languages()
        if any(written):
            raise UsageError(
                "The prompt or the sources begin with a language code already: leave out tgt_lang."
            )
        return f">>{code}<< ", Languages({"tgt_lang": code})
    if len(codes) == 1 or {*written} <= {*codes}:
        return "", Languages()
    return "", Languages(refusal=_missing_codes_message(name, ["tgt_lang"], codes))


def _language_ids(inner: Any) -> dict[str, int]:
    """NLLB keeps no table of them, since its users add languages as special tokens."""
    table = getattr(inner, "lang_code_to_id", None)
    if not table:
        added = {str(token) for token in inner.added_tokens_decoder.values() if token.special}
        others = {inner.bos_token, inner.eos_token, inner.pad_token, inner.unk_token, "<mask>"}
        table = {name: inner.convert_tokens_to_ids(name) for name in sorted(added - others)}
    return {_bare_code(code): id_ for code, id_ in table.items() if id_ != inner.unk_token_id}


def _bare_code(code: str) -> str:
    """`fra` for the tokens `__fra__` and `>>fra<<`."""
    return code.strip("_<>")


def _checked_code(key: str, code: str, name: str, codes: Sequence[str]) -> str:
    """The library would take any other for the unknown token, or fail."""
    if _bare_code(code) in codes:
        return _bare_code(code)
    alike = [each for each in codes if each.lower().startswith(_bare_code(code).lower()[:2])]
    raise UsageError(f"In {key}: {name} has no language {code!r}. {_listed(alike or codes)}")


def _missing_codes_message(name: str, missing: Sequence[str], codes: Sequence[str]) -> str:
    options = ",".join(f"{key}=CODE" for key in missing)
    return (
        f"{name} is multilingual, and must be told its languages: add --env-options {options}, "
        f"or give the environment {'those keywords' if missing[1:] else 'that keyword'}. "
        + _listed(codes)
    )


def _listed(codes: Sequence[str]) -> str:
    return f"Its codes include {', '.join(codes[:12])}."
