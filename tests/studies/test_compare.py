"""`seqgym compare` in one process: what is fair, what is reported, and what is refused."""

import csv
import json
import statistics
from unittest import mock

import pytest
import sacrebleu
import torch
from scipy import stats

import seqgym
from seqgym.cli.main import main
from seqgym.studies.comparison.lineup import line_up
from seqgym.studies.comparison.study import ComparisonStudy
from seqgym.studies.experiment_file import with_experiment
from seqgym.studies.options import CompareOptions
from tests import own_parts
from tests.studies.comparing import (
    ALONE,
    FAULTY,
    SMALL,
    assert_same_runs,
    compare,
    training_nothing,
)
from tests.support import QUICK, mdp_of, sampled, write_jsonl

AGENT = "reinforce:batch_size=4,samples=4"
COPY = SMALL | {key: QUICK[key] for key in ("env", "env_options", "model", "eval_examples")}
COPY["max_length"] = 6


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    options = COPY | {"warm_start_updates": 30, "episodes": 256, "beam": 2}
    return compare(tmp_path_factory.mktemp("comparison"), **options, agents=[AGENT])


def runs_of(comparison, agent):
    return [run for run in comparison.runs if run["agent"] == agent]


def test_a_seeds_agents_share_its_warm_start_and_all_share_the_budget(finished):
    assert [row["agent"] for row in finished.rows[:4]] == [
        "warm start",
        "mle",
        "constant-reward",
        AGENT,
    ]
    starts = {0: set(), 1: set()}
    for run in finished.runs[2:]:
        starts[run["seed"]].add(
            (finished.folder / run["folder"] / "warm_start.safetensors").read_bytes()
        )
        assert run["episodes"] == pytest.approx(256, abs=8)
    assert [len(each) for each in starts.values()] == [1, 1]
    assert starts[0] != starts[1]
    assert "256 sampled episodes for each agent" in str(finished)


def test_the_figures_are_sacrebleus_and_scipys(finished):
    examples = sampled(mdp_of("Copy-v0", length=5, vocabulary=4).task.split("test"), 40)
    sources, gold = [e.source for e in examples], [[e.references[0] for e in examples]]
    for beam, rows in [(1, finished.rows[:4]), (2, finished.rows[4:])]:
        bleus = {}
        for agent in ("mle", AGENT):
            folders = [finished.folder / run["folder"] for run in runs_of(finished, agent)]
            models = [seqgym.load(folder, weights="final") for folder in folders]
            bleus[agent] = [
                sacrebleu.corpus_bleu(m.decode(sources, beam), gold).score for m in models
            ]
        row, mean = rows[3], statistics.fmean(bleus[AGENT])
        assert row["test"] == pytest.approx(mean)
        high = stats.ttest_1samp(bleus[AGENT], 0).confidence_interval().high
        assert row["test_margin"] == pytest.approx(high - mean)
        assert row["difference"] == pytest.approx(mean - statistics.fmean(bleus["mle"]))
        assert row["verdict"] == "within noise"
    saved = list(csv.DictReader((finished.folder / "results.csv").read_text().splitlines()))
    assert [float(row["test"]) for row in saved] == pytest.approx(
        [r["test"] for r in finished.rows]
    )


def test_a_run_equals_one_of_seqgym_train(finished, tmp_path):
    options = {k: v for k, v in COPY.items() if k not in ("evaluations", "seeds", "jobs")}
    options |= {"warm_start_updates": 30, "agent": f"{AGENT},episodes=256,evaluations=1"}
    alone = seqgym.train(**options, seed=1, out=tmp_path)
    ours = seqgym.load(finished.folder / runs_of(finished, AGENT)[1]["folder"])
    torch.testing.assert_close(ours.model.state_dict(), alone.model.state_dict(), atol=0, rtol=0)


