import csv
import json
import statistics
from unittest import mock

import numpy as np
import pytest
from scipy import stats

import seqgym
from seqgym.agents.credit import rewards_to_go
from seqgym.studies.scorecard.jobs import ScoreJob
from tests.envs.test_diagnostics import Echo
from tests.studies.comparing import FAULTY, hidden_by_scrollbars, scorecard

SMALL = {"tasks": ["Trap"], "lengths": [8], "seeds": 2, "episodes": 64, "jobs": 1, "quiet": True}
FIXED = SMALL | {"learning_rates": [0.1]}


def short_sighted(rollout):
    return rewards_to_go(rollout.rewards, 0.0)


def findings(folder, pattern):
    return {
        path: json.loads(path.read_text()) for path in sorted(folder.glob(f"runs/*/*/{pattern}"))
    }


def test_sequence_and_immediate_each_win_a_cell_and_a_users_scheme_scores_as_its_twin(tmp_path):
    agents = [
        "reinforce",
        "reinforce:credit=immediate",
        f"reinforce:credit={__name__}.short_sighted",
    ]
    options = FIXED | {
        "tasks": ["Aligned", "seqgym/Trap-v0"],
        "lengths": [32],
        "seeds": 3,
        "episodes": 160,
    }
    card = scorecard(tmp_path, agents=agents, **options)
    rows = {(row["task"], agents.index(row["agent"])): row for row in card.rows}
    for task, winner, loser in [("Aligned", 1, 0), ("seqgym/Trap-v0", 0, 1)]:
        better, worse = rows[task, winner], rows[task, loser]
        assert better["score"] - better["margin"] > worse["score"] + worse["margin"]
        assert rows[task, 2] == rows[task, 1] | {
            "agent": agents[2],
            "label": agents[2],
            "keys": mock.ANY,
        }
    assert rows["seqgym/Trap-v0", 1]["correlation"] < 0 < rows["Aligned", 1]["correlation"]
    written = [*csv.DictReader((tmp_path / "results.csv").read_text().splitlines())]
    assert [float(row["score"]) for row in written] == pytest.approx(
        [row["score"] for row in card.rows]
    )


def test_on_fork_counterfactual_credit_loses_and_its_unbiased_form_does_not(tmp_path):
    swaps = {swap: f"reinforce:credit=counterfactual,swap={swap}" for swap in ("token", "control")}
    options = {"tasks": ["Fork"], "seeds": 4, "seed": 50, "learning_rates": [0.3], "episodes": 640}
    agents = {**swaps, "RLOO": "reinforce"}
    card = scorecard(tmp_path, agents=agents, against="RLOO", **FIXED | options)
    assert [row["verdict"] for row in card.rows] == ["worse", "within noise", "control"]
    assert card.finding.endswith("beat RLOO in any cell. token lost to it in some.")
    assert abs(card.rows[0]["correlation_halfway"] - card.rows[0]["correlation"]) > 0.1

    def read(name):
        return [*csv.DictReader((tmp_path / f"{name}.csv").read_text().splitlines())]

    scores = {k: [float(run["score"]) for run in read("runs") if run["label"] == k] for k in agents}
    pair = next(p for p in card.pairs if (p["agent"], p["against"]) == ("RLOO", "token"))
    assert pair["difference"] == pytest.approx(np.subtract(scores["RLOO"], scores["token"]).mean())
    assert pair["p"] >= stats.ttest_rel(scores["RLOO"], scores["token"]).pvalue
    assert len(read("pairs")) == 3
    assert {(line["label"], line["seed"]) for line in read("curves")} == {
        (run["label"], run["seed"]) for run in read("runs")
    }
    assert r"\begin{tabular}" in (tmp_path / "results.tex").read_text()


