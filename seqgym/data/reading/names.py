"""What the usual names of columns, keys and file suffixes stand for."""

import re
from collections.abc import Collection, Sequence
from typing import Literal

from seqgym.data.examples import clean

Role = Literal["source", "target", "language", "other"]

_LANGUAGES = (
    "ar arabic, cs czech, de deu ger german deutsch, en eng english englisch, es spa spanish "
    "español, fi finnish, fr fra french français, hi hindi, it ita italian, ja jpn japanese, ko "
    "korean, nl dutch, pl polish, pt por portuguese, ro romanian, ru rus russian, sv swedish, tr "
    "turkish, uk ukrainian, zh cmn chinese"
)
_CODES = {name: group.split()[0] for group in _LANGUAGES.split(",") for name in group.split()}
_WORDS: dict[Role, str] = {
    "source": "source sources src input inputs prompt question instruction context article "
    "document original text sentence",
    "target": "target targets tgt trg output outputs reference references ref refs answer "
    "completion response summary translation",
    "language": " ".join(_CODES),
    "other": "id idx index nr note notes comment comments date url license attribution score",
}
_ROLES = {word: role for role, words in _WORDS.items() for word in words.split()}
_TASK_WORDS: dict[Role, str] = {
    "source": "word words grapheme graphemes spelling lemma incorrect wrong erroneous "
    "ungrammatical noisy misspelling misspelled complex toxic dialogue problem query "
    "passage choices options",
    "target": "pronunciation phonemes phones ipa transcription transliteration inflection correct "
    "corrected correction grammatical clean simple simplified simplification formal highlights "
    "abstract headline paraphrase rewrite solution reply label gloss chosen",
}
"""The columns of particular tasks. They are common words too, so they count for less."""
_TASK_ROLES = {word: role for role, words in _TASK_WORDS.items() for word in words.split()}
COUNTERS = ("id", "idx", "index", "nr")
VAGUE = ("text", "sentence")
_NAME = re.compile(r"(?:# ?)?[^\W\d]\w*(?:[-./ ]\w+){0,2}(?: ?\(\w+\))?:?")
_TAG = re.compile(r"([a-z]{2,3})((?:[-_][a-z0-9]{1,8})*)")
_WORD = re.compile(r"[^\W\d_]+")


def fold(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return " ".join(clean(name).casefold().split())


def is_name(cell: str) -> bool:
    """Whether it could be the name of a column, as opposed to a sentence."""
    return len(cell) < 60 and bool(_NAME.fullmatch(fold(cell)))


def role_of(name: str, loosely: bool = False) -> Role | None:
    """What a usual name stands for, as `ref2` does; `loosely`, also one such as `source text`."""
    words = _WORD.findall(fold(name)) if is_name(name) else []
    if len(words) > 1 and not loosely:
        return None
    plain = [word for word in words if word not in VAGUE] or words
    roles = {_ROLES[word] for word in plain if word in _ROLES}
    if roles & {"other"} or {"lang", "language"} & set(words):  # As in `source_id`.
        return "other"
    return next((role for role in _WORDS if role in roles), None)


def task_role_of(name: str) -> Role | None:
    """What a name such as `corrected` or `corrected_text` stands for."""
    words = [word for word in words_of(name) if word not in VAGUE] if is_name(name) else []
    if "rejected" in words:
        return "other"
    return _TASK_ROLES.get(words[0]) if len(words) == 1 else None


def words_of(name: str) -> list[str]:
    return _WORD.findall(fold(name))


def stem_of(name: str) -> str:
    """What `ref1` and `ref2` share."""
    return fold(name).rstrip("0123456789_- ")


def primary_subtag(name: str) -> str | None:
    """`pt` for `pt`, `PT-br` or `pt_BR`. None for what is no language's tag, as `src_id` is not."""
    tag = _TAG.fullmatch(fold(name))
    if not tag or not tag[2]:
        return tag[1] if tag else None
    from langcodes import tag_is_valid

    is_about_another = tag[1] != "id" and role_of(name, loosely=True) not in ("language", None)
    return tag[1] if not is_about_another and tag_is_valid(tag[0]) else None


def matching(wanted: str, names: Sequence[str], claimed: Collection[str] = ()) -> list[int]:
    """The places of that name, or else of its language among the names that are not `claimed`."""
    folded, wanted = list(map(fold, names)), fold(wanted)
    if wanted in folded or not (language := primary_subtag(wanted)):
        return [place for place, name in enumerate(folded) if name == wanted]
    taken = {fold(name).replace("_", "-") for name in claimed if fold(name) != wanted}
    tags = {
        place: tag
        for place, name in enumerate(folded)
        if (tag := name.replace("_", "-")) not in taken
        and name.startswith(language)
        and primary_subtag(name) == language
    }
    return [place for place, tag in tags.items() if tag == wanted.replace("_", "-")] or [*tags]


def language_code(name: str) -> str:
    """`de` for `German` or `de_DE`. A name that is no language's stays as it is."""
    if role_of(name, loosely=True) != "language":
        return name
    return next(_CODES[word] for word in _WORD.findall(name) if word in _CODES)
