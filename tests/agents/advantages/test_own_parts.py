"""A user's credit schemes and baselines, and subclasses that change the advantages."""

import itertools
import math
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch

import seqgym
from seqgym import UsageError, agents
from seqgym.agents import Baseline, CreditScheme, episode_mean
from seqgym.agents.advantages.builtin_baselines import BASELINES
from seqgym.agents.registry import AGENTS
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.core.parts import build_with_parts
from seqgym.runs.tensors import read_tensors
from tests import own_parts
from tests.every_agent import learn
from tests.own_parts import Critic, Redistributed, median, to_go
from tests.runs.folders import assert_same_run, assert_same_weights, records
from tests.support import (
    BRIEF,
    agent_of,
    gradients,
    policy_for,
    train_until_interrupted,
    world_of,
)

KEYS = {"batch_size": 4, "samples": 4, "evaluations": 2, "reward": "delta"}
HERE = {"device": "cpu", "quiet": True}


def options(name="reinforce", **keys):
    return BRIEF | {"agent": {"name": name, **KEYS, **keys}}


@pytest.mark.parametrize("name", ["reinforce", "ppo"])
def test_a_function_gives_the_weights_of_the_built_in_scheme(tmp_path, name):
    credits = ["to-go", to_go, "tests.own_parts.to_go", "sequence"]
    runs = [
        seqgym.train(**options(name, credit=credit), out=tmp_path / str(number))
        for number, credit in enumerate(credits)
    ]
    assert_same_run(runs[0].folder, runs[1].folder)
    assert [run.weights_hash == runs[0].weights_hash for run in runs] == [True, True, True, False]
    assert runs[1].config == runs[2].config


@pytest.mark.parametrize(
    ("name", "baseline"),
    [
        *(("reinforce", baseline) for baseline in BASELINES),
        *zip(itertools.cycle(["a2c", "ppo", "mixer"]), BASELINES),
    ],
)
def test_it_gets_each_baseline_as_the_built_in_scheme_does(name, baseline):
    def steps(credit):
        world = world_of("Tiny-v0", reward="delta")
        return learn(agent_of(f"{name}:baseline={baseline}", world, credit=credit))[1]

    torch.testing.assert_close(steps(to_go), steps("to-go"))


@pytest.mark.parametrize("name", ["reinforce", "a2c", "ppo"])
def test_a_baseline_is_subtracted_and_under_gae_gives_the_values(name):
    world = world_of("Tiny-v0", reward="delta", metric=own_parts.length)
    agent = agent_of(f"{name}:credit=to-go", world, baseline=median)
    rollout = agent.collect(world.batch(np.arange(5)))
    returns = to_go(rollout)
    torch.testing.assert_close(agent.advantages(rollout), returns - median(returns, rollout))
    agent = agent_of(f"{name}:credit=gae,gae_lambda=0", world, baseline=lambda *_: 2)
    rollout = agent.collect(world.batch(np.arange(5)))
    is_last = rollout.mask.cumsum(-1) == rollout.mask.sum(-1, keepdim=True)
    expected = rollout.rewards - 2 * is_last
    torch.testing.assert_close(agent.advantages(rollout)[rollout.mask], expected[rollout.mask])


def test_a_function_may_change_its_arguments_and_give_anything_after_the_end():
    def careless(rollout):
        credit = rollout.rewards.mul_(2) / rollout.mask
        rollout.mask.fill_(True), rollout.log_probs.neg_()
        return credit

    world = world_of("Tiny-v0", metric=lambda *_: 1)
    agent = agent_of("reinforce:baseline=none", world, credit=careless)
    rollout = agent.collect(world.batch(np.arange(5)))
    assert not rollout.mask.all()
    assert rollout.log_probs.max() <= 0
    assert (rollout.rewards.sum(-1) == 1).all()
    assert torch.equal(rollout.advantages, 2 * rollout.rewards)


class ReadsLogits(Critic):
    def forward(self, credit, rollout):
        scored = self.score(rollout)
        return super().forward(credit, rollout) + scored.padded(scored.entropy()) + scored.log_probs


def test_a_learned_baseline_shares_the_agents_pass_and_sends_it_no_gradient(monkeypatch):
    world, passes = world_of("Tiny-v0"), []
    agent = agent_of("reinforce", world, baseline=ReadsLogits)
    model, rollout = agent.policy.model, agent.collect(world.batch(np.arange(5)))
    monkeypatch.setattr(model, "encode", lambda *a, f=model.encode: passes.append(1) or f(*a))
    agent.loss(rollout).logs["critic_loss"].backward()
    assert len(passes) == 1
    assert all(weight.grad is None for weight in model.parameters())
    assert all(weight.grad.any() for weight in agent.parameters())


@pytest.mark.parametrize("name", ["reinforce", "a2c", "ppo"])
def test_parts_that_learn_are_trained_saved_and_given_again(tmp_path, monkeypatch, name):
    given = options(name, credit=Redistributed, baseline=Critic, width=3)
    seqgym.train(**given, out=tmp_path / "whole")
    saved = read_tensors(tmp_path / "whole" / "checkpoint.safetensors")[0]
    assert saved["agent.estimator.scheme.seen"] == 4
    assert saved["agent.estimator.scheme.worth"].any()
    assert len(saved["agent.estimator.baseline.head.0.bias"]) == 3
    assert {"credit_loss", "critic_loss"} <= records(tmp_path / "whole")[-1].keys()

    train_until_interrupted(4, **given, out=(cut := tmp_path / "cut"))
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tests.own_parts", None)
        with pytest.raises(
            UsageError, match=rf"--agent {name}:credit=\S*Redistributed,baseline=\S*Critic"
        ):
            seqgym.train(out=cut, resume=True)
        assert len(seqgym.load(tmp_path / "whole").decode(["a"])) == 1
    with pytest.raises(UsageError, match=r"agent\.credit was .*Redistributed and is now .*to_go"):
        seqgym.train(out=cut, resume=True, agent={"credit": to_go})
    again = {"credit": Redistributed, "baseline": "tests.own_parts.Critic"}
    seqgym.train(out=cut, resume=True, agent=again, **HERE)
    assert_same_run(tmp_path / "whole", cut)


