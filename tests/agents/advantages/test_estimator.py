"""The keys `credit` and `baseline`, and the regularizers, as an agent applies them."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, kl_divergence

from seqgym import UsageError
from seqgym.agents.advantages.builtin_baselines import BASELINES
from seqgym.agents.advantages.builtin_schemes import SCHEMES
from seqgym.agents.world import World
from seqgym.decoding.policy import Outputs
from tests.support import CPU, agent_of, gradients, mdp_of, policy_for, world_of

PAD, EOS, A, B = 0, 2, 4, 5


def by_words(text, _):
    """Under `delta` every word is paid 1."""
    return len(text.split())


def written(world, *episodes):
    tokens = torch.tensor([[[*e, *[PAD] * (max(map(len, episodes)) - len(e))] for e in episodes]])
    lengths = torch.tensor([[len(episode) for episode in episodes]])
    return world.compute_rewards(world.batch(np.array([0])), Outputs(tokens, lengths, tokens * 0.0))


OTHERS = ["mixer", "a2c", "ppo"]


@pytest.mark.parametrize("name", ["reinforce", *OTHERS])
@pytest.mark.parametrize("credit", [name for name in SCHEMES if name not in ("oracle", "teacher")])
def test_every_pair_runs_or_is_refused_with_its_reason(name, credit):
    world = world_of("Tiny-v0", reward="delta")
    needed = dict.fromkeys(["monte-carlo", "tree", "counterfactual", "pooled"], "none")
    needed = "state" if credit.endswith("gae") else needed.get(credit)
    # The agents share the estimator: `reinforce` runs every pair, and the others a third each.
    turn = OTHERS.index(name) + list(SCHEMES).index(credit) if name in OTHERS else None
    for place, baseline in enumerate(BASELINES):
        if turn is not None and needed is None and (place + turn) % len(OTHERS):
            continue
        spec = f"{name}:credit={credit},baseline={baseline},samples=2"
        if needed in (None, baseline) or (needed, baseline) == ("state", "privileged"):
            parts = gradients(agent_of(spec, world), world.batch(np.arange(6)))
            assert 0 < sum(part.norm() for part in parts) < torch.inf
        else:
            with pytest.raises(UsageError, match=f"so it needs baseline={needed}"):
                agent_of(spec, world)


def test_immediate_credit_for_a_terminal_reward_is_pointed_out():
    with pytest.warns(UserWarning, match="only the last token"):
        agent_of("reinforce:credit=immediate", world_of("Tiny-v0"))


CREDITS = {  # Of [a, a, end], less the baseline from [b, end], then less that from [b, b, b, b].
    "sequence": ([1, 1, 1], [-2, -2, -2]),
    "to-go": ([1, 1, 0], [-2, -2, -2]),
    "to-go,gamma=0.5": ([0.5, 1, 0], [-0.375, -0.75, -1.5]),
    "immediate": ([0, 1, 0], [0, 0, -1]),
}


@pytest.mark.parametrize("credit", CREDITS)
@pytest.mark.parametrize("baseline", ["greedy", "running-mean", "leave-one-out"])
def test_a_baseline_is_the_same_credit_of_a_shorter_or_longer_episode(
    monkeypatch, baseline, credit
):
    world = world_of("Tiny-v0", reward="delta", metric=by_words)
    for episode, expected in zip([[B, EOS], [B] * 4], CREDITS[credit], strict=True):
        estimator = agent_of(f"reinforce:baseline={baseline},credit={credit}", world).estimator
        other = written(world, episode)
        outputs = Outputs(other.tokens, other.mask.sum(dim=-1), other.log_probs)
        monkeypatch.setattr("seqgym.agents.world.greedy", lambda *_, o=outputs: o)
        estimator.observe(other)
        rollout = written(world, [A, A, EOS], *[episode] * (baseline == "leave-one-out"))
        assert estimator.estimate(rollout).advantages[0, 0, :3].tolist() == pytest.approx(
            expected, abs=1e-5
        )


@pytest.mark.parametrize("name", ["reinforce", "mixer", "ppo"])
def test_the_running_mean_holds_only_earlier_batches(name):
    world = world_of("Tiny-v0", metric=lambda *_: 3)
    agent = agent_of(f"{name}:baseline=running-mean,credit=sequence", world)
    for expected in (3, 0):
        rollout = agent.collect(world.batch(np.arange(3)))
        assert (rollout.advantages - expected).abs().max() < 1e-5
        list(agent.steps(rollout))


def test_momentum_weights_the_earlier_batches():
    world = world_of("Tiny-v0", metric=by_words)
    estimator = agent_of("reinforce:baseline=running-mean,momentum=0.25", world).estimator
    for episode in ([A] * 4, [A, EOS]):
        estimator.observe(written(world, episode))
    assert estimator.estimate(written(world, [EOS])).advantages.item() == pytest.approx(-2 / 1.25)


def test_each_token_gets_its_branches():
    world = World(mdp_of("Tiny-v0"), np.arange(14), CPU)
    agent = agent_of("reinforce:baseline=none,credit=monte-carlo,branches=3", world)
    rollout = agent.collect(world.batch(np.arange(2)))
    assert world.played == 2 * 8 + 3 * rollout.mask.sum()


def test_the_explained_variance_is_of_the_targets():
    world = world_of("Tiny-v0")
    agent, targets = agent_of("a2c", world), torch.arange(4.0)[None, None]
    rollout = replace(agent.estimator.estimate(written(world, [A] * 4)), value_targets=targets)
    agent.estimator.baseline.forward = lambda *_: targets / 2
    logs = agent.estimator.loss(rollout).logs
    assert logs["explained_variance"].value == 0.75


@pytest.mark.filterwarnings("ignore:A batch of one")
@pytest.mark.parametrize(
    ("baseline", "samples"), [("batch-mean", 1), ("batch-mean", 2), ("leave-one-out", 2)]
)
def test_equal_rewards_give_a_zero_gradient_not_nan(baseline, samples):
    world = world_of("Tiny-v0", metric=lambda *_: 0.5)
    agent = agent_of(f"reinforce:baseline={baseline},samples={samples}", world)
    assert all((part == 0).all() for part in gradients(agent, world.batch(np.array([0]))))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("baseline=sentence,credit=sequence", [2, 2, 2]),
        ("baseline=sentence,credit=to-go", [1, 1, 1]),
        ("baseline=state,credit=sequence", [2, 2, 2]),
        ("baseline=state,credit=to-go", [2, 1, 0]),
        ("baseline=state,credit=immediate", [1, 1, 0]),
        ("baseline=state,credit=gae,gamma=0.5,gae_lambda=0.5", [1.5, 1, 0]),
    ],
)
def test_a_critic_predicts_what_the_credit_gives_and_leaves_the_decoder_alone(keys, expected):
    world = world_of("Tiny-v0", reward="delta", metric=by_words)
    agent = agent_of(f"reinforce:{keys}", world)
    rollout = agent.estimator.estimate(written(world, [A, B, EOS]))
    optimizer = torch.optim.Adam(agent.parameters(), lr=0.02, betas=(0.7, 0.99), fused=True)
    scored = agent.score(rollout)
    agent.score = lambda _: scored
    for _ in range(70):
        optimizer.zero_grad()
        agent.loss(rollout).logs["critic_loss"].backward()
        optimizer.step()
    values = agent.estimator.baseline(rollout.credit, rollout)
    assert values[0, 0].tolist() == pytest.approx(expected, abs=0.05)
    assert all(parameter.grad is None for parameter in agent.policy.model.parameters())


def test_the_control_is_reinforce_with_every_return_one():
    def gradient(spec, metric):
        world = world_of("Tiny-v0", metric=metric)
        return gradients(agent_of(spec, world), world.batch(np.arange(5)))

    expected = gradient("reinforce:baseline=none", lambda *_: 1)
    torch.testing.assert_close(gradient("constant-reward", "bleu"), expected)


REGULARIZED = ["reinforce", "mixer", "a2c", "actor-critic", "ppo", "grpo", "constant-reward"]


def added_loss(name, keys, world):
    """What `keys` add to the loss, after the model has moved from its warm start."""
    policy = policy_for(world, dropout=0)
    agents = [agent_of(f"{name}:temperature=0.7,{more}", world, policy) for more in (keys, "")]
    agents[1].load_state_dict(agents[0].state_dict())
    policy.model.load_state_dict(policy_for(world, seed=1).model.state_dict())
    with torch.no_grad():
        rollout = agents[0].collect(world.batch(np.arange(4)))
    return agents[0].loss(rollout).value - agents[1].loss(rollout).value, rollout, policy


def assert_same_loss(first, second, policy):
    torch.testing.assert_close(first, second, atol=1e-4, rtol=0)
    ours, theirs = (torch.autograd.grad(x, policy.model.parameters()) for x in (first, second))
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", REGULARIZED)
def test_entropy_and_kl_are_summed_over_the_visited_states(name):
    world = world_of("Tiny-v0")
    added, rollout, policy = added_loss(name, "entropy=0.3,kl=0.5", world)

    def distributions(model):
        hidden = model.eval().states(
            model.encode(*rollout.batch.sources), rollout.tokens, rollout.mask
        )
        return Categorical(logits=model.logits(hidden)[:, 2:] / 0.7)

    now, start = distributions(policy.model), distributions(policy_for(world).model)
    expected = (0.5 * kl_divergence(now, start) - 0.3 * now.entropy()).sum() / (4 * 8)
    assert_same_loss(added, expected, policy)


@pytest.mark.parametrize("name", REGULARIZED)
def test_mle_weight_adds_the_loss_of_mle_on_labelled_examples_only(name):
    world = world_of("Tiny-v0", labelled=1)
    added, _, policy = added_loss(name, "mle_weight=0.25", world)
    mle = agent_of("mle", world, policy)
    assert_same_loss(added, 0.25 * mle.loss(mle.collect(world.batch(world.labelled))).value, policy)


def test_only_the_imitation_term_has_dropout():
    world = world_of("Tiny-v0", labelled=1)
    for weight, distinct in [(0, 1), (1, 2)]:
        agent = agent_of(f"reinforce:mle_weight={weight}", world, policy_for(world, dropout=0.5))
        rollout = agent.collect(world.batch(np.arange(4)))
        assert len({agent.loss(rollout).value.item() for _ in range(2)}) == distinct


VALUES = [0.5, 2, -1]
LESS_VALUES = {  # The advantages of [a, b, end], whose rewards are [1, 1, 0].
    "credit=sequence,baseline=state": [1.5, 0, 3],
    "credit=to-go,baseline=state": [1.5, -1, 1],
    "credit=immediate,baseline=state": [0.5, -1, 1],
    "credit=to-go,baseline=sentence": [1.5, 0.5, -0.5],
    "credit=gae,baseline=state,gamma=0.5,gae_lambda=0.5": [1.1875, -1.25, 1],
    "credit=to-go,baseline=none": [2, 1, 0],
    "credit=to-go,baseline=batch-mean": [0, 0, 0],
}


@pytest.mark.filterwarnings("ignore:A batch of one")
@pytest.mark.parametrize("name", ["reinforce", "a2c", "mixer", "ppo"])
@pytest.mark.parametrize("keys", LESS_VALUES)
def test_the_loss_weights_each_token_by_its_credit_less_its_baseline(name, keys):
    world = world_of("Tiny-v0", reward="delta", metric=by_words)
    agent, rollout = agent_of(f"{name}:{keys}", world), written(world, [A, B, EOS])
    if hasattr(baseline := agent.estimator.baseline, "critic"):
        baseline.critic.forward = lambda _: torch.tensor(VALUES)[:, None]
    scored = agent.score(rollout)
    agent.score = lambda _: scored
    agent.sample = lambda *_: replace(rollout, log_probs=scored.log_probs.detach())
    loss = agent.loss(agent.collect(rollout.batch)).value
    weights = -torch.autograd.grad(loss, scored.log_probs)[0]
    assert weights.flatten().tolist() == pytest.approx(LESS_VALUES[keys], abs=1e-6)


def test_monte_carlo_credit_is_the_reward_plus_the_change_in_value(monkeypatch):
    world, gammas = world_of("Tiny-v0", reward="delta", metric=by_words), []
    monkeypatch.setattr(
        "seqgym.agents.world.World.branch_returns",
        lambda *given: gammas.append(given[-1]) or torch.tensor([[VALUES]])[..., None],
    )
    estimator = agent_of("reinforce:credit=monte-carlo,baseline=none,gamma=0.5", world).estimator
    assert estimator.estimate(written(world, [A, B, EOS])).advantages.tolist() == [[[1.5, -1.5, 1]]]
    assert gammas == [0.5]


def test_ppos_critic_is_fitted_to_the_targets_from_before_the_passes():
    world = world_of("Tiny-v0", reward="delta", metric=by_words)
    agent = agent_of("ppo:gae_lambda=0", world)
    agent.sample = lambda *_: written(world, [A, B, EOS])
    rollout = agent.collect(world.batch(np.arange(1)))
    torch.nn.init.constant_(agent.estimator.baseline.critic[-1].bias, 3)
    assert agent.advantages(rollout).tolist() == [[[1, 1, 0]]]
    assert agent.loss(rollout).logs["critic_loss"] == 2**2 + 2**2 + 3**2
