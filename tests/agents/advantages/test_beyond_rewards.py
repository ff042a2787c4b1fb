"""What a scheme may ask for besides the rewards, the teacher, and dynamic sampling."""

import re

import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.agents import CreditScheme
from seqgym.agents.advantages.truth import truth_of
from seqgym.decoding.policy import Policy
from seqgym.models.registry import Architecture
from seqgym.runs.other_models import open_model
from tests.games.test_training import agent_on
from tests.support import (
    BRIEF,
    CPU,
    agent_of,
    every_output,
    interrupting,
    log_of,
    policy_for,
    same_weights,
    world_of,
)


class Plain(CreditScheme):
    def forward(self, rollout):
        return rollout.rewards


def scheme_and_rollout(world, policy=None, sources=3):
    agent = agent_of("reinforce:samples=2", world, policy, credit=Plain)
    torch.manual_seed(0)
    return agent.estimator.scheme, agent.sample(world.batch(world.evenly_spaced(sources)), 2)


def test_branches_estimate_the_exact_values_and_count_as_episodes():
    world = world_of("Chain-v0", length=8)
    task, kind = world.mdp.task, Architecture.from_table({"name": "markov"})
    model = kind.make(task.source_tokenizer, task.target_tokenizer)
    policy = Policy(model, task.target_tokenizer, task.max_length)
    scheme, rollout = scheme_and_rollout(world, policy)
    where, before = torch.arange(8).expand(3, 2, 8) < 2, world.played
    values = scheme.branch(rollout, where, 1000)
    assert world.played - before == 12 * 1000
    exact = truth_of(policy, world, rollout, 0).values.float()
    torch.testing.assert_close(values, exact * where, atol=0.02, rtol=0)
    assert not scheme.branch(rollout, where & False, 2).any()
    with pytest.raises(UsageError, match="tensor of booleans"):
        scheme.branch(rollout, where.float(), 1)


def test_the_texts_of_a_game_have_a_line_for_each_turn_and_each_reply():
    agent = agent_on("Guess-v0", "reinforce:samples=2", "lstm:width=4", numbers=99, turns=2)
    rollout = agent.collect(agent.world.batch(agent.pool[:1]))
    texts = agent.estimator.scheme.texts(rollout)
    assert texts["prompts"] == ["guess"] * 2
    assert all(re.fullmatch(r"\d+\n(higher|lower)\n\d+", each) for each in texts["completions"])


@pytest.mark.parametrize("is_batched", [True, False])
def test_texts_are_what_a_batched_reward_gets_whatever_the_reward(is_batched):
    rows = [{"prompt": f"q {n}", "completion": f"a b {n}", "level": n} for n in range(20)]
    calls = []

    def reward(completions, **others):
        calls.append({"completions": completions, **others})
        return [0] * len(completions)

    keywords = {"data": rows, "tokenizer": "word", "source": "prompt", "target": "completion"}
    keywords["max_length"] = 5
    scheme, rollout = scheme_and_rollout(world_of("Text-v1", **keywords, metric=reward))
    if not is_batched:
        scheme, rollout = scheme_and_rollout(world_of("Text-v1", **keywords))
    lists = {name: value for name, value in calls[0].items() if isinstance(value, list)}
    assert scheme.texts(rollout) == lists
    assert [f"q {level}" for level in lists["level"]] == lists["prompts"]


class Drift(CreditScheme):
    """Asks for the warm start only once the policy has left it."""

    def __init__(self, settings, policy, world):
        super().__init__(settings, policy, world)
        self.register_buffer("updates", torch.zeros(()))

    def forward(self, rollout):
        drift = torch.zeros_like(rollout.rewards)
        if self.updates >= 3:
            drift = rollout.log_probs - self.score(rollout, "warm_start").log_probs
        self.log("drift", drift[rollout.mask].abs())
        self.log("reward", 7)
        return rollout.rewards - drift

    def observe(self, rollout):
        self.updates += 1


def test_the_warm_start_stays_what_it_was_and_figures_reach_the_log(tmp_path):
    agent = {"name": BRIEF["agent"], "credit": Drift, "learning_rate": 0.01}
    options = BRIEF | {"agent": agent, "resume": True}
    whole = seqgym.train(**options, out=tmp_path / "whole")
    assert [(line["drift"] > 0.01, line["agent_reward"]) for line in log_of(whole)[1:]] == [
        (False, 7),
        (True, 7),
    ]
    with pytest.raises(KeyboardInterrupt):
        seqgym.train(**options, out=tmp_path / "cut", callbacks=[interrupting("agent", 2)])
    assert same_weights(whole, seqgym.train(**options, out=tmp_path / "cut"))


