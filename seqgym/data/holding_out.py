"""Choosing the sources to hold out of a training file for validation and test."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from hashlib import sha256
from unicodedata import normalize

import regex

MOST_HELD_OUT = 2000

Pairs = Iterable[tuple[str, Sequence[str]]]
_IGNORED = regex.compile(r"[\p{P}\s]+")


def folded(text: str) -> str:
    """What texts share if they differ only in case, punctuation and spacing.

    It is generous, so it may decide where a row goes, but not whether it is kept.
    In a text that is mostly punctuation, such as a row of brackets, that is the content.
    """
    text = " ".join(normalize("NFKC", text).casefold().split())
    letters = _IGNORED.sub("", text)
    return letters if 4 * len(letters) >= len(text.replace(" ", "")) else text


def hold_out_alike(train: Pairs, splits: Sequence[str], taken: Collection[str]) -> dict[str, str]:
    """As `hold_out`, with texts that are equal when `folded` taken for one."""
    keys = {source: folded(source) for source, _ in train}
    least = {keys[source]: source for source in sorted(keys, reverse=True)}
    pairs = [(least[keys[source]], [*map(folded, references)]) for source, references in train]
    moved = hold_out(pairs, splits, {least.get(folded(source), "") for source in taken}, True)
    return {source: moved[least[key]] for source, key in keys.items() if least[key] in moved}


def hold_out(
    train: Pairs, splits: Sequence[str], taken: Collection[str], join_paraphrases: bool
) -> dict[str, str]:
    """The split of each source that leaves `train`. Those `taken` by another file do not.

    Each split gets a tenth of the distinct sources, at most 2,000, in the order of their hashes.
    So no source is in two of the parts, and the order of the lines does not matter.
    """
    sources = sorted({s for s, _ in train}, key=lambda source: sha256(source.encode()).digest())
    if len(sources) <= len(splits):
        return {}
    size = min(MOST_HELD_OUT, max(1, len(sources) // 10))
    if join_paraphrases and (groups := _paraphrases(train, len(sources))):
        moved = _assign(sources, groups, splits, size, taken)
        if len(moved) >= 0.9 * size * len(splits):
            return moved
    return _assign(sources, {}, splits, size, taken)


def _assign(
    sources: list[str],
    groups: Mapping[str, Collection[str]],
    splits: Sequence[str],
    size: int,
    taken: Collection[str],
) -> dict[str, str]:
    moved: dict[str, str] = {}
    remaining = iter(sources)
    for split in splits:
        full = len(moved) + size
        for source in remaining:
            group = groups.get(source, (source,))
            fits = source not in moved and len(group) <= min(full - len(moved), 1 + size // 4)
            if fits and not any(member in taken for member in group):
                moved |= dict.fromkeys(group, split)
                if len(moved) == full:
                    break
    return moved


def _paraphrases(train: Pairs, sources: int) -> dict[str, set[str]]:
    """For each source that shares a reference with another, all that are linked to it so.

    Where references are few they are labels, which every split must have.
    """
    first: dict[str, str] = {}
    links = [
        (source, other)
        for source, references in train
        for reference in references
        if (other := first.setdefault(reference, source)) != source
    ]
    if not links or 2 * len(first) < sources:
        return {}
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import.

    linked = DisjointSet(source for link in links for source in link)
    for link in links:
        linked.merge(*link)
    return {source: group for group in linked.subsets() for source in group}
