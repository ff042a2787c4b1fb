"""`Delay`: it punishes a horizon that is shorter than the delay."""

from dataclasses import dataclass

from numpy.typing import NDArray

from seqgym.core.settings import Natural
from seqgym.envs.diagnostics.aligned import Aligned


@dataclass(frozen=True)
class Delay(Aligned):
    """`Aligned`, but each token's reward comes some steps later."""

    delay: Natural = 6
    """How many steps later. The last step gives all rewards that are still pending."""

    def paid_at(self, time: NDArray) -> NDArray:
        return time + min(self.delay, self.length)
