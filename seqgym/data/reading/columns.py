"""Which columns, or keys, hold the source and the references."""

import warnings
from collections.abc import Collection, Sequence

from seqgym.core.errors import UsageError, unknown
from seqgym.data.examples import Trimmed
from seqgym.data.reading.names import (
    COUNTERS,
    VAGUE,
    fold,
    is_name,
    language_code,
    matching,
    primary_subtag,
    role_of,
    stem_of,
    task_role_of,
    words_of,
)
from seqgym.data.reading.rules import LATEST, Rules

_Guess = tuple[list[int], bool]
"""The places of the source and the references, if any; and whether that is beyond doubt."""

_NAME_THEM = "source= and target= (--source and --target)"
_ALONE = "For sources with no references, give target=none."
_GIVE_BOTH = f"Give both {_NAME_THEM}, or neither. {_ALONE}"
_OF_PREFERENCES = {"rejected", "dispreferred", "winner", "better", "worse", "preference"}
_VERDICTS = {"label", "choice", "preferred"}
_REPLIES = ("response", "answer", "output", "completion")
_PLAIN_SOURCES = "prompt question problem instruction input src article document dialogue"
FEWEST_CONSTANT = 3
"""So many rows must agree before a column is said never to change."""


class Columns:
    """Chooses the source and target columns in each file of one corpus."""

    def __init__(
        self,
        sources: Sequence[str],
        targets: Sequence[str] | None,
        keeps_rest: bool = False,
        rules: Rules = LATEST,
    ) -> None:
        """`targets` is None for sources alone, and empty if they are to be guessed."""
        if sources and targets is not None and not targets:
            raise UsageError(_GIVE_BOTH)
        self._lacks_source = bool(targets) and not sources
        sources = ["source"] if self._lacks_source else sources
        self.wanted = [*sources, *(targets or ())] if sources else []
        """The user's names: the parts of the source, then the targets."""
        self.source_count = len(sources) or 1
        self.rules = rules
        self.has_targets = targets is not None
        self.keeps_rest = keeps_rest
        """Whether each example keeps the other columns of its row, for a reward to read."""
        self._first: tuple[list[str], list[int]] | None = None
        """The names in the first file that had any, and the places that were chosen there."""
        self._found: set[str] = set()
        self._absent: dict[str, UsageError] = {}

    @property
    def needed(self) -> list[str]:
        """Those of the user's names that every file must have: all but the further targets."""
        return self.wanted[: self.source_count + 1]

    @property
    def needs_targets(self) -> bool:
        """Whether a row without one is dropped."""
        return self.has_targets and not self.rules.unlabelled

    def naming(self, source: str, targets: Sequence[str] | None) -> "Columns":
        """The same choice, once the names are known."""
        return Columns([source], targets, self.keeps_rest, self.rules)

    def keep_whole(self, names: Collection[str]) -> None:
        """A source that was split at its commas is one column after all, if one has that name.

        If only targets were named, the source is `prompt`, or the one other with a usual name.
        """
        if self._lacks_source:
            others = {*map(fold, names)} - {*map(fold, self.wanted[1:])}
            usual = {name for name in others if (role_of(name) or task_role_of(name)) == "source"}
            if len(usual := usual & {"prompt"} or usual) != 1:
                raise UsageError(_GIVE_BOTH)
            self.wanted[0], self._lacks_source = usual.pop(), False
        parts = list(map(fold, self.wanted[: self.source_count]))
        for name in names if len(parts) > 1 else ():
            if list(map(fold, name.split(","))) == parts:
                self.wanted[: self.source_count], self.source_count = [name], 1
                return

    def are_in(self, names: Sequence[str]) -> bool:
        return all(self.places_of(wanted, names) for wanted in self.needed)

    def places_of(self, wanted: str, names: Sequence[str]) -> list[int]:
        if not self.rules.language_tags:
            return [place for place, name in enumerate(names) if fold(name) == fold(wanted)]
        return matching(wanted, names, self.wanted)

    def guessed_source(self, origin: str, names: Sequence[str], kind: str) -> "Columns":
        """For sources alone: the only column, or the only one with a usual name for them."""
        usual = [name for name in names if role_of(name, loosely=True) == "source"]
        prompts = [name for name in names if fold(name) == "prompt"]
        if len(found := prompts or usual or names) != 1:
            listed = f" It has {', '.join(name[:40] for name in names[:12])}." if names else ""
            raise UsageError(
                f"Say which {kind} of {origin} holds the sources, with source= (--source).{listed}"
            )
        return self.naming(found[0], None)

    def are_numbers(self, width: int) -> bool:
        numbers = [str(place + 1) for place in range(width)]
        return bool(self.wanted) and all(name in numbers for name in self.needed)

    def named(self, origin: str, names: Sequence[str], kind: str = "column") -> list[int]:
        """Where in `names` the user's source is, and then those of the targets that are there."""
        if self._lacks_source:
            raise UsageError(_GIVE_BOTH)
        places: list[int] = []
        least = self.source_count + (self.needs_targets or kind == "column")
        for number, wanted in enumerate(self.wanted):
            matches = [
                place
                for place in self.places_of(wanted, names)
                if place not in places or fold(names[place]) == fold(wanted)
            ]
            if len(tags := dict.fromkeys(fold(names[place]) for place in matches)) > 1:
                raise UsageError(
                    f"In {origin}, {wanted!r} could be {' or '.join(tags)}: name one in full."
                )
            if len(matches) > 1:
                raise UsageError(f"{origin} has {len(matches)} {kind}s named {wanted!r}: keep one.")
            if matches:
                self._found.add(wanted)
            elif number < least or wanted not in self._absent:
                choices = [name[:40] for name in names[:30] if name]
                error = UsageError(f"In {origin}: {unknown(kind, wanted, choices)}")
                if number < least:
                    raise error
                self._absent[wanted] = error
            places += matches
        return places

    def require_all_found(self) -> None:
        """A split may lack the further references, but one that none has is a mistake."""
        for name, error in self._absent.items():
            if name not in self._found:
                raise error

    def guessed(
        self,
        origin: str,
        names: Sequence[str],
        kind: str = "column",
        constant: Collection[int] = (),
    ) -> list[int]:
        """The places, if the user named none. A nameless column is "".

        Those that are `constant` are skipped, provided that two others could hold text.
        """
        folded = list(map(fold, names))
        constant = constant if self.rules.constant_columns else ()
        kept = [place for place in range(len(names)) if place not in constant]
        if sum(role_of(names[p], loosely=True) != "other" for p in kept) < 2:
            kept = list(range(len(names)))
        usual = _with_task_roles(folded) if self.rules.task_names else folded
        own, is_certain = _by_role([usual[place] for place in kept])
        own = [kept[place] for place in own] or _by_role(usual)[0]
        if len(own) == 2 and own[::-1] == _by_role(folded)[0]:  # `abstract,title` is in order.
            is_certain &= [role_of(usual[p], loosely=True) for p in own] == ["source", "target"]
        guess = own, is_certain and (len(names) == 2 or not {*own} & {*constant})
        places, is_certain = self._from_first_file(folded, guess) or guess
        words = [{*words_of(name)} for name in folded]
        is_chosen = len(places) == 2 and words[places[1]] & {"chosen", "better"}
        if any(_OF_PREFERENCES & each for each in ([words[places[0]]] if is_chosen else words)):
            self.rules.refuse(
                f"{origin} holds preferences ({', '.join(name[:40] for name in names[:12])}), and "
                f"a rejected reply is no reference. Name the prompt and the chosen reply with "
                f"{_NAME_THEM}. {_ALONE}"
            )
        if not places:
            listed = f" ({', '.join(name[:40] for name in names[:12])})" if any(names) else ""
            raise UsageError(
                f"{origin} has {len(names)} {kind}{'s' * (len(names) != 1)}{listed}. It needs one "
                f"with the sources and one with the references. If it has both, name them with "
                f"{_NAME_THEM}{'' if listed else ', as numbers from 1'}. "
                + "A source in several takes commas between them. " * (len(kept) > 2)
                + _ALONE
            )
        if not is_chosen:
            self.require_unrated(origin, folded, [folded[place] for place in places])
        if not is_certain:
            source, *targets = (names[place].strip()[:40] or str(place + 1) for place in places)
            chosen = f"{source} -> {', '.join(targets)}"
            if len(names) > 2 and _are_plain_pair([folded[place] for place in places]):
                note = f"Of the {kind}s of {origin}, {chosen} are read. {_NAME_THEM} choose others."
                warnings.warn(note, stacklevel=2)
            else:
                self.rules.refuse(
                    f"The {kind}s of {origin} could be {chosen}, which is a guess. Say which are "
                    f"meant with {_NAME_THEM}."
                )
        if not self._first and all(is_name(folded[place]) for place in places):
            self._first = folded, places
        return places

    def require_unrated(self, origin: str, names: Collection[str], read: Sequence[str]) -> None:
        """Refuse a guess that passes over a verdict. Beside several replies, any column may be."""
        are_rivals = sum(stem_of(name) in _REPLIES for name in read) > 1
        for name in names:
            if name not in ("", *COUNTERS, *read) and (are_rivals or fold(name) in _VERDICTS):
                self.rules.refuse(
                    f"In {origin}, {name[:40]!r} may mark a rejected reply, which is no reference. "
                    f"Remove any such replies, then name what to read with {_NAME_THEM}."
                )

    def _from_first_file(self, names: list[str], guess: _Guess) -> _Guess | None:
        """None if the first file says nothing about these names. `guess` is from them alone."""
        if not self._first:
            return None
        all_first, places = self._first
        if all(not name or name.isdigit() for name in names):
            return (places, places == [0, 1]) if len(names) == len(all_first) else None
        first, (own, is_certain) = [all_first[place] for place in places], guess
        if not set(first[:2]) <= set(names):
            first, names = (list(map(self._language, each)) for each in (first, names))
        shared = [names.index(name) for name in first if names.count(name) == 1]
        if all(names.count(name) == 1 for name in first[:2]):
            return own if own[:2] == shared[:2] else shared, True
        others = (role_of(names[place], loosely=True) for place in own if place not in shared)
        if set(others) <= {"source", "target"}:
            return own, is_certain
        return [] if shared else own, False  # With one name shared, as a test set with no answers.

    def _language(self, name: str) -> str:
        return language_code((primary_subtag(name) or name) if self.rules.language_tags else name)


