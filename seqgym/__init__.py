"""Sequence generation as Gymnasium environments. Importing this package registers them."""

from seqgym.api import available, compare, load, scorecard, train, variance
from seqgym.core.errors import UsageError
from seqgym.envs.diagnostics.base import Diagnostic
from seqgym.envs.registering import register, register_catalogue
from seqgym.version import VERSION as __version__

__all__ = [
    "Diagnostic",
    "UsageError",
    "__version__",
    "available",
    "compare",
    "load",
    "register",
    "scorecard",
    "train",
    "variance",
]

register_catalogue()
