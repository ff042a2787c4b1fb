"""What a phase has spent, in episodes, in outputs scored, and in seconds."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import Any, NamedTuple

import torch

from seqgym.agents.world import World


class Spent(NamedTuple):
    episodes: int = 0
    scored: int | None = 0
    """None in a resumed phase whose log did not count them."""
    training_seconds: float = 0.0


class Meter:
    """Runs during updates only, so that validating and saving cost an agent nothing.

    Seconds are those of the clock, so they include waiting for a reward. On a GPU, whose work may
    outlast the call that starts it, they are the time between two events.
    """

    def __init__(self, world: World, record: Mapping[str, Any]) -> None:
        """`record` is the last line of the log, whose counts it adds to."""
        self._world = world
        self._events: list[tuple[torch.cuda.Event, torch.cuda.Event]] = []
        known: dict[str, Any] = {"scored": None if record else 0}
        known |= {name: record[name] for name in Spent._fields if name in record}
        self._before = Spent(**known)
        self._episodes, self._scored, self._seconds = 0, 0, 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        ledger = self._world.mdp.ledger
        played, scored = self._world.played, ledger.scored
        if self._world.device.type == "cpu":
            start = monotonic()
            yield
            self._seconds += monotonic() - start
        else:
            before = self._event()
            yield
            self._events.append((before, self._event()))
        self._episodes += self._world.played - played
        self._scored += ledger.scored - scored

    def _event(self) -> torch.cuda.Event:
        stream = torch.cuda.current_stream(self._world.device)
        return stream.record_event(torch.cuda.Event(enable_timing=True))

    def reading(self) -> Spent:
        """The counts of all processes, and the seconds of the slowest. All must call it."""
        while self._events:
            start, end = self._events.pop()
            end.synchronize()
            self._seconds += start.elapsed_time(end) / 1000
        parts = self._world.ranks.all_gather((self._episodes, self._scored, self._seconds))
        episodes, scored, seconds = zip(*parts, strict=True)
        before = self._before
        return Spent(
            before.episodes + sum(episodes),
            None if before.scored is None else before.scored + sum(scored),
            before.training_seconds + max(seconds),
        )
