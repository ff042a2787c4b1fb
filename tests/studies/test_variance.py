import json
import random
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch

import seqgym
from seqgym.cli.main import main
from seqgym.config.schedule import Schedule
from seqgym.envs.wrapped import WrappedEnv
from seqgym.runs.tensors import snapshot
from seqgym.studies.variance import enumeration, gradients
from seqgym.studies.variance.enumeration import Enumeration, is_enumerable
from seqgym.studies.variance.study import _expectation
from tests import own_parts
from tests.agents.tiny import INDEX, Tiny, distance
from tests.support import QUICK, SMALL_SPEC, agent_of, world_of, write_jsonl

SHORT = {"estimates": 20, "episodes": 16, "critic_updates": 5, "quiet": True}
FEW = SHORT | {"estimates": 3, "critic_updates": 2}


def one_example(tiny):
    """The same task, with a training split that is only the brute force's one source."""
    mdp = tiny.world.mdp
    corpus = replace(mdp.task.corpus, splits={"train": (mdp.examples[INDEX],)})
    mdp = replace(mdp, task=replace(mdp.task, corpus=corpus, _ids={}))
    return type(tiny.world)(mdp, np.arange(1), tiny.world.device)


@pytest.mark.parametrize(
    "spec",
    [
        "reinforce:samples=2,credit=immediate,entropy=0.3",
        "reinforce:samples=2,baseline=batch-mean,credit=to-go,gamma=0.5,length_norm=true",
        "reinforce:samples=1,baseline=greedy,credit=immediate",
        "mixer:samples=1",
        "a2c:samples=1,gae_lambda=0.3",
        "ppo:samples=1,gae_lambda=0.3",
        "grpo:samples=3",
        "actor-critic:samples=1",
    ],
)
@pytest.mark.slow
def test_the_exact_gradients_are_those_of_brute_force(spec):
    tiny = Tiny("delta", cap=2)
    agent = tiny.agent(spec)
    twin = agent_of(spec, one_example(tiny), tiny.policy)
    twin.load_state_dict(agent.state_dict())
    exact = Enumeration(twin)
    assert distance(exact.true_gradient, tiny.true_gradient()) < 1e-4
    assert distance(exact.expected_gradient(1), tiny.expected_estimate(agent)) < 1e-3


@pytest.mark.parametrize(
    ("spec", "sources", "count"),
    [
        ("reinforce:baseline=batch-mean,samples=1", 2, 400),
        ("reinforce:baseline=none,credit=monte-carlo,gamma=0.3,branches=1,samples=2", 64, 60),
    ],
)
@pytest.mark.slow
def test_sampled_estimates_average_to_the_exact_expectation(spec, sources, count):
    """The mean's squared error is the variance over the count, on average: allow 4 times that."""
    agent = agent_of(spec, world_of("Tiny-v0", reward="delta"))
    exact, moments = (
        Enumeration(agent),
        gradients.measure(agent, sources, count, 0, 1, lambda: None),
    )
    allowed = 4 * moments.variance / moments.count
    assert (moments.mean - exact.expected_gradient(sources)).square().sum() < allowed
    assert (moments.mean - exact.true_gradient).square().sum() > allowed


@pytest.mark.filterwarnings("ignore:.*max_length")
def test_the_variance_is_within_four_standard_errors_of_the_enumerated_one():
    tiny, spec = Tiny(cap=2), "reinforce:baseline=none,samples=1"
    agent, truth, squares = tiny.agent(spec), tiny.true_gradient(), []
    for number in range(len(tiny.episodes)):
        agent.sample = lambda *_, number=number: tiny.rollout([number])
        squares.append((tiny.estimate(agent) - truth).square().sum())
    expected = (torch.stack(squares) @ tiny.probabilities()).item() / 32
    twin = agent_of(spec, one_example(tiny), tiny.policy)
    moments = gradients.measure(twin, 32, 160, 0, 1, lambda: None)
    assert abs(moments.variance - expected) < 4 * moments.variance_error < expected / 3


class Jittery(gym.RewardWrapper):
    def reward(self, reward):
        return reward + self.np_random.normal()


def rarely_noisy(output, references):
    return len(output) + (random.random() < 0.02)


