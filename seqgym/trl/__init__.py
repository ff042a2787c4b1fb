"""TRL's `GRPOTrainer`, with seqgym's credit schemes and baselines in place of its advantages."""

from seqgym.core.errors import import_extra

import_extra("trl", "trl", "seqgym.trl needs TRL")

from seqgym.trl.trainer import GRPOTrainer  # noqa: E402

__all__ = ["GRPOTrainer"]