def test_a_score_is_the_return_of_an_ordinary_run_between_the_random_and_the_best(tmp_path):
    (row,) = scorecard(
        tmp_path / "card", agents=["reinforce"], **FIXED | {"seed": 3, "lengths": [24]}
    ).rows
    scores = []
    for seed in (3, 4):
        options = {
            "env_options": "length=24",
            "seed": seed,
            "out": tmp_path / f"{seed}",
            "quiet": True,
        }
        run = seqgym.train("Trap-v0", agent="reinforce:episodes=64,evaluations=1", **options)
        scores.append((run.result["last"]["test"]["reward"] + 0.5) / 0.5)
    assert 0 < min(scores) < max(scores) < 1
    assert row["score"] == pytest.approx(statistics.fmean(scores))
    assert row["margin"] == pytest.approx(stats.t.ppf(0.975, 1) * stats.sem(scores))
    runs = [*csv.DictReader((tmp_path / "card" / "runs.csv").read_text().splitlines())]
    assert {int(run["seed"]): float(run["score"]) for run in runs} == pytest.approx(
        {3: scores[0], 4: scores[1]}
    )


def test_flags_overrule_an_experiment_file_whose_paths_are_its_own(tmp_path, monkeypatch, command):
    study = mock.Mock(**{"return_value.failed": []})
    monkeypatch.setattr("seqgym.studies.scorecard.study.ScorecardStudy.run", study)
    (path := tmp_path / "card.toml").write_text(
        'tasks = ["Trap", "mine.toml"]\nagents = [{credit = "to-go"}]\nseed = 4\nseeds = 7\n'
        'episodes = 9\ndevice = "cuda"\nout = "here"'
    )
    command("scorecard", path, "--seed", 0, "--updates", 3, "--device", "cpu")
    (options,) = study.call_args.args
    assert (options.seed, options.seeds, options.device) == (0, 7, "cpu")
    assert (options.episodes, options.updates, options.agents) == (None, 3, ({"credit": "to-go"},))
    assert options.tasks == ("Trap", str(tmp_path / "mine.toml"))
    assert options.out == str(tmp_path / "here")


def test_rates_are_chosen_on_validation_and_on_other_seeds(tmp_path):
    options = SMALL | {"learning_rates": [1e-6, 0.1], "seeds": 1}
    (row,) = scorecard(tmp_path, agents=["reinforce"], **options).rows
    assert row["learning_rate"] == 0.1
    assert sorted(path.stem for path in findings(tmp_path, "seed-*")) == [
        "seed-0",
        *["seed-1000000"] * 2,
        *["seed-1000001"] * 2,
    ]
    for path, found in findings(tmp_path, "seed-1000*").items():
        assert found.keys().isdisjoint(["score", "return"])
        path.write_text(json.dumps(found | {"valid": -found["valid"]}))
    assert scorecard(tmp_path, jobs=1, quiet=True).rows[0]["learning_rate"] == 1e-6


def test_it_goes_on_from_its_folder_with_the_recipes_that_it_began_with(
    tmp_path, tune_again, monkeypatch
):
    out = tmp_path / "card"
    first = scorecard(out, agents=["reinforce"], **FIXED, env_options={"noise": 0.1})
    next(iter(findings(out, "seed-1*"))).write_text("{")
    tune_again()
    done, find = [], ScoreJob._find
    monkeypatch.setattr(
        ScoreJob, "_find", lambda job, *rest: done.append(job.seed) or find(job, *rest)
    )
    assert scorecard(out, jobs=1, quiet=True).rows == first.rows
    assert done == [1]
    noisy = scorecard(out, jobs=1, quiet=True, env_options="noise=3")
    assert [row["return"] for row in noisy.rows] != [row["return"] for row in first.rows]
    assert noisy.rows[0]["env_options"] == "noise=3"
    assert "noise=3" in str(noisy).splitlines()[0]


def test_a_users_diagnostic_has_its_place_and_is_not_imported_from_the_folder(tmp_path):
    (row,) = scorecard(tmp_path, agents=["reinforce"], **FIXED | {"tasks": [Echo]}).rows
    assert (row["task"], row["leakage"]) == ("tests.envs.test_diagnostics.Echo", 0)
    assert row["correlation"] > 0.1
    with pytest.raises(seqgym.UsageError, match="repeat the command's --tasks"):
        scorecard(tmp_path, quiet=True)


