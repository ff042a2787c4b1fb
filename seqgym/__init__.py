"""Sequence generation as Gymnasium environments. Importing this package registers them."""

from seqgym.api import available, compare, load, train, variance
from seqgym.core.errors import UsageError
from seqgym.envs.cards import register, register_catalogue
from seqgym.version import VERSION as __version__

__all__ = [
    "UsageError",
    "__version__",
    "available",
    "compare",
    "load",
    "register",
    "train",
    "variance",
]

register_catalogue()