def by_rank(completions, **_):
    return np.argsort(np.argsort(completions)).tolist()


@pytest.mark.filterwarnings("ignore:.*max_length")
@pytest.mark.parametrize("metric", [rarely_noisy, by_rank, None])
def test_rewards_that_vary_have_no_exact_gradient(metric, monkeypatch):
    monkeypatch.setattr(enumeration, "_GROUPS", 2)
    monkeypatch.setattr(enumeration, "_IN_GROUP", 1)
    random.seed(0)
    world = world_of("Tiny-v0", metric=metric, max_length=2)
    if not metric:  # Its noise is seeded, by the update and the outputs.
        world.wrapped = WrappedEnv(Jittery(gym.make("seqgym/Tiny-v0", max_length=2)), world.mdp)
    assert Enumeration(agent_of("reinforce", world)).expected_gradient(1) is None


@pytest.mark.filterwarnings("ignore:.*max_length")
def test_noise_of_mean_zero_is_no_bias():
    draws = random.Random(0)
    clean, noisy = (
        agent_of("reinforce", world_of("Tiny-v0", metric=metric, max_length=2))
        for metric in (lambda text, _: len(text), lambda text, _: len(text) + draws.gauss(0, 4))
    )
    exact, estimated = Enumeration(clean), Enumeration(noisy)
    miss = (estimated.true_gradient - exact.true_gradient).square().sum().item()
    assert exact.squared_error == 0 < miss / 4 < estimated.squared_error < 4 * miss
    perfect = gradients.Moments(100, exact.expected_gradient(1), 0, 0, 0, None)
    row = _expectation(noisy, 1, perfect)
    assert not row["is_exact"]
    assert row["bias"] < 2 * miss**0.5 / exact.true_gradient.norm() < 0.5


def test_fitting_changes_the_critic_and_not_the_model():
    agent = agent_of("a2c", world_of("Tiny-v0"))
    before = snapshot(agent.policy.model)
    gradients.fit(agent, Schedule(learning_rate=1, weight_decay=1), 3, 0, lambda: None)
    torch.testing.assert_close(snapshot(agent.policy.model), before, atol=0, rtol=0)
    assert agent.estimator.baseline.critic[-1].weight.abs().max() > 0
    assert all(parameter.requires_grad for parameter in agent.policy.model.parameters())


def test_only_small_spaces_are_enumerated():
    assert is_enumerable(agent_of("reinforce", world_of("Tiny-v0")))
    assert not is_enumerable(agent_of("reinforce", world_of("Tiny-v0", max_length=40)))


@pytest.mark.slow
def test_the_report_on_tiny(tmp_path, monkeypatch, no_shortcuts):
    agents = [
        "reinforce:baseline=none",
        "reinforce:baseline=batch-mean",
        "reinforce:baseline=greedy,samples=2",
        "reinforce:baseline=running-mean,credit=immediate,reward=delta",
        "constant-reward",
        "reinforce:mle_weight=1",
    ]
    report = seqgym.variance("Tiny-v0", agents=agents, **SHORT, out=tmp_path)
    none, mean, greedy, immediate, constant, mixed = report.rows
    assert [row["agent"] for row in report.rows] == agents
    assert {row["sources"] * row["samples"] for row in report.rows} == {16}
    assert [none["bias"], mean["bias"], constant["bias"]] == pytest.approx([0, 1 / 16, 1], abs=1e-4)
    assert [mean["scale"], mean["cosine"]] == pytest.approx([15 / 16, 1], abs=1e-4)
    assert immediate["bias"] > 0.1
    assert [row["is_exact"] for row in report.rows] == [True] * 5 + [False]
    assert mean["relative"] == mean["variance"] / none["variance"] < 1
    assert (none["extra_episodes"], greedy["extra_episodes"]) == (0, 8)
    assert greedy["variance_at_equal_cost"] == pytest.approx(1.5 * greedy["variance"])
    assert constant["noise_to_signal"] is None
    assert f"~{mixed['bias']:.2f}" in str(report)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "80")
    lines = str(report).splitlines()[:-1]
    assert set(agents) <= set(lines)
    assert max(map(len, lines)) <= 80
    assert json.loads((tmp_path / "variance.json").read_text())["rows"] == report.rows
    assert (tmp_path / "variance.png").read_bytes().startswith(b"\x89PNG")