def test_a_learned_baseline_comes_to_predict_the_credit(tmp_path):
    given = options(baseline=Critic, critic_learning_rate=0.05, learning_rate=0, evaluations=4)
    seqgym.train(**given | {"updates": 40}, metric=lambda *_: 5, out=tmp_path)
    errors = [line["critic_loss"] for line in records(tmp_path, "agent")[1:]]
    assert errors[-1] < errors[0] / 20


class Clashing(CreditScheme):
    @dataclass(frozen=True)
    class Settings:
        temperature: float = 1.0


class Diverging(Critic):
    def loss(self, values, rollout):
        return values.sum() / 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"credit": lambda r: 1 / 0}, r"scheme .*lambda> failed at line \d+ of test_own.*ZeroDiv"),
        ({"credit": lambda r: r.rewards.sum(-1)}, r"scheme .* shape \[6, 4\], and must have"),
        ({"credit": lambda r: r.rewards[:, :1]}, "must have the shape"),
        ({"credit": lambda r: None}, "returned None, and must return a tensor"),
        ({"credit": lambda r: r.rewards / 0}, "scheme .* not finite, for token 0"),
        ({"credit": median}, r"median must be a function of \(rollout\)"),
        ({"credit": Critic}, "subclass of seqgym.agents.CreditScheme"),
        ({"credit": "tests.own_parts.togo"}, "Did you mean 'to_go'"),
        ({"credit": 3}, "Unknown credit 3"),
        ({"credit": CreditScheme}, "must define forward"),
        ({"credit": Clashing}, "Rename temperature"),
        (
            {"credit": to_go, "gamma": 0.5},
            "no effect: it needs credit=to-go, gae, monte-carlo, tree, turn, turn-gae or pooled",
        ),
        ({"baseline": lambda c, r: c.mean(1)}, "baseline .* must broadcast.*keepdim"),
        ({"baseline": lambda c, r: math.inf}, "baseline .* returned inf"),
        ({"baseline": lambda c, r: c.absent}, "baseline .*AttributeError"),
        ({"baseline": Critic, "width": "wide"}, "width must be a whole number"),
        ({"baseline": Critic, "width": -1}, "baseline .*Critic failed"),
        ({"baseline": Critic, "widht": 2}, "Did you mean 'width'"),
        ({"baseline": Baseline}, "must define forward"),
    ],
)
def test_a_faulty_part_is_named_before_anything_is_written(tmp_path, keys, message):
    with pytest.raises(UsageError, match=message):
        seqgym.train(**options(**keys), out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_part_that_fails_later_harms_no_weight(tmp_path):
    def flaky(calls, rollout):
        calls.append(1)
        return to_go(rollout) * (math.nan if len(calls) == 4 else 1)

    seqgym.train(**options(credit=to_go), out=tmp_path / "whole")
    with pytest.raises(UsageError, match=r"scheme .*flaky.* returned nan"):
        seqgym.train(**options(credit=partial(flaky, [])), out=tmp_path / "cut")
    seqgym.train(**options(credit=partial(flaky, [0] * 9)), out=tmp_path / "cut", resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "cut")
    with pytest.raises(UsageError, match=r"loss of the baseline .*Diverging is .*not finite"):
        seqgym.train(**options(baseline=Diverging), out=tmp_path / "loss")


@pytest.mark.parametrize(
    "name", ["reinforce", "a2c", "mixer", "ppo", "grpo", "constant-reward", "mrt", "actor-critic"]
)
def test_the_loss_uses_a_subclasss_advantages(name):
    class Own(AGENTS[name]):
        def advantages(self, rollout):
            return (rollout.tokens - 3.5) * (rollout.unique[..., None] if name == "mrt" else 1)

    world = world_of("Tiny-v0", reward="delta")
    agent = Own(build_with_parts(Own.Settings, {}, name), policy_for(world), world)
    torch.manual_seed(1)
    found = gradients(agent, world.batch(np.arange(6)))
    torch.manual_seed(1)
    with torch.no_grad():
        rollout = agent.collect(world.batch(np.arange(6)))
    loss = -episode_mean(agent.advantages(rollout) * agent.score(rollout).log_probs, rollout.mask)
    expected = torch.autograd.grad(loss, agent.policy.model.parameters())
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", AGENTS)
def test_a_subclass_has_its_parents_recipe(name):
    own = type("Own", (getattr(agents, AGENTS[name].__name__),), {})
    ours, theirs = (resolve(TrainOptions(env="Tiny-v0", agent=each)) for each in (name, own))
    assert theirs.agent.to_table() | {"name": name} == ours.agent.to_table()
    assert theirs.mdp.reward == ours.mdp.reward


def test_a_default_that_it_declares_again_overrules_the_recipe():
    class Own(agents.Ppo):
        @dataclass(frozen=True)
        class Settings(agents.Ppo.Settings):
            samples: int = 3
            credit: object = to_go
            strength: float = 2.0

    table = resolve(TrainOptions(env="Tiny-v0", agent=Own)).agent.to_table()
    assert (table["samples"], table["credit"]) == (3, "tests.own_parts.to_go")
    assert (table["strength"], table["learning_rate"]) == (2, 1e-3)
