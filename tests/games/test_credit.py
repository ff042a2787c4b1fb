"""The truth about a game's tokens, and the schemes for turns, against brute force."""

import functools
import itertools
from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest
import torch

import seqgym
from seqgym.agents import Batch, Rollout
from seqgym.agents.advantages.truth import truth_of
from seqgym.decoding.turns import as_tensors
from seqgym.games.task import Recorded
from tests.games.playing import LSTM, GemStyle, agent_on, brief, sampled


def chances_of(agent):
    """The policy's, for each square and move."""
    tokenizer, table = agent.policy.tokenizer, agent.policy.model.source_embedding.weight
    squares = range(agent.world.task.rules.source.size**2)
    rows = [tokenizer.encode(f"[{square}]")[0] for square in squares]
    return table[rows][:, tokenizer.encode("0 1 2 3")].double().softmax(dim=-1)


def test_the_values_of_lake_are_those_of_gymnasiums_table_and_of_play():
    agent = agent_on("Lake-v0", model="table", max_turns=12)
    agent.policy.model.source_embedding.weight.data[:, 5:7] += 1  # Down and right, to win at times.
    table, chances = gym.make("FrozenLake-v1").unwrapped.P, chances_of(agent).tolist()

    @functools.cache
    def value(square, left, move=None):
        if move is None:
            return left and sum(p * value(square, left, m) for m, p in enumerate(chances[square]))
        outcomes = table[square][move]
        return sum(p * (r + (not over) * value(to, left - 1)) for p, to, r, over in outcomes)

    rollout = sampled(agent, 1, 1500)
    truth = truth_of(agent.policy, agent.world, rollout, 0)
    for at in map(tuple, rollout.mask[:, :20].nonzero().tolist()):
        state = int(rollout.states[at]), 12 - at[2]
        assert truth.values[at] == pytest.approx(value(*state))
        advantage = value(*state, int(rollout.tokens[at]) - 4) - value(*state)
        assert truth.advantages[at] == pytest.approx(advantage, abs=1e-8)
    returns = rollout.rewards.sum(dim=-1)
    assert 0 < abs(returns.mean() - value(0, 12)) < 3 * returns.std() / 1500**0.5 < value(0, 12)


def test_the_best_and_the_random_returns_are_those_that_are_published():
    lake = gym.make("seqgym/Lake-v0", max_turns=100, seeds=1).unwrapped.task.rules.source
    assert lake.best_return == pytest.approx(0.744, abs=1e-3)  # Gymnasium's registry says 0.74.
    assert lake.random_return == pytest.approx(0.0139, abs=1e-4)


def test_branches_estimate_the_exact_values_and_advantages():
    agent = agent_on("Lake-v0", model="table", size=2, max_turns=3)
    rollout, world = sampled(agent, 1, 2), agent.world
    exact = truth_of(agent.policy, world, rollout, 0)
    values, q_values = (
        world.branch_returns(agent.policy, rollout, rollout.mask, 500, keeps_token=keeps).mean(-1)
        for keeps in (False, True)
    )
    assert exact.advantages.abs().max() > 0.15
    torch.testing.assert_close(values.double(), exact.values, atol=0.07, rtol=0)
    torch.testing.assert_close(
        q_values.double(), exact.values + exact.advantages, atol=0.07, rtol=0
    )


def test_a_runs_advantages_and_luck_add_up_to_the_return(tmp_path):
    for model, is_exact in [("table", True), (LSTM, False)]:
        run = seqgym.train(
            **brief("Lake-v0", model=model, size=2, max_turns=3), out=tmp_path / model[:4]
        )
        episodes = run.advantages(1, 3, rollouts=16)
        assert all((each.error == 0) == is_exact for each in episodes)
        assert any(abs(each.luck).max() > 0.05 for each in episodes)
        for each in episodes:
            total = each.values[0] + each.advantages.sum() + each.luck.sum()
            assert total == pytest.approx(each.rewards.sum())


