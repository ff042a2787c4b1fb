"""The command that reports on a device, and the counts of launches. Nothing is timed."""

import pytest

from benchmarks import launches
from benchmarks.device_report import parts, write_report
from tests.support import ROOT

LIMITS = [60, 150, 300, 400]


def test_a_part_that_fails_or_hangs_is_reported_and_the_rest_still_run(tmp_path):
    given = [
        ("Broken", 60, ["-c", "raise ValueError('no such card')"]),
        ("Hanging", 0.5, ["-c", "import time; time.sleep(600)"]),
        ("Sound", 60, ["-c", "print(6 * 7)"]),
    ]
    path = tmp_path / "new" / "report.md"
    assert not write_report(path, given, tmp_path)
    broken, hanging, sound = path.read_text().split("\n## ")[1:]
    assert broken.startswith("Broken: failed")
    assert "ValueError: no such card" in broken
    assert hanging.startswith("Hanging: stopped at its limit")
    assert sound.startswith("Sound: done")
    assert "\n42\n" in sound
    assert write_report(path, given[2:], tmp_path)


def test_the_limits_add_up_to_under_ten_minutes():
    assert sum(limit for _, limit, _ in parts("cuda")) < 600


def test_every_gpu_test_is_in_the_report(request):
    *_, (_, _, arguments) = parts("cuda")
    marked = {item.path for item in request.session.items if item.get_closest_marker("gpu")}
    assert marked | {ROOT / "tests/training/test_cuda.py"} <= {ROOT / each for each in arguments}


@pytest.mark.parametrize(("agent", "most"), [*zip(launches.AGENTS, LIMITS, strict=True)])
def test_python_starts_few_operations_in_an_update(agent, most):
    """The count is the same for any model, since all its work is in graphs."""
    row = launches.count(agent, "lstm:width=8", earlier=6, counted=1, batch_size=4)
    assert row["operations"] <= most
    assert agent != "reinforce" or row["waits"] <= 16 // 8 + 2