def test_a_row_depends_on_the_model_and_not_on_the_other_rows(finished_run, tmp_path):
    def variances(name, agents, **options):
        options |= FEW | {"init": finished_run.folder, "out": tmp_path / name}
        return [row["variance"] for row in seqgym.variance(agents=agents, **options).rows]

    assert variances("a", ["actor-critic", "a2c"])[1:] == variances("b", ["a2c"])
    assert variances("c", ["a2c"]) != variances("d", ["a2c"], weights="warm_start")


def test_without_init_the_model_is_the_warm_start_of_train(tmp_path, fresh_cache):
    start = {k: v for k, v in QUICK.items() if k not in ("agent", "updates")} | FEW
    own = seqgym.variance(**start, agents=["grpo"], out=tmp_path / "own")
    assert len(list(fresh_cache.glob("warm-starts/*"))) == 1
    run = seqgym.train(**QUICK, out=tmp_path / "run")
    options = FEW | {"init": run.folder, "weights": "warm_start", "out": tmp_path / "init"}
    assert (
        seqgym.variance(agents=["grpo"], **options).rows[0]["variance"] == own.rows[0]["variance"]
    )
    assert own.rows[0]["bias"] is None


def test_rewards_that_are_all_zero_give_a_report(tmp_path, no_shortcuts):
    report = seqgym.variance("Tiny-v0", agents=["grpo"], metric=lambda *_: 0, **FEW, out=tmp_path)
    assert [report.rows[0][key] for key in ("variance", "relative", "bias")] == [0, None, None]


def test_the_command_keeps_a_users_text_as_text(tmp_path, monkeypatch, capsys, no_shortcuts):
    monkeypatch.chdir(tmp_path)
    recipe = "[red]$\\x$\x1b.toml"
    (tmp_path / recipe).write_text('agent = "reinforce"')
    write_jsonl(tmp_path / "a.jsonl", zip("abcd", "wxyz", strict=True))
    flags = f"--data a.jsonl --model {QUICK['model']} --warm-start-updates 2 --estimates 3"
    main(["variance", *flags.split(), "--agents", "grpo", recipe])
    shown = capsys.readouterr().out
    assert "[red]$\\x$\\x1b.toml" in shown
    assert "\x1b" not in shown
    assert len(list(tmp_path.glob("runs/text-variance-*/variance.png"))) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agents": []}, "at least one agent"),
        ({"agents": "grpo"}, "a list"),
        ({"agents": ["reinforce", "gpro"]}, "Did you mean 'grpo'"),
        ({"agents": ["reinforce:samples=5"]}, "multiple of 5"),
        ({"agents": ["reinforce", "wide.toml"]}, "on one model"),
        ({"estimates": 1}, "at least 3"),
        ({"weights": "last"}, "needs --init"),
        ({"out": "."}, "already exists"),
    ],
)
def test_mistakes_are_caught_before_anything_is_written(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wide.toml").write_text('agent = "reinforce"\nmodel = { width = 8 }')
    with pytest.raises(seqgym.UsageError, match=message):
        seqgym.variance("Tiny-v0", **SHORT | options)
    assert [path.name for path in tmp_path.iterdir()] == ["wide.toml"]


def test_a_users_parts_are_measured_against_the_true_gradient_and_marked(tmp_path):
    agents = ["reinforce:credit=to-go", {"credit": own_parts.to_go}]
    agents += [
        {"credit": lambda rollout: rollout.rewards / 2},
        {"name": "ppo", "baseline": own_parts.Critic},
    ]
    options = SHORT | {"episodes": 128, "reward": "delta", "model": SMALL_SPEC, "out": tmp_path}
    options |= {"estimates": 24, "critic_updates": 2, "rollouts": 2}
    report = seqgym.variance("Tiny-v0", agents=agents, **options)
    ours, theirs, biased, learned = report.rows
    assert [row["is_exact"] for row in report.rows] == [True, False, False, False]
    assert theirs["variance"] == ours["variance"]
    assert theirs["bias"] < 0.15 < 0.3 < biased["bias"]
    assert f"~{biased['bias']:.2f}" in str(report)
    assert learned["explained_variance"] is not None