def every_pair(agent):
    """Each possible pair of samples as a source of its own, and its chance."""
    task, chances = agent.world.task, chances_of(agent)
    table, found = task.rules.borrow().P, defaultdict(float)

    def extend(squares, moves, chance):
        for move in range(4):
            for slip, square, reward, is_over in table[squares[-1]][move]:
                further = chance * chances[squares[-1], move] * slip
                if is_over or len(squares) == task.max_turns:
                    found[squares, (*moves, move), reward] += further
                else:
                    extend((*squares, square), (*moves, move), further)

    extend((0,), (), 1)
    episodes, rewards = [], torch.zeros(len(found), task.max_turns)
    for row, (squares, moves, reward) in enumerate(found):
        text = " ".join(f"[{square}] {move}" for square, move in zip(squares, moves, strict=True))
        read, count = task.target_tokenizer.encode(text)[1:], len(moves)
        episodes.append(Recorded([], read, [*range(0, 2 * count, 2)], [*range(count)], squares))
        rewards[row, count - 1] = reward
    pairs = torch.tensor([*itertools.product(range(len(found)), repeat=2)])
    batch, weights = agent.world.batch(np.zeros(len(pairs), int)), torch.stack([*found.values()])
    dialogues, outputs = as_tensors(batch.sources, [episodes[n] for n in pairs.flatten()], 0)
    tensors = outputs.tokens, outputs.mask, rewards[pairs], outputs.log_probs
    value = weights @ rewards.sum(dim=-1).double()
    return Rollout(Batch(batch.indices, dialogues), *tensors), weights[pairs].prod(dim=1), value


def with_own_turns(credit, rollout):
    """GiGPO's mean, which counts the episode itself."""
    same = rollout.states.flatten(1)[:, :, None] == rollout.states.flatten(1)[:, None]
    same &= rollout.mask.flatten(1)[:, None]
    return ((same * credit.flatten(1)[:, None]).sum(-1) / same.sum(-1).clamp(min=1)).view_as(credit)


@pytest.mark.parametrize(
    ("keys", "is_biased"),
    [
        ("credit=oracle", False),
        ("credit=turn,baseline=leave-one-out", False),
        ("credit=turn,baseline=same-state", False),
        ("credit=sequence,baseline=same-state", False),
        ("credit=turn-gae,gae_lambda=1", False),
        ("credit=turn-gae,gae_lambda=0.5", True),
        ("credit=turn,gamma=0.5", True),
        (f"credit=turn,baseline={__name__}.with_own_turns", True),
    ],
)
def test_the_expected_gradient_by_enumeration(keys, is_biased):
    agent = agent_on("Lake-v0", f"reinforce:samples=2,{keys}", "table", size=2, max_turns=2)
    for weight in agent.parameters():  # A critic that is wrong.
        torch.nn.init.normal_(weight, std=0.3)
    rollout, chances, value = every_pair(agent)
    assert chances.sum().item() == pytest.approx(1)
    advantages = agent.advantages(agent.assign_credit(rollout))
    objective = (advantages * agent.score(rollout).log_probs).sum(dim=-1).mean(dim=-1)
    expected, true = (
        torch.autograd.grad(each, agent.policy.model.parameters())[0]
        for each in (chances.detach() @ objective.double(), value)
    )
    bias = (expected - true).norm() / true.norm()
    assert bias > 0.1 if is_biased else bias < 1e-5


def turns_in(rollout, values):
    """For each episode, each turn's state, reward, and `values` at its tokens."""
    for at in np.ndindex(rollout.mask.shape[:2]):
        owns = [rollout.mask[at] & (rollout.turns[at] == n) for n in rollout.turns[at].unique()]
        yield [
            (
                int(rollout.states[at][own][0]),
                float(rollout.rewards[at][own].sum()),
                values[at][own].tolist(),
            )
            for own in owns
        ]


def credited(keys, **keywords):
    agent = agent_on(agent=f"reinforce:{keys}", **keywords)
    rollout = sampled(agent)
    return agent, rollout, agent.assign_credit(rollout)


def test_a_turns_tokens_get_its_return_discounted_by_turns():
    _, rollout, found = credited("credit=turn,gamma=0.5")
    assert rollout.rewards.sum() > 1
    for turns in turns_in(rollout, found.credit):
        for number, (_, _, credit) in enumerate(turns):
            to_go = sum(0.5**wait * turn[1] for wait, turn in enumerate(turns[number:]))
            assert credit == pytest.approx([to_go] * len(credit))