def rewritten(comparison, run, **scores):
    path = comparison.folder / run["folder"] / "findings.json"
    findings = json.loads(path.read_text())
    findings["valid"] = scores["valid"]
    findings["tests"][0] |= {"score": scores["test"], "resampled": [scores["test"]] * 1000}
    path.write_text(json.dumps(findings))


@pytest.mark.parametrize(("metric", "verdict"), [("edit", "better"), ("ter", "worse")])
@pytest.mark.slow
def test_verdicts_are_corrected_and_know_which_way_is_up(tmp_path, metric, verdict):
    options = ALONE | {"agents": ["grpo", "mle", AGENT], "metric": metric}
    first = compare(tmp_path, **options)
    for run, test in zip(first.runs[2:], [10, 10.1, 0, 0, 10, 10.7], strict=True):
        rewritten(first, run, valid=0, test=test)
    found = compare(tmp_path, **options)
    clear, control, close = found.rows[1:]
    assert clear["p"] == pytest.approx(2 * stats.ttest_1samp([10, 10.1], 0).pvalue)
    assert close["p"] == pytest.approx(stats.ttest_1samp([10, 10.7], 0).pvalue)
    assert [clear["verdict"], control["verdict"]] == [verdict, "control"]
    finding = {
        "better": f"{AGENT} beats mle by 10.35 ± 4.45 in test edit. grpo is better too.",
        "worse": f"No agent is shown to beat mle in test ter. grpo and {AGENT} are worse.",
    }
    assert found.finding == finding[verdict]


def test_a_failed_run_is_shown_and_tried_again_while_the_rest_are_kept(tmp_path):
    (flag := tmp_path / "flag").touch()
    options = ALONE | {"agents": [f"{FAULTY}:while_there={flag}", "mle"], "seeds": 1}
    with pytest.warns(UserWarning, match="1 of the jobs failed"):
        failed = compare(tmp_path / "out", **options)
    assert [row["verdict"] for row in failed.rows] == [None, "failed on 1 of 1 seeds", "control"]
    assert "KeyError('<b>=lost')" in str(failed)
    assert "Holm" not in str(failed)
    assert "in loss" in next((tmp_path / "out" / "errors").iterdir()).read_text()
    kept = tmp_path / "out" / failed.runs[2]["folder"] / "findings.json"
    before = kept.stat().st_mtime_ns
    flag.unlink()
    assert compare(tmp_path / "out", **options).rows[1]["difference"] is not None
    assert kept.stat().st_mtime_ns == before
    assert not any((tmp_path / "out" / "errors").iterdir())


def test_it_is_an_error_if_every_run_fails(tmp_path):
    with pytest.raises(seqgym.UsageError, match=r"Every run failed.*lost"):
        compare(tmp_path, **ALONE | {"agents": [FAULTY], "seeds": 1})
    assert "failed on 1 of 1" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_an_interrupted_comparison_goes_on_to_the_same_end(tmp_path):
    (flag := tmp_path / "flag").touch()
    agents = ["mle", f"{FAULTY}:while_there={flag},how=interrupt"]
    options = ALONE | {"agents": agents, "evaluations": 2}
    with pytest.raises(KeyboardInterrupt, match="repeat the command with --out"):
        compare(tmp_path / "cut", **options)
    assert len(list((tmp_path / "cut").glob("runs/*/*/checkpoint.safetensors"))) == 2
    flag.unlink()
    assert_same_runs(compare(tmp_path / "cut", **options), compare(tmp_path / "whole", **options))


def test_a_folder_takes_more_seeds_and_mends_a_file_but_refuses_other_settings(tmp_path):
    options = ALONE | {"agents": ["mle"]}
    first = compare(tmp_path, **options | {"seeds": 1})
    (tmp_path / first.runs[1]["folder"] / "findings.json").write_text("{")
    assert compare(tmp_path, **options).runs[2] == first.runs[1]
    for change, named in [({"updates": 3}, "budget was 2 updates"), ({"labelled": 3}, "labelled")]:
        with pytest.raises(seqgym.UsageError, match=named):
            compare(tmp_path, **options | change)


