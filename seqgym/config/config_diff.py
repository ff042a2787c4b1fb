"""What differs between two configurations of a run, and whether it may still be resumed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.data.examples import SPLITS
from seqgym.data.user_data import ReadingOptions

# Where the data is and how it is read may differ when a run is resumed: the hashes stand for it.
_PLACES = ("env.data", "init.folder")
_READING = (
    "env.reader_version",
    "env.group_by",
    "env.plain_chats",
    "env.unlabelled",
    *(f"env.{each.name}" for each in fields(ReadingOptions)),
)
# They split a gradient and leave it as it is, so a run that ran out of memory may raise them.
_PIECES = ("warm_start.accumulate", "agent.accumulate")
_SURROUNDINGS = ("machine.", "versions.")


def settings_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide the weights, under keys such as `agent.updates`."""
    free = (*_PLACES, *_READING, *_SURROUNDINGS)
    return {key: value for key, value in flatten(config) if not key.startswith(free)}


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """The differences between two flat tables, in words; empty if there are none."""
    return _listed([*_changes(before, now).values()])


def check_unedited(path: Path, before: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    """Refuse a configuration file whose settings are not those that its checkpoint recorded."""
    if edits := _listed([*_changes(before, now, _PIECES).values()]):
        raise UsageError(
            f"{path} was edited or damaged after the last checkpoint: {edits}. "
            "Put it back as it was to resume."
        )


def check_alike(configs: Sequence[Mapping[str, Any]]) -> None:
    """Refuse a run whose processes, which each read the data for themselves, do not agree."""
    first, *others = map(settings_in, configs)
    for rank, other in enumerate(others, 1):
        if keys := [*_changes(first, other)]:
            raise UsageError(
                f"Process {rank} has other settings or data than process 0: {_listed(keys)}. "
                "Give every machine the same command and the same files."
            )


def check_unchanged(
    folder: Path, saved: Mapping[str, Any], config: Mapping[str, Any]
) -> str | None:
    """Refuse other settings or data. Returns a warning if only the machine or a library differs."""
    changes = _changes(dict(flatten(saved)), dict(flatten(config)), ("format", *_PLACES, *_PIECES))
    if not any(key.startswith("hashes.") for key in changes):
        changes = {key: change for key, change in changes.items() if key not in _READING}
    settings = [key for key in changes if not key.startswith(_SURROUNDINGS)]
    if settings:
        # Causes come first, as the rest may follow from them.
        settings.sort(key=lambda key: (key not in _READING, not key.startswith("hashes.")))
        named = _listed([changes[key] for key in settings])
        raise UsageError(
            f"Cannot resume {folder} with other settings or data: {named}. What is left out of the "
            "command comes from the folder. To train a run further, start a new one with --init."
        )
    if not changes:
        return None
    return (
        f"Since the run began, {'; '.join(changes.values())}. It goes on, but its weights may "
        "differ from an unbroken run's."
    ) + " OMP_NUM_THREADS sets the number of threads." * ("machine.threads" in changes)


def _changes(
    old: Mapping[str, Any], new: Mapping[str, Any], free: Sequence[str] = ()
) -> dict[str, str]:
    keys = (key for key in {**old, **new} if old.get(key) != new.get(key) and key not in free)
    return {key: _change(key, old.get(key, "unset"), new.get(key, "unset")) for key in keys}


def _listed(changes: list[str]) -> str:
    return "; ".join(changes[:6]) + (f"; and {len(changes) - 6} more" if changes[6:] else "")


def _change(key: str, old: Any, new: Any) -> str:
    table, _, name = key.partition(".")
    if table == "hashes":
        words = {"pretrained": "pretrained model", "columns": "data in the other columns"}
        words |= {"transcripts": "data of the transcripts"}
        what = f"{name} data" if name in SPLITS else words.get(name, name)
        return f"the {what.replace('_', ' ')} has changed ({key})"
    return f"{key} was {old} and is now {new}"


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value of nested tables, with its dotted key."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
