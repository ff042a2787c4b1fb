"""The notebooks are published with their outputs, and run at a smaller size."""

import nbclient
import nbformat
import pytest

from tests.support import ROOT, shared_data

SMALLER = {
    "mdp": "warm_start_updates, updates = 5, 2",
    "credit": "lengths, seeds, estimates = [8], 1, 5",
    "paper": "seeds, lengths, widths, episodes = 2, [8], [4], 32",
    "sb3": "warm_start_updates, steps = 5, 1024",
    "sentiment": "updates, max_length, eval_examples, samples = 1, 2, 2, 1",
    "t5": "updates, eval_examples = 1, 2",
    "turns": "updates, episodes, seeds, eval_examples = 1, 128, 1, 4",
}
QUICKER = """
import joblib
from tests import shortcuts
shortcuts.take()
joblib.parallel_config(n_jobs=1)
"""
NAMES = sorted(path.stem for path in ROOT.glob("notebooks/*.ipynb"))


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


def kinds_of_output(notebook):
    return [
        [output.output_type for output in cell.outputs if output.get("name") != "stderr"][-1:]
        for cell in notebook.cells
        if cell.cell_type == "code"
    ]


@pytest.mark.parametrize("name", NAMES)
def test_it_was_run_from_top_to_bottom(name):
    counts = [cell.execution_count for cell in read(name).cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.download] * (name in ("paper", "sentiment", "t5")))
        for name in NAMES
    ],
)
def test_it_runs(name, tmp_path, monkeypatch):
    if name == "t5":
        shared_data("multi30k")
    notebook = read(name)
    (sizes,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    sizes.source = f"{QUICKER}\n{SMALLER[name]}"
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=900)
    assert kinds_of_output(notebook) == kinds_of_output(read(name))
