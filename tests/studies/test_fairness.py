"""What keeps a study from misleading: shared keys, budgets, edited code and failures."""

import csv

import pytest

import seqgym
from seqgym import UsageError
from seqgym.cli.main import main
from seqgym.studies.comparison.lineup import line_up
from seqgym.studies.options import CompareOptions
from tests.studies.comparing import ALONE, FAULTY, compare, scorecard
from tests.support import BRIEF, interrupting, same_weights

ONE_SEED = ALONE | {"seeds": 1}


def keys_by_agent(**options):
    return {e.label: e.variants[0].keys for e in line_up(CompareOptions(**options)).entries}


def test_credit_schemes_and_their_control_share_every_other_key():
    keys = keys_by_agent(agents=("reinforce", "reinforce:credit=counterfactual"))
    plain = keys["reinforce"]
    for other in (keys["reinforce:credit=counterfactual"], keys["constant-reward"]):
        shared = (other.keys() & plain.keys()) - {"credit", "baseline"}
        assert {"optimizer", "samples", "learning_rate"} <= shared
        assert {key: other[key] for key in shared} == {key: plain[key] for key in shared}


def test_the_control_takes_the_keys_on_which_the_agents_agree_but_for_its_own():
    agents = (
        "reinforce:learning_rate=0.03,clip=2,samples=2",
        "reinforce:learning_rate=0.03,clip=2,samples=3",
        "constant-reward:clip=5",
    )
    control = keys_by_agent(env="Tiny-v0", agents=agents)[agents[2]]
    assert (control["learning_rate"], control["clip"], control["samples"]) == (0.03, 5, 4)


def test_every_table_shows_the_keys_that_differ_and_how_many_examples_were_scored(tmp_path):
    (recipe := tmp_path / "mine.toml").write_text('agent = "reinforce"\noptimizer = "muon"')
    agents = ["reinforce", "reinforce:baseline=none", recipe]
    found = compare(tmp_path / "out", **ONE_SEED, agents=agents, eval_examples=3)
    keys = [{}, {}, {"baseline": "none"}, {"optimizer": "muon"}]
    assert [row["keys"] for row in found.rows] == keys
    with (found.folder / "results.csv").open() as file:
        assert [row["keys"] for row in csv.DictReader(file)][2:] == [
            "baseline=none",
            "optimizer=muon",
        ]
    for name in ("results.md", "results.tex", "report.html"):
        text = (found.folder / name).read_text()
        assert "optimizer=muon" in text
        assert "3 of " in text


def test_an_agent_that_overruns_the_budget_is_not_ranked(tmp_path):
    agents = ["reinforce", "reinforce:credit=monte-carlo"]
    options = {"tasks": ["Aligned"], "lengths": [8], "seeds": 1, "learning_rates": [0.1]}
    with pytest.warns(UserWarning, match="too large for the budget of 64 sampled episodes"):
        found = scorecard(tmp_path, agents=agents, **options, episodes=64, jobs=1, quiet=True)
    assert [row["episodes"] for row in found.rows] == [64, None]
    assert (found.rows[1]["score"], found.failed) == (None, agents[1:])


@pytest.mark.filterwarnings("ignore:. of the jobs failed")
def test_a_failed_agent_sets_the_exit_status(tmp_path):
    words = "scorecard --tasks Aligned --lengths 8 --seeds 1 --updates 2 --jobs 1 --quiet"
    agents = ["--agents", "reinforce", FAULTY, "--learning-rates", "0.1"]
    with pytest.raises(SystemExit, match=f"failed: {FAULTY}"):
        main([*words.split(), *agents, "--out", str(tmp_path)])


def scheme(sign):
    return lambda rollout: sign * rollout.rewards


def reward(offset):
    return lambda text, _: offset + len(text)


def test_edited_code_gets_new_runs_and_the_others_are_kept(tmp_path):
    def run(sign, offset=0):
        agents = ["mle", {"credit": scheme(sign)}]
        return compare(tmp_path, **ONE_SEED, agents=agents, metric=reward(offset)).runs

    first, edited, again = run(1), run(-1), run(1)
    assert [a["folder"] == b["folder"] for a, b in zip(first, edited, strict=True)] == [1, 1, 0]
    assert not same_weights(*(tmp_path / each[2]["folder"] for each in (first, edited)))
    assert again == first
    assert all(each["test"] >= 100 for each in run(1, offset=100))


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_run_is_not_resumed_with_edited_code(tmp_path, is_finished):
    options = BRIEF | {"out": tmp_path, "resume": True}
    if is_finished:
        seqgym.train(**options, metric=reward(0))
    else:
        with pytest.raises(KeyboardInterrupt):
            seqgym.train(**options, metric=reward(0), callbacks=[interrupting("agent", 2)])
    with pytest.raises(UsageError, match=r"code of the reward .* has changed"):
        seqgym.train(out=tmp_path, resume=True, metric=reward(1))
    assert seqgym.train(**options, metric=reward(0)).result["last"]["update"] == 4