def joined(parts: Sequence[str]) -> str:
    """A source from its columns. A space keeps it to one line, as `seqgym decode` takes it.

    It remembers the white space that they had, which a pretrained model reads in code.
    """
    if len(parts) == 1:
        return parts[0]
    text, whole = " ".join(filter(None, map(str.strip, parts))), ""
    for part in filter(str.strip, parts):
        whole += " " * bool(whole[-1:].strip() and part[0].strip()) + part
    return text if whole == text else Trimmed.of(text, whole)


def describe_columns(names: Sequence[str], source_count: int) -> str:
    """As in `title + text -> summary`."""
    return f"{' + '.join(names[:source_count])} -> {', '.join(names[source_count:]) or 'none'}"


def ignores_column(names: Sequence[str], name: str) -> bool:
    """Whether the usual names find a source and references without that column."""
    places, _ = _by_role(list(map(fold, names)))
    return bool(places) and names.index(name) not in places


def _with_task_roles(names: list[str]) -> list[str]:
    """`target corrected` for `corrected`, unless another column has a usual name for targets."""
    has_target = any(role_of(name) == "target" for name in names)
    marks = {"source": "source", "target": "" if has_target else "target", "other": "note"}
    return [f"{marks.get(task_role_of(name) or '', '')} {name}".strip() for name in names]