def test_someone_elses_folder_is_left_alone(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(seqgym.UsageError, match="not empty"):
        compare(tmp_path, **ALONE)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def lineup(**options):
    return line_up(with_experiment(CompareOptions, options))


def test_a_report_says_if_no_example_is_held_out(finished, tmp_path):
    tiny = compare(tmp_path, **ALONE, agents=["reinforce"], variance=False)
    pages = [(each.folder / "results.md").read_text("utf-8") for each in (tiny, finished)]
    assert ["no score here is held out" in page for page in pages] == [True, False]


def test_the_default_lineup():
    made = lineup()
    assert made.setup.config.env.id == "seqgym/Pronounce-v0"
    assert (made.budget, made.seeds) == (("episodes", 51_200), range(5))
    assert [entry.agent for entry in made.entries] == ["mle", "constant-reward", *["reinforce"] * 4]
    assert made.entries[-1].label == "reinforce:credit=counterfactual"


def test_counterfactual_credit_is_no_default_where_the_reward_is_slow():
    assert "credit=gae" in lineup(**SMALL, metric="ter").entries[-1].label


def test_a_control_that_is_named_is_not_added_and_a_spec_may_give_the_budget():
    made = lineup(**SMALL, agents=["grpo:updates=7", "mle:label_smoothing=0"])
    assert [entry.agent for entry in made.entries] == ["constant-reward", "grpo", "mle"]
    assert (made.yardstick.label, made.budget) == ("mle:label_smoothing=0", ("updates", 7))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": []}, "at least one agent"),
        ({"agents": ["mle", "mle"]}, "named twice"),
        ({"agents": ["crf"]}, "crf"),
        ({"agents": ["reinforce:smples=2"]}, "Did you mean 'samples'"),
        ({"updates": 2, "seconds": 1}, "one budget"),
        ({"updates": 2, "agents": ["mle:updates=3"]}, "one budget"),
        ({"agents": ["mle:max_epochs=3"]}, "one budget"),
        ({"agents": ["mle:evaluations=3"]}, "validated alike"),
        ({"learning_rates": [1e-3], "agents": ["mle:learning_rate=1"]}, "tunes every agent"),
        ({"learning_rates": [0]}, "a list, each a number above 0"),
        ({"learning_rates": []}, "at least one rate"),
        ({"seeds": 0}, "at least 1"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(seqgym.UsageError, match=message):
        compare(tmp_path / "out", **SMALL | options)
    assert not (tmp_path / "out").exists()


def test_an_experiment_file_has_paths_of_its_own_and_yields_to_flags(tmp_path, capsys):
    (tmp_path / "mine.toml").write_text('agent = "mle"\nbatch_size = 5\n')
    (tmp_path / "study.toml").write_text(
        'format = 1\nenv = "Tiny-v0"\nagents = ["mine.toml:clip=2"]\nseeds = 4\nseconds = 99\n'
        'no_controls = true\nout = "here"\njobs = 1\n[warm_start]\nupdates = 2\n'
    )
    main(["compare", str(tmp_path / "study.toml"), "--seeds", "1", "--updates", "2"])
    assert "1 seed, 2 updates for each agent" in capsys.readouterr().out
    config = seqgym.load(next((tmp_path / "here").glob("runs/*/seed-0"))).config
    assert (config["agent"]["batch_size"], config["warm_start"]["updates"]) == (5, 2)


def test_a_value_that_is_the_default_overrules_the_file_too(tmp_path, monkeypatch):
    path = tmp_path / "study.toml"
    path.write_text('device = "cuda:7"\nquiet = true\nno_controls = true\nseed = 3\n')
    study = mock.Mock(**{"return_value.failed": []})
    monkeypatch.setattr(ComparisonStudy, "run", study)
    main(["compare", str(path)])
    main(["compare", str(path), "--device", "auto", "--seed", "0"])
    seqgym.compare(experiment=path, quiet=False, no_controls=False, seed=None)
    asked = [call.args[0] for call in study.call_args_list]
    assert [(each.device, each.quiet, each.no_controls, each.seed) for each in asked] == [
        ("cuda:7", True, True, 3),
        ("auto", True, True, 0),
        ("cuda:7", False, False, 3),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sedes = 2", "study.toml.*Did you mean 'seeds'"),
        ('agents = "mle"', "a list"),
        ("format = 99", "Upgrade"),
        ('format = "1"', "no quotes"),
        ("", "sets nothing"),
        ("seeds =", "not valid"),
        ('experiment = "a"', "another"),
    ],
)
def test_a_bad_experiment_file(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(seqgym.UsageError, match=message):
        seqgym.compare(experiment=tmp_path / "study.toml")


def test_what_the_command_leaves_out_comes_from_the_folder(tmp_path, tune_again):
    data = write_jsonl(tmp_path / "a.jsonl", [(f"a {n}", f"b {n % 3}") for n in range(30)])
    options = SMALL | {"env": None, "data": data, "tokenizer": "word", "seed": 4, "seeds": 1}
    options |= {
        "agents": ["ppo"],
        "no_controls": True,
        "episodes": 99,
        "learning_rates": [0.1, 0.2],
    }
    first = compare(tmp_path / "out", **options)
    tune_again()
    with training_nothing(tmp_path / "out"):
        for command in (options, {"jobs": 1, "device": "cpu"}):
            assert compare(tmp_path / "out", **command).runs == first.runs


@pytest.mark.parametrize(("model", "rate"), [(None, 5e-3), ("transformer", 1e-3)])
def test_a_comparison_keeps_the_keys_that_suit_its_start(tmp_path, model, rate):
    options = {"agents": ["reinforce"], "no_controls": True, "seeds": 1, "model": model}
    first = ComparisonStudy(CompareOptions(**options), None)
    first.record(tmp_path)
    for lineup in (first.lineup, ComparisonStudy(CompareOptions(), tmp_path).lineup):
        (variant,) = lineup.entries[0].variants
        assert variant.config.agent.schedule.learning_rate == rate


def test_a_recipe_that_names_the_general_model_chooses_it_for_all(tmp_path):
    (path := tmp_path / "a.toml").write_text(
        'format = 1\nagent = "ppo"\nmodel.name = "transformer"'
    )
    made = line_up(CompareOptions(agents=["mrt", str(path)]))
    configs = [entry.variants[0].config for entry in made.entries]
    assert [config.architecture.name for config in configs] == ["transformer"] * 4
    assert made.budget == ("episodes", 76_800)


def test_a_users_parts_are_compared_coloured_and_asked_for_again(tmp_path):
    agents = ["reinforce:credit=to-go", {"credit": own_parts.to_go}]
    agents += ["ppo:baseline=tests.own_parts.Critic"]
    options = ALONE | {"agents": agents, "seeds": 1, "model": own_parts.Decoder, "reward": "delta"}
    found = compare(tmp_path, **options)
    assert found.rows[2]["agent"] == "reinforce:credit=tests.own_parts.to_go"
    assert (found.rows[2]["difference"], found.rows[3]["seeds"]) == (0, 1)
    paths = (tmp_path / run["folder"] / "../gradients-0.json" for run in found.runs[1:])
    ours, theirs, learned = (json.loads(path.read_text())["samples"] for path in paths)
    assert ours == theirs != learned
    assert any(credit for sample in theirs for credit in sample["credit"])
    with pytest.raises(seqgym.UsageError, match=r"own_parts\.to_go is not one of seqgym's"):
        compare(tmp_path, model=own_parts.Decoder)


def test_two_functions_of_one_name_do_not_share_their_runs(tmp_path):
    agents = [{"credit": lambda r: r.rewards}, {"credit": lambda r: -r.rewards, "gamma": 1}]
    with pytest.raises(seqgym.UsageError, match="Two different parts"):
        compare(tmp_path, **ALONE, agents=agents)
