"""Work that a run does and most tests do not look at, left out to keep them quick."""

import functools
import gc
import os

from seqgym.core.process import tune_allocator
from seqgym.data import task
from seqgym.envs import mdp
from seqgym.studies.comparison import jobs as measures
from seqgym.training.callbacks import logs, probe

REAL = {
    "fsync": os.fsync,
    "curves": logs.Curves.on_result,
    "probe": (probe._SOURCES, probe._PIECES),
}


def take():
    """For the rest of this process. The fixture `no_shortcuts` undoes it for one test."""
    tune_allocator()
    os.fsync = lambda _: None
    logs.Curves.on_result = lambda curves, _: curves._path.touch()
    probe._SOURCES, probe._PIECES, measures.ESTIMATES = 4, 1, 3
    # Tests share corpora, their ids and their scorers, of which a program needs only a few.
    for module, name in [(task, "_corpus"), (task, "_task"), (mdp, "_shared_scorer")]:
        setattr(module, name, functools.lru_cache(256)(getattr(module, name).__wrapped__))
    # The libraries' millions of objects need not be searched for garbage again and again.
    gc.freeze()
    gc.set_threshold(50_000)


def undo(patch):
    patch.setattr(os, "fsync", REAL["fsync"])
    patch.setattr(logs.Curves, "on_result", REAL["curves"])
    for name, value in zip(["_SOURCES", "_PIECES"], REAL["probe"], strict=True):
        patch.setattr(probe, name, value)
