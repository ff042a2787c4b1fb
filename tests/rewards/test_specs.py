"""A user's metric by its dotted path."""

import sys

import pytest

import seqgym
from seqgym import UsageError
from seqgym.rewards.specs import make_metric
from tests import own_parts
from tests.support import QUICK

PATH = "tests.own_parts.length"


def test_a_path_is_its_function_alone_and_in_a_sum():
    assert make_metric(PATH) == make_metric(own_parts.length)
    assert make_metric(f"2*exact+0.5*{PATH}").score("a b", ["a b"]) == 2 + 0.5 * 3
    with pytest.raises(UsageError, match="takes no keys"):
        make_metric(f"{PATH}:a=1")


@pytest.mark.parametrize("spec", [PATH, f"bleu+0.1*{PATH}"])
def test_a_folder_asks_for_it_even_if_it_is_edited_in(tmp_path, monkeypatch, spec):
    run = seqgym.train(**QUICK, metric=spec, out=tmp_path / "run")
    assert run.evaluate(metric=spec) == run.result["final"]["test"]
    monkeypatch.setitem(sys.modules, "tests.own_parts", None)
    config = run.folder / "config.toml"
    edited = config.read_text().replace("metric_function =", f'metric = "{spec}"\n#')
    for text in (config.read_text(), edited):
        config.write_text(text)
        with pytest.raises(UsageError, match="Python function"):
            seqgym.load(run.folder).evaluate()
        with pytest.raises(UsageError, match="Python function"):
            seqgym.train(init=run.folder, out=tmp_path / "next")
        with pytest.raises(UsageError, match="Python function"):
            seqgym.train(out=run.folder, resume=True, seed=0)
