"""What the tests of `seqgym compare` share."""

import os
import signal
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import pytest
import torch

import seqgym
from seqgym.agents import Reinforce
from seqgym.studies.comparison import report
from tests.support import SMALL_SPEC

SMALL = {
    "env": "Tiny-v0",
    "model": SMALL_SPEC,
    "warm_start": "evaluations=1",
    "warm_start_updates": 4,
    "evaluations": 1,
    "seeds": 2,
    "jobs": 1,
    "device": "cpu",
    "quiet": True,
}
ALONE = SMALL | {"no_controls": True, "updates": 2}


def compare(out, plots=False, **options):
    """To be quick it draws nothing."""
    with pytest.MonkeyPatch.context() as patch:
        if not plots:
            patch.setattr(report.plots, "figures", lambda summary: [])
        return seqgym.compare(**options, out=out)


def scorecard(out, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("seqgym.studies.scorecard.report.figures", lambda rows: [])
        return seqgym.scorecard(**options, out=out)


def hidden_by_scrollbars(page):
    """At a laptop's width."""
    page.set_viewport_size({"width": 1280, "height": 800})
    overflow = "all => all.filter(each => each.scrollWidth > each.clientWidth).length"
    return page.locator(".wide, html").evaluate_all(overflow)


def scores(comparison):
    return [(run["agent"], run["seed"], run["valid"], run["test"]) for run in comparison.runs]


def last_weights(comparison):
    folders = [comparison.folder / run["folder"] for run in comparison.runs if run["folder"]]
    return [seqgym.load(folder, weights="last").model.state_dict() for folder in folders]


def assert_same_runs(first, second):
    assert scores(first) == scores(second)
    torch.testing.assert_close(last_weights(first), last_weights(second), atol=0, rtol=0)


class Faulty(Reinforce):
    """Fails in its second update, for as long as the file `while_there` is."""

    @dataclass(frozen=True)
    class Settings(Reinforce.Settings):
        while_there: str = "/"
        how: str = "error"

    def loss(self, rollout):
        if self.update == 2 and Path(self.settings.while_there).exists():
            if self.settings.how == "death":
                os.kill(os.getpid(), signal.SIGKILL)
            raise KeyboardInterrupt if self.settings.how == "interrupt" else KeyError("<b>=lost")
        return super().loss(rollout)


class Hoarder(Reinforce):
    """Leaves its process larger, after long enough for loky to look."""

    hoard: ClassVar[list] = []

    def loss(self, rollout):
        if self.update == 2:
            self.hoard.append(b"x" * 400_000_000)
            time.sleep(1.1)
        return super().loss(rollout)


FAULTY, HOARDER = f"{__name__}.Faulty", f"{__name__}.Hoarder"


@contextmanager
def training_nothing(folder):
    """In the block, no file of the study's runs or warm starts is added or written."""

    def stamps():
        return {path: path.stat().st_mtime_ns for path in Path(folder).glob("[rw]*/**/*.*")}

    before = stamps()
    yield
    assert stamps() == before != {}
