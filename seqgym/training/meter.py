"""What a phase has spent, in episodes and in seconds."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from seqgym.agents.world import World


class Spent(NamedTuple):
    episodes: int = 0
    training_seconds: float = 0.0


class Meter:
    """Runs during updates only, so that validating and saving cost an agent nothing.

    On the CPU it counts processor time, so other work on the machine costs nothing either.
    """

    def __init__(self, world: World, record: Mapping[str, Any]) -> None:
        """`record` is the last line of the log, whose counts it adds to."""
        self._world = world
        self._clock = time.thread_time if world.device.type == "cpu" else time.perf_counter
        self._before = Spent(*(record.get(name, 0) for name in Spent._fields))
        self._episodes, self._seconds = 0, 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        start, played = self._clock(), self._world.played
        yield
        self._seconds += self._clock() - start
        self._episodes += self._world.played - played

    def reading(self) -> Spent:
        """The episodes of all processes, and the seconds of the slowest. All must call it."""
        parts = self._world.ranks.all_gather((self._episodes, self._seconds))
        episodes, seconds = zip(*parts, strict=True)
        before = self._before
        return Spent(before.episodes + sum(episodes), before.training_seconds + max(seconds))