def _are_plain_pair(names: list[str]) -> bool:
    """Whether they leave no doubt among other columns. `source` may be where a row came from."""
    source, target = names[:2]
    is_mate = source == "source" and stem_of(target) in ("target", "ref", "reference", "references")
    return is_mate or (
        source in _PLAIN_SOURCES.split() and "target" in (role_of(target), task_role_of(target))
    )


def _by_role(names: list[str]) -> _Guess:
    """Two columns are read in order unless the names say otherwise. More need usual names."""
    roles = [role_of(name, loosely=True) for name in names]
    sources, targets, languages = (
        [place for place, role in enumerate(roles) if role == wanted]
        for wanted in ("source", "target", "language")
    )
    rest = [place for place, name in enumerate(names) if name and roles[place] != "other"]
    if len(names) == 2 and set(names) & set(COUNTERS) and not languages:  # Else id is Indonesian.
        return [], False
    if len(names) == 2 or len(rest) == 2:
        first, second = (0, 1) if len(names) == 2 else rest
        is_certain = bool(roles[first] and roles[second]) or all(
            name in ("", *COUNTERS) for p, name in enumerate(names) if p not in (first, second)
        )
        if roles[first] is None and names[second] in VAGUE:
            return [first, second], False
        says_so = roles[first] == "target" or roles[second] == "source"
        is_reversed = says_so and roles[first] != roles[second]
        return [second, first] if is_reversed else [first, second], is_certain
    if len(sources) == 1 and len({stem_of(names[place]) for place in targets}) == 1:
        return [] if languages else sources + targets, len(rest) == 1 + len(targets)
    return languages if len(languages) == 2 and not targets else [], True
