"""Work that a run does and most tests do not look at, left out to keep them quick."""

import functools
import gc
import os
import pickle

import safetensors.numpy
import torch
from rich.console import Console

from seqgym.config import recipes, record
from seqgym.core.process import tune_allocator
from seqgym.data import task
from seqgym.envs import mdp, winnable
from seqgym.runs import tensors
from seqgym.studies.comparison import jobs as measures
from seqgym.studies.variance import report as variance
from seqgym.training.callbacks import logs, probe

REAL = {
    "fsync": os.fsync,
    "curves": logs.Curves.on_result,
    "png": variance.png,
    "print": Console.print,
    "save": tensors.save,
    "probe": (probe._SOURCES, probe._PIECES),
}
_CACHED = [(task, "_corpus"), (task, "_task"), (mdp, "_shared_scorer"), (winnable, "_limits")]


def take():
    """For the rest of this process. The fixture `no_shortcuts` undoes it for one test."""
    tune_allocator()
    os.fsync = lambda _: None
    logs.Curves.on_result = lambda curves, _: curves._path.touch()
    variance.png = lambda *_, **__: b""
    Console.print, tensors.save = _print_unless_quiet, _save_as_arrays
    # oneDNN gains nothing on tensors of this size, and must prepare a kernel for each new shape.
    torch.backends.mkldnn.enabled = False
    probe._SOURCES, probe._PIECES, measures.ESTIMATES = 4, 1, 3
    # Tests share corpora, their ids and their scorers, of which a program needs only a few.
    # The thousands of small files that tests write must not push out the large corpora.
    for module, name in _CACHED:
        setattr(module, name, functools.cache(getattr(module, name).__wrapped__))
    _remember_what_each_run_asks_again()
    # The libraries' millions of objects need not be searched for garbage again and again.
    gc.freeze()
    gc.set_threshold(50_000)


def _print_unless_quiet(console, *given, **keywords):
    """A quiet console would lay out its tables, and then drop them."""
    if not console.quiet:
        REAL["print"](console, *given, **keywords)


def _save_as_arrays(named, metadata):
    """The same bytes, for a fraction of the library's time for each of torch's tensors."""
    if any(each.dtype is torch.bfloat16 for each in named.values()):
        return REAL["save"](named, metadata)
    return safetensors.numpy.save({k: v.detach().numpy() for k, v in named.items()}, metadata)


def _remember_what_each_run_asks_again():
    """Each caller still gets a copy of its own, which it may change."""
    record.version = functools.cache(record.version)
    recipes.catalogue = functools.cache(recipes.catalogue)
    shipped = recipes._shipped
    pickled = functools.cache(lambda _, name: pickle.dumps(shipped(name)))
    recipes._shipped = lambda name: pickle.loads(pickled(recipes.catalogue("agents"), name))


def undo(patch):
    patch.setattr(variance, "png", REAL["png"])
    patch.setattr(Console, "print", REAL["print"])
    patch.setattr(tensors, "save", REAL["save"])
    patch.setattr(os, "fsync", REAL["fsync"])
    patch.setattr(logs.Curves, "on_result", REAL["curves"])
    for name, value in zip(["_SOURCES", "_PIECES"], REAL["probe"], strict=True):
        patch.setattr(probe, name, value)
