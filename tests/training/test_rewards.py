"""Whole runs on batched rewards, on prompts alone, and with a second metric to judge by."""

import statistics

import pytest

import seqgym
from seqgym import UsageError
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from tests import own_parts
from tests.every_agent import SPECS, learn
from tests.studies.comparing import SMALL, compare
from tests.support import BRIEF, QUICK, SMALL_SPEC, agent_of, log_of, mdp_of, same_weights, world_of

PROMPTS = [f"{x} {y}" for x in "abcdef" for y in "abcde"]
ALONE = {"data": PROMPTS, "metric": own_parts.lengths, "tokenizer": "word", "max_length": 4}
ALONE |= {"model": SMALL_SPEC, "updates": 2, "device": "cpu", "quiet": True}
READERS = [
    s for s in SPECS if s.startswith(("reinforce", "mixer", "a2c", "actor", "ppo", "grpo", "mrt"))
]


@pytest.mark.parametrize(
    "spec", [*READERS, "cost-hinge:cost=metric", "raml:samples=2,reweight=true"]
)
def test_every_agent_learns_from_a_batched_function_as_from_the_same_plain_one(spec):
    def gradients(metric):
        world = world_of("Copy-v0", length=3, max_length=4, reward="delta", metric=metric)
        return [g for step in learn(agent_of(spec, world), [3])[1] for g in step if g is not None]

    pairs = list(zip(gradients(own_parts.lengths), gradients(own_parts.length), strict=True))
    assert all(batched.equal(plain) for batched, plain in pairs)
    assert any(batched.any() for batched, _ in pairs)


def test_prompts_alone_are_learnt_from_with_no_warm_start(tmp_path, capsys):
    def count_c(completions, **_):
        return [text.count("c") / 4 for text in completions]

    options = {
        "metric": count_c,
        "updates": 25,
        "agent": "reinforce:learning_rate=0.02,evaluations=1",
    }
    run = seqgym.train(**ALONE | options | {"quiet": False}, out=tmp_path)
    assert run.decode(["a b"]) == ["c c c c"]
    assert (run.config["warm_start"], run.config["agent"]["mle_weight"]) == ({"updates": 0}, 0)
    assert run.evaluate(metric=count_c, data=PROMPTS) == run.result["final"]["test"]
    assert "bleu" not in capsys.readouterr().out + str(run.result)


