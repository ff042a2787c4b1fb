"""Keys whose value is a part with keys of its own, such as `credit=gae` with `gae_lambda`.

In a spec, a recipe and `config.toml`, a part's keys stand beside those of its owner.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, cast

from seqgym.core.errors import UsageError, unknown
from seqgym.core.plugins import find
from seqgym.core.settings import build, build_each, key_names


@dataclass(frozen=True)
class Part:
    """A part that has been chosen, with the checked values of its keys."""

    name: str
    code: Any
    """The class or the function."""
    keys: Mapping[str, Any] = field(hash=False)


@dataclass(frozen=True)
class Slot:
    """A key that takes a part: the built-in choices, and how any part's own keys are found."""

    kind: str
    built_ins: Mapping[str, Any]
    settings_of: Callable[[str, Any, Collection[str]], type]
    """From a part's name and code, and the keys that are taken, to the dataclass of its keys.
    It refuses code that cannot serve."""

    def part(self, given: Any, values: Mapping[str, Any], taken: Collection[str] = ()) -> Part:
        """The part, with those of `values` that are its keys."""
        if not isinstance(given, Part):
            given = Part(*find(self.kind, given, self.built_ins), {})
        name, code = given.name, given.code
        settings = self.settings_of(name, code, taken)
        if clashing := [key for key in key_names(settings) if key in taken]:
            raise UsageError(
                f"Rename {' and '.join(clashing)} in the Settings of {name}: the agent or another "
                "of its parts has such a key already."
            )
        own = {key: values[key] for key in key_names(settings) if key in values}
        return Part(name, code, to_table(build(settings, own, name)))


class HasParts:
    """A base for settings, some of whose fields hold a `Part` once they are built."""

    slots: ClassVar[Mapping[str, Slot]] = {}

    @classmethod
    def default_part(cls, key: str, chosen: Mapping[str, Part]) -> Any:
        """For a key that was not given, where the parts before it are `chosen`."""
        return getattr(cls, key)


def slots_of(settings: type) -> Mapping[str, Slot]:
    return settings.slots if issubclass(settings, HasParts) else {}


def build_with_parts(
    settings: type, values: Mapping[str, Any], owner: str, others: Sequence[str] = ()
) -> Any:
    """The dataclass `settings` and its parts from one flat table, which may hold `others` too."""
    taken = [*key_names(settings), *others]
    parts: dict[str, Part] = {}
    for key, slot in slots_of(settings).items():
        given = values[key] if key in values else cast(HasParts, settings).default_part(key, parts)
        if given is not None:
            parts[key] = slot.part(given, values, taken)
            taken += parts[key].keys
    for key in values:
        if key not in taken:
            _refuse_unless_default(key, values[key], settings, owner, taken)
    own = {key: values[key] for key in key_names(settings) if key in values.keys() - parts.keys()}
    return build_each([settings], own, owner, unchecked=parts)[0]


def _refuse_unless_default(key: str, value: Any, settings: type, owner: str, taken: list) -> None:
    """The key of a built-in part that is not in use may be given only at its default."""
    known = list(taken)
    for slot_key, slot in slots_of(settings).items():
        keys = {name: key_names(code.Settings) for name, code in slot.built_ins.items()}
        known += [each for own in keys.values() for each in own]
        if users := [name for name, own in keys.items() if key in own]:
            given, default = (slot.part(users[0], each).keys[key] for each in ({key: value}, {}))
            if given == default:
                return
            choices = " or ".join(filter(None, [", ".join(users[:-1]), users[-1]]))
            raise UsageError(f"{key}={given} would have no effect: it needs {slot_key}={choices}.")
    raise unknown(f"{owner} key", key, known)


def parts_of(settings: Any) -> list[Part]:
    values = (getattr(settings, key) for key in slots_of(type(settings)))
    return [value for value in values if value is not None]


def to_table(settings: Any) -> dict[str, Any]:
    """The inverse of `build_with_parts`."""
    table = {key.name: getattr(settings, key.name) for key in fields(settings)}
    table = {key: value.name if isinstance(value, Part) else value for key, value in table.items()}
    for part in parts_of(settings):
        table |= part.keys
    return table