def test_the_teachers_gradient_is_that_of_the_divergence_at_the_states_visited():
    world = world_of("Tiny-v0")
    teacher, policy = policy_for(world, seed=1), policy_for(world)
    world.open_model = {"mine": teacher.model}.get
    agent = agent_of("reinforce:credit=teacher,teacher=mine,samples=1", world, policy)
    batch, every = world.batch(world.evenly_spaced(1)), every_output(policy)
    ours, theirs = (p.score(batch.sources, every.tokens, every.mask) for p in (policy, teacher))
    chances = ours.log_probs.detach().sum(-1, keepdim=True).exp()
    rollout = world.compute_rewards(batch, every._replace(log_probs=ours.log_probs.detach()))
    advantages = agent.advantages(agent.assign_credit(rollout))
    torch.testing.assert_close(advantages, (theirs.log_probs - ours.log_probs).detach())
    losses = [-advantages * ours.log_probs, ours.padded(ours.divergence_from(theirs))]
    weights = [*policy.model.parameters()]
    found = [
        torch.autograd.grad((chances * each).sum(), weights, retain_graph=True) for each in losses
    ]
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-3)


def test_a_teacher_is_a_run_with_the_same_vocabulary(finished_run, tmp_path):
    agent = {"name": BRIEF["agent"], "credit": "teacher", "teacher": finished_run}
    run = seqgym.train(**BRIEF | {"agent": agent}, out=tmp_path / "run")
    assert log_of(run)[-1]["teacher_kl"] > 0.1
    assert run.config["agent"]["teacher"] == str(finished_run.folder)
    for options, message in [
        ({"agent": agent, "env_options": "length=3,vocabulary=5"}, "another vocabulary"),
        ({"agent": "reinforce:credit=teacher"}, "needs teacher=RUN"),
    ]:
        with pytest.raises(UsageError, match=message):
            seqgym.train(**BRIEF | options, out=tmp_path / "other")
        assert not (tmp_path / "other").exists()


def test_a_pretrained_teacher_scores_as_its_library_does(pretrained):
    name = pretrained("gpt2")
    world = world_of("Tiny-v0", tokenizer=name)
    model, task = open_model(name, world.mdp.task, CPU), world.mdp.task
    world.open_model = {name: model}.get
    scheme, rollout = scheme_and_rollout(world, sources=1)
    prompt, output = task.sources("train")[0].tolist(), rollout.tokens[0, 0][rollout.mask[0, 0]]
    logits = model.network(torch.tensor([prompt + output.tolist()])).logits[0, len(prompt) - 1 : -1]
    wanted = (logits[:, : len(scheme.policy.bans)] + scheme.policy.bans).log_softmax(-1)
    found = scheme.score(rollout, name).log_probs[0, 0, : len(output)]
    torch.testing.assert_close(found, wanted.gather(1, output[:, None])[:, 0], atol=1e-4, rtol=0)
    with pytest.raises(UsageError, match="another vocabulary"):
        open_model(name, world_of("Tiny-v0").mdp.task, CPU)


@pytest.mark.parametrize("name", ["grpo", "mixer"])
def test_dynamic_sampling_fills_the_batch_with_sources_whose_returns_differ(name):
    world = world_of("Tiny-v0", metric="exact")
    batch = world.batch(world.evenly_spaced(4))

    def collected(rounds):
        torch.manual_seed(0)
        agent, before = agent_of(f"{name}:samples=4,dynamic_sampling={rounds}", world), world.played
        rollout = agent.collect(batch)
        torch.testing.assert_close(
            agent.score(rollout).log_probs * rollout.sampled, rollout.log_probs, atol=1e-5, rtol=0
        )
        rows = rollout.batch.indices.repeat(4), rollout.tokens.flatten(0, 1).numpy()
        again = world.host_rewards(*rows, rollout.mask.sum(-1).flatten().numpy())
        assert again.sum(axis=1).tolist() == rollout.rewards.sum(-1).flatten().tolist()
        return (rollout.rewards.sum(-1).std(dim=1) > 0).tolist(), (world.played - before) // 16

    assert sum(collected("false")[0]) < 4
    differ, batches = collected(200)
    assert differ == [True] * 4
    assert 1 < batches < 200
    assert collected(1)[1] == 2
    assert 0 < world.take_figures()["tied"].value < 1
    with pytest.raises(UsageError, match="samples=2 or more"):
        agent_of("reinforce:samples=1,baseline=none,dynamic_sampling=true", world)