def test_an_agent_that_fails_has_no_score_and_the_others_go_on(tmp_path):
    with pytest.warns(UserWarning, match="2 of the jobs failed"):
        card = scorecard(tmp_path, agents=[FAULTY, "dpo"], **FIXED)
    assert [row["score"] is None for row in card.rows] == [True, False]
    assert "failed on Trap at length 8" in str(card)
    runs = csv.DictReader((tmp_path / "runs.csv").read_text().splitlines())
    assert [(not run["score"], bool(run["error"])) for run in runs] == [
        *[(True, True)] * 2,
        *[(False, False)] * 2,
    ]
    assert "<b>" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": ["Copy-v0"]}, "not a diagnostic"),
        ({"tasks": ["Delay:length=9"]}, "with --lengths"),
        ({"tasks": []}, "at least one"),
        ({"lengths": [4]}, "from 8 to 1024"),
        ({"lengths": [8, 8]}, "twice"),
        ({"updates": 3}, "one budget"),
        ({"seed": 999_999}, "are for tuning"),
        ({"agents": ["reinforce:credit=counterfactual,swap=edit"]}, "length is fixed"),
        ({"agents": ["reinforce:credit=counterfactual,alternatives=1"]}, "nothing would be learnt"),
        ({"agents": ["ppo:credit=counterfactual,loss=gspo"]}, "one ratio"),
        ({"env_options": "metric=hamming"}, "leave out the metric"),
        ({"tasks": ["Trapp"]}, "Trap"),
    ],
)
def test_bad_options_leave_no_folder(options, message, tmp_path):
    with pytest.raises(seqgym.UsageError, match=message):
        scorecard(tmp_path / "card", **FIXED | options)
    assert not (tmp_path / "card").exists()


def test_variance_has_bias_correlation_and_leakage_far_past_enumeration(tmp_path):
    keys = ["baseline=batch-mean", "credit=to-go,gamma=0", "credit=counterfactual"]
    options = {"env_options": "length=128", "episodes": 8, "estimates": 5, "quiet": True}
    whole, blind, swapped = seqgym.variance(
        "Pivot-v0", agents=[f"reinforce:{each}" for each in keys], out=tmp_path, **options
    ).rows
    assert [row["is_exact"] for row in (whole, blind, swapped)] == [True, True, False]
    assert (whole["bias"], whole["leakage"]) == pytest.approx((1 / 8, 125 / 128))
    assert blind["bias"] > 0.9
    assert swapped["leakage"] == 0
    assert swapped["correlation"] > 0.99 > 0.3 > whole["correlation"]


@pytest.mark.slow
def test_the_page_in_chromium(tmp_path, monkeypatch, command, open_page):
    monkeypatch.chdir(tmp_path)
    (tmp_path / (recipe := "_<i>$\\x$.toml")).write_text(
        'agent = "reinforce"\ncredit = "counterfactual"'
    )
    flags = ["--tasks", "Pivot", "Chain", "--lengths", 8, 32, "--seeds", 2, "--learning-rates", 0.1]
    long = (
        "reinforce:" + "credit=sequence,baseline=leave-one-out,temperature=1.0,entropy=0.0,kl=0.0"
    )
    printed = command("scorecard", "--agents", long, recipe, *flags, "--jobs", 2, "--out", "out")

    page = open_page("out/report.html")
    cells = page.locator("table").first.locator("td").all_inner_texts()
    assert cells[::3] == [long, recipe]
    assert all(cell in printed for cell in cells)
    assert page.locator("img, i, script").evaluate_all("all => all.map(e => e.naturalWidth)") == [
        825
    ]
    lines = (
        page.locator(".strip")
        .first.locator("tr")
        .evaluate_all(
            "all => all.map(row => [...row.cells].slice(1, -1).map(cell => cell.innerText))"
        )
    )
    symbols, _, _, true, whole, swapped = lines
    assert [bool(sign) for sign in true] == [each == "0" for each in ["", *symbols[:-1]]]
    assert swapped == true
    assert set(whole) == {"+"}
    assert hidden_by_scrollbars(page) == 0
    assert "`" not in page.inner_text("body")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380
