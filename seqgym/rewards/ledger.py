"""What passes between a training run and its reward, besides the rewards."""

from collections import defaultdict
from types import SimpleNamespace


class Ledger:
    def __init__(self) -> None:
        self.scored = 0
        """How many outputs and prefixes the reward has been asked to score."""
        self.is_read = False
        """Whether anyone takes the logs. Until then a fast sum need not log its terms."""
        self.set_progress(0, 1)
        self._sums: dict[str, float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    def set_progress(self, done: int, planned: int) -> None:
        """In updates, which a function reads under TRL's names."""
        self.trainer_state = SimpleNamespace(global_step=done, max_steps=planned)

    def log(self, name: str, total: float, count: int = 1) -> None:
        """Add `count` values with that sum to a logged statistic."""
        if count:
            self._sums[str(name)] += float(total)
            self._counts[str(name)] += count

    def take(self) -> dict[str, float]:
        """The mean of each statistic since the last call."""
        self.is_read = True
        return {name: self._sums.pop(name) / self._counts.pop(name) for name in list(self._sums)}
