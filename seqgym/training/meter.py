"""What a phase has spent, in episodes, in outputs scored, and in seconds."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from seqgym.agents.world import World


class Spent(NamedTuple):
    episodes: int = 0
    scored: int | None = 0
    """None in a resumed phase whose log did not count them."""
    training_seconds: float = 0.0


class Meter:
    """Runs during updates only, so that validating and saving cost an agent nothing.

    On the CPU it counts processor time, so other work on the machine costs nothing either.
    """

    def __init__(self, world: World, record: Mapping[str, Any]) -> None:
        """`record` is the last line of the log, whose counts it adds to."""
        self._world = world
        self._clock = time.thread_time if world.device.type == "cpu" else time.perf_counter
        known: dict[str, Any] = {"scored": None if record else 0}
        known |= {name: record[name] for name in Spent._fields if name in record}
        self._before = Spent(**known)
        self._episodes, self._scored, self._seconds = 0, 0, 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        ledger = self._world.mdp.ledger
        start, played, scored = self._clock(), self._world.played, ledger.scored
        yield
        self._seconds += self._clock() - start
        self._episodes += self._world.played - played
        self._scored += ledger.scored - scored

    def reading(self) -> Spent:
        """The counts of all processes, and the seconds of the slowest. All must call it."""
        parts = self._world.ranks.all_gather((self._episodes, self._scored, self._seconds))
        episodes, scored, seconds = zip(*parts, strict=True)
        before = self._before
        return Spent(
            before.episodes + sum(episodes),
            None if before.scored is None else before.scored + sum(scored),
            before.training_seconds + max(seconds),
        )
