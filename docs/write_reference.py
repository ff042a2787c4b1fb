"""Write reference.md from the fields of the settings: python docs/write_reference.py"""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin, get_type_hints

import docstring_parser
import tyro

import seqgym
from seqgym.agents.registry import NAMES, find_agent
from seqgym.cli.commands import COMMANDS
from seqgym.config.schedule import Schedule
from seqgym.core.parts import slots_of
from seqgym.core.settings import Bounds
from seqgym.data.task import CORPORA
from seqgym.envs import cards
from seqgym.envs.config import EnvConfig
from seqgym.envs.diagnostics.registry import DIAGNOSTICS
from seqgym.games.registry import GAMES
from seqgym.models.hf.files import PretrainedSettings
from seqgym.models.registry import MODELS
from seqgym.rewards.pass_at import PassAt
from seqgym.rewards.specs import BUILT_IN

PATH = Path(__file__).with_name("reference.md")
MANY = 3  # A key is shown once if so many entries of a section have it.
UNBOUNDED = 10**12

INTRODUCTION = """\
# Reference

To look up a flag or a key, search this page, or add `--help` to a command. In Python, a flag is a
keyword with underscores for hyphens. Keys follow a name and a colon, as in
`reinforce:baseline=state,samples=4`.

A default holds unless a [recipe](training.md#recipes) or an environment's card gives another value,
and a run's `config.toml` shows what was used. Where the default is blank, the key is off or its
meaning says what happens.

`python docs/write_reference.py` writes this page from the docstrings of the settings."""


class Key(NamedTuple):
    name: str
    default: str
    values: str
    meaning: str


class Entry(NamedTuple):
    summary: str
    keys: list[Key]


@cache
def field_docs(settings: type) -> dict[str, str]:
    """Each field's docstring. A field that is declared again without one keeps its parent's."""
    docs = {}
    for each in reversed(settings.__mro__):
        if each.__module__.startswith("seqgym"):
            params = docstring_parser.parse_from_object(each).params
            docs |= {param.arg_name: param.description for param in params if param.description}
    return docs


def values_of(hint: Any) -> Iterator[str]:
    """The choices and the ranges that a type allows."""
    if isinstance(hint, Bounds):
        low = f"{hint.low:,}"
        if hint.high < UNBOUNDED:
            yield f"{low} to {hint.high:,}"
        else:
            yield f"at least {low}" if hint.low_included else f"above {low}"
    elif get_origin(hint) is Literal:
        yield from map(written, get_args(hint))
    else:
        for each in get_args(hint):
            yield from values_of(each)


def written(value: Any) -> str:
    if value is MISSING:
        return "required"
    if value is None:
        return ""
    if isinstance(value, tuple):
        return " ".join(map(written, value))
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def as_flag(name: str, hint: Any) -> str:
    is_positional = tyro.conf.Positional in getattr(hint, "__metadata__", ())
    return name.upper() if is_positional else f"--{name.replace('_', '-')}"


def keys_of(settings: Any, spell: Callable[[str, Any], str] = lambda name, _: name) -> list[Key]:
    hints, docs = get_type_hints(settings, include_extras=True), field_docs(settings)
    return [
        Key(
            f"`{spell(field.name, hints[field.name])}`",
            written(field.default),
            ", ".join(values_of(hints[field.name])),
            " ".join(docs.get(field.name, "").split()),
        )
        for field in fields(settings)
    ]


def summary_of(kind: type) -> str:
    return " ".join(inspect.cleandoc(kind.__doc__ or "").partition("\n\n")[0].split())


def with_settings(kinds: Mapping[str, Any], prefix: str = "") -> dict[str, Entry]:
    return {prefix + name: Entry(summary_of(k), keys_of(k.Settings)) for name, k in kinds.items()}


def environments() -> dict[str, Entry]:
    """Those with keywords of their own. A card's values take the place of the defaults."""
    corpora, entries = CORPORA | DIAGNOSTICS | GAMES, {}
    for name, description in seqgym.available("envs").items():
        if not name.startswith("seqgym/"):
            continue
        card = {f"`{key}`": value for key, value in cards.find(name)[1].items()}
        keys = [
            key._replace(default=written(card[key.name])) if key.name in card else key
            for key in keys_of(corpora[card["`corpus`"]])
        ]
        if keys and name != "seqgym/Text-v0":  # An earlier name of Text-v1.
            entries[name.removeprefix("seqgym/")] = Entry(f"{description.rstrip('.')}.", keys)
    return entries


def sections() -> dict[str, dict[str, Entry]]:
    """The entries under each heading. One with no name has no heading of its own."""
    commands = {
        f"seqgym {kind.__name__.lower()}": Entry(summary_of(kind), keys_of(kind, as_flag))
        for kind in get_args(COMMANDS)
    }
    agents = dict(map(find_agent, NAMES))
    slots = slots_of(agents["reinforce"].Settings)
    pretrained = Entry("A Hugging Face model, by name or path.", keys_of(PretrainedSettings))
    metrics = BUILT_IN | {"pass@k": PassAt}
    schedule = "Every agent takes these keys besides its own, and so does the warm start."
    return {
        "Commands": commands,
        "The schedule": {"": Entry(schedule, keys_of(Schedule))},
        "Agents": with_settings(agents),
        "Credit schemes": with_settings(slots["credit"].built_ins, "credit="),
        "Baselines": with_settings(slots["baseline"].built_ins, "baseline="),
        "Models": with_settings(MODELS, "model=") | {"model=hf:NAME": pretrained},
        "Metrics": {name: Entry(summary_of(k), keys_of(k)) for name, k in metrics.items()},
        "Keywords of every environment": {
            "": Entry(
                "Give them to `gym.make`, in a card or in `--env-options`.", keys_of(EnvConfig)
            )
        },
        "Keywords of single environments": environments(),
    }


def table(rows: list[tuple[str, ...]], *more_columns: str) -> str:
    columns = ("Name", "Default", "Values", "Meaning", *more_columns)
    cells = [columns, ("---",) * len(columns), *rows]
    return "\n".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |" for row in cells)


def paragraphs(title: str, entries: dict[str, Entry]) -> Iterator[str]:
    yield f"## {title}"
    counts = Counter(key for entry in entries.values() for key in entry.keys)
    shared = {
        key: ", ".join(f"`{name}`" for name, entry in entries.items() if key in entry.keys)
        for key, count in counts.items()
        if count >= MANY
    }
    if shared:
        yield table([(*key, users) for key, users in shared.items()], "Shared by")
    for name, entry in entries.items():
        if name:
            yield f"### {name}"
        yield entry.summary
        if own := [key for key in entry.keys if key not in shared]:
            yield table([*own])
        if names := ", ".join(key.name for key in entry.keys if key in shared):
            yield f"From [the shared table](#{title.lower().replace(' ', '-')}), it takes {names}."


def reference() -> str:
    parts = [text for section in sections().items() for text in paragraphs(*section)]
    return "\n\n".join([INTRODUCTION, *parts]) + "\n"


if __name__ == "__main__":
    PATH.write_text(reference(), "utf-8")