def test_turn_gae_is_gae_over_turns_and_then_inside_each():
    agent, rollout, found = credited("credit=turn-gae,gamma=0.9,gae_lambda=0.6")
    values = torch.randn(rollout.mask.shape)
    advantages = agent.estimator.subtract_baseline(found, values).advantages
    for turns, given in zip(turns_in(rollout, values), turns_in(rollout, advantages), strict=True):
        of_turn = following = 0
        for (_, reward, own), (_, _, got) in zip(turns[::-1], given[::-1], strict=True):
            of_turn = reward + 0.9 * following - own[-1] + 0.9 * 0.6 * of_turn
            wanted, following = [of_turn], own[-1]
            for time in reversed(range(len(own) - 1)):
                wanted.insert(0, own[time + 1] - own[time] + 0.6 * wanted[0])
            assert got == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("gamma", [1, 0.8])
def test_pooled_is_the_error_of_batch_td(gamma):
    _, rollout, found = credited(f"credit=pooled,gamma={gamma}")
    moves = [
        (state, reward, following, credit)
        for turns in turns_in(rollout, found.advantages)
        for (state, reward, credit), (following, *_) in zip(
            turns, [*turns[1:], [None]], strict=True
        )
    ]
    values = defaultdict(float)
    for _, node in itertools.product(range(100), {move[0] for move in moves}):
        own = [reward + gamma * values[to] for state, reward, to, _ in moves if state == node]
        values[node] = sum(own) / len(own)
    assert found.advantages.abs().max() > 0.1
    for state, reward, to, credit in moves:
        error = reward + gamma * values[to] - values[state]
        assert credit == pytest.approx([error] * len(credit), abs=1e-5)


def test_same_state_is_the_mean_of_the_other_samples_turns():
    _, rollout, found = credited("credit=turn,baseline=same-state", game=GemStyle, max_turns=3)
    credits, baselines = (
        [*turns_in(rollout, x)] for x in (found.credit, found.credit - found.advantages)
    )
    alone = 0
    for row, turns in enumerate(baselines):
        others = [t for n in range(12) if n != row and n // 4 == row // 4 for t in credits[n]]
        for state, _, got in turns:
            same = [turn for turn in others if turn[0] == state]
            alone += not same
            wanted = np.mean([turn[2][0] for turn in same or others])
            assert got == pytest.approx([wanted] * len(got), abs=1e-6)
    assert 0 < alone < 24


def test_tree_shares_a_prefix_only_with_the_same_replies():
    agent = agent_on("Lake-v0", "reinforce:credit=tree", "table", size=2, max_turns=3)
    rollout = sampled(agent, 1, 64)
    returns, groups = rollout.rewards.sum(dim=-1)[0], defaultdict(list)
    seconds = rollout.mask[0, :, 1].nonzero()[:, 0].tolist()
    keys = [(int(rollout.tokens[0, n, 0]), int(rollout.states[0, n, 1])) for n in seconds]
    for key, sample in zip(keys, seconds, strict=True):
        groups[key].append(float(returns[sample]))
    wanted = [np.mean(groups[key]) - float(returns.mean()) for key in keys]
    assert agent.assign_credit(rollout).credit[0, seconds, 0].tolist() == pytest.approx(
        wanted, abs=1e-6
    )


def test_the_oracle_of_a_diagnostic_has_the_true_gradient_and_others_are_refused(tmp_path):
    agents = ["reinforce:credit=oracle", "reinforce"]
    options = {"env_options": "length=8", "estimates": 20, "quiet": True}
    oracle, plain = seqgym.variance("Chain-v0", agents=agents, **options, out=tmp_path / "a").rows
    assert oracle["correlation"] == pytest.approx(1)
    assert oracle["variance"] < plain["variance"] / 2
    with pytest.raises(seqgym.UsageError, match="needs exact values"):
        agent_on("Guess-v0", "reinforce:credit=oracle")