@pytest.mark.parametrize(
    ("options", "who"),
    [
        ({"metric": None}, "metric bleu"),
        ({"metric": [own_parts.lengths, "chrf"]}, "metric chrf"),
        ({"eval_metric": "rouge"}, "metric rouge"),
        ({"warm_start_updates": 3}, "The warm start"),
        ({"agent": "ppo:mle_weight=0.5"}, "mle_weight=0.5"),
        ({"agent": "mrt:add_reference=true"}, "add_reference=true"),
        *(
            ({"agent": n}, n)
            for n in ("mle", "mixer", "actor-critic", "co-training", "hinge", "dagger")
        ),
    ],
)
def test_what_needs_references_says_so_before_a_folder_is_made(tmp_path, options, who):
    with pytest.raises(UsageError, match=f"{who} needs references, and the data has none"):
        seqgym.train(**ALONE | options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_sb3_trains_on_prompts_alone(tmp_path):
    run = seqgym.train(**ALONE, agent="sb3-a2c:n_envs=2,n_steps=8,evaluations=1", out=tmp_path)
    assert log_of(run)[-1]["reward"] > 0


def test_a_causal_model_continues_a_prompt_as_it_is_and_may_then_learn_pairs(pretrained, tmp_path):
    options = {
        "model": pretrained("gpt2"),
        "tokenizer": None,
        "agent": "grpo:evaluations=1",
        "updates": 1,
    }
    prompts = [f" {text}:\n  " for text in PROMPTS[:5]]
    run = seqgym.train(**ALONE | options | {"data": prompts}, out=tmp_path / "first")
    source = seqgym.load(run).tokenizers[0]
    assert source.inner.decode(source.encode(prompts[0])) == prompts[0]
    assert {
        e.source
        for e in mdp_of("Text-v0", data=prompts, metric=own_parts.lengths, split="all").examples
    } == {*prompts}
    pairs = [{"prompt": text, "answer": "a"} for text in PROMPTS[:5]]
    options |= {"data": pairs, "init": run, "model": None, "max_length": None}
    assert seqgym.train(**ALONE | options, out=tmp_path / "second").tokenizers == run.tokenizers
    plan = resolve(TrainOptions(data=pairs, model=pretrained("gpt2"), metric=own_parts.lengths))
    assert plan.mdp.task.max_length == 64


@pytest.mark.filterwarnings("error")
def test_immediate_credit_does_not_warn_of_a_reward_for_each_token(tmp_path):
    def each(completion_ids, **_):
        return [[1] * len(ids) for ids in completion_ids]

    options = {"metric": each, "agent": "reinforce:credit=immediate,evaluations=1"}
    line = log_of(seqgym.train(**ALONE | options, out=tmp_path))[-1]
    assert line["reward"] == pytest.approx(line["length"])


def test_a_trained_model_goes_on_from_prompts_alone_in_its_own_tokens(finished_run, tmp_path):
    options = {"data": PROMPTS, "metric": own_parts.lengths, "agent": "grpo:evaluations=1"}
    run = seqgym.train(init=finished_run, **options, updates=1, quiet=True, out=tmp_path)
    assert (run.tokenizers, run.max_length) == (finished_run.tokenizers, finished_run.max_length)
    assert same_weights(seqgym.train(**options, quiet=True, out=tmp_path, resume=True), run)


@pytest.mark.parametrize(
    "agent", ["reinforce:batch_size=4,samples=2", "sb3-ppo:n_envs=4,n_steps=8"]
)
def test_the_log_has_each_term_and_what_a_function_logs(tmp_path, agent):
    steps = []

    def short(completions, trainer_state, log_metric, log_extra, **_):
        steps.append((trainer_state.global_step, trainer_state.max_steps))
        log_metric("seven", 7), log_metric("loss", -7), log_extra("text", completions)
        return [-len(text) for text in completions]

    options = {"metric": [(0.1, short), "2*chrf"], "agent": f"{agent},evaluations=1", "updates": 2}
    line = log_of(seqgym.train(**BRIEF | options, out=tmp_path))[-1]
    for prefix in ("reward", "valid_reward"):
        assert line[prefix] == pytest.approx(
            0.1 * line[f"{prefix}_short"] + 2 * line[f"{prefix}_chrf"], abs=1e-5
        )
    assert (line["seven"], line["agent_loss"]) == (7, -7)
    assert {(0, 2), (1, 2)} <= set(steps)


@pytest.mark.parametrize("reward", ["terminal", "delta"])
def test_a_sum_of_built_in_metrics_has_its_terms_logged_too(reward):
    world = world_of(
        "Copy-v0", length=3, max_length=4, reward=reward, metric="edit+2*edit:unit=char"
    )
    line = learn(agent_of("reinforce", world), [1])[0][0][0]
    assert 0 < line["reward"] == pytest.approx(line["reward_edit"] + 2 * line["reward_edit_2"])


@pytest.mark.parametrize("reward", ["terminal", "delta"])
def test_a_run_counts_the_outputs_that_its_updates_had_scored(tmp_path, monkeypatch, reward):
    monkeypatch.setattr("seqgym.training.callbacks.probe.ProbeCallback.measure", lambda _: {})
    sizes = []

    def counting(completions, trainer_state, **_):
        sizes.extend([len(completions)] * (trainer_state.max_steps == 4))
        return own_parts.lengths(completions)

    run, plain = (
        seqgym.train(**BRIEF, metric=metric, reward=reward, out=tmp_path / name)
        for name, metric in [("run", counting), ("plain", "bleu")]
    )
    assert (len(sizes), run.result["scored"], run.result["episodes"]) == (4, sum(sizes), 64)
    length = statistics.fmean(line["length"] for line in log_of(plain)[1:])
    assert plain.result["scored"] == pytest.approx(64 * (length if reward == "delta" else 1))


@pytest.mark.parametrize(
    "eval_metric", ["edit", lambda completions, **_: [-len(c) for c in completions]]
)
def test_eval_metric_selects_while_the_reward_is_gamed(finished_run, tmp_path, capsys, eval_metric):
    options = {
        "init": finished_run,
        "warm_start_updates": None,
        "model": None,
        "updates": 9,
        "quiet": False,
        "eval_metric": eval_metric,
    }
    options["agent"] = "reinforce:batch_size=4,temperature=2,learning_rate=3e-3,evaluations=3"
    run = seqgym.train(**QUICK | options, metric=own_parts.lengths, out=tmp_path)
    name, final, last = run.result["selected_by"], run.result["final"], run.result["last"]
    assert final["valid"][name] == max(line[f"valid_{name}"] for line in log_of(run)[1:])
    assert final["valid"][name] > last["valid"][name]
    assert final["valid"]["reward"] < last["valid"]["reward"]
    row = next(r for r in capsys.readouterr().out.splitlines() if r.startswith("  last "))
    shown = [last[split][key] for key in (name, "reward") for split in ("valid", "test")]
    assert [*map(float, row.split()[-4:])] == pytest.approx(shown, abs=0.006)
    assert run.evaluate(metric=own_parts.lengths, eval_metric=eval_metric) == final["test"]


def test_a_failed_reward_leaves_a_checkpoint_from_which_the_run_ends_as_if_unbroken(tmp_path):
    rows, broken = [{"prompt": text, "n": len(text)} for text in PROMPTS], [True]

    def reward(completions, trainer_state, **_):
        fails = broken and trainer_state.global_step == 3
        return [None if fails else len(text) for text in completions]

    options = ALONE | {
        "data": rows,
        "target": "none",
        "metric": reward,
        "eval_metric": own_parts.length,
    }
    options |= {"agent": "ppo:batch_size=4,evaluations=2", "updates": 4, "resume": True}
    with pytest.raises(UsageError, match=r"example \d+ of the train split \('. .'\).*--resume"):
        seqgym.train(**options, out=tmp_path / "run")
    assert seqgym.load(tmp_path / "run", weights="last").update == 2
    broken.clear()
    for changed, message in [
        ({"eval_metric": None}, "eval_metric of .* Python function"),
        ({"data": [row | {"n": 0} for row in rows]}, "other columns has changed"),
    ]:
        with pytest.raises(UsageError, match=message):
            seqgym.train(**options | changed, out=tmp_path / "run")
    resumed, whole = (seqgym.train(**options, out=tmp_path / name) for name in ("run", "whole"))
    assert same_weights(resumed, whole)
    assert resumed.result["scored"] == whole.result["scored"]


def test_a_comparison_on_prompts_shows_the_judges_score_and_the_reward(tmp_path):
    options = SMALL | ALONE | {"env": None, "warm_start_updates": None, "seeds": 1}
    options |= {"agents": ["grpo:batch_size=3"], "eval_metric": lambda text, _: -len(text)}
    found = compare(tmp_path, plots=True, **options)
    assert [(row["agent"], row["verdict"]) for row in found.rows[:2]] == [
        ("warm start", None),
        ("constant-reward", "control"),
    ]
    row, run = found.rows[-1], found.runs[-1]
    assert row["reward"] == run["reward"] == -row["test"] != 0
    assert row["scored"] == row["episodes"] == 24
    for text in (str(found), (tmp_path / "report.html").read_text("utf-8")):
        assert f"{row['reward']:.4f}" in text.replace(f"{row['test']:.4f}", "")
        assert "scored" in text
