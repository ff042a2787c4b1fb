"""The pure functions, against figures worked by hand and against libraries."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.utils import explained_variance

from seqgym.agents import baselines, credit, losses, statistics

# Two sources of two samples. The second and fourth episodes end after one step.
REWARDS = torch.tensor([[[1.0, 2, 4], [3, 0, 0]], [[0, 0, 8], [6, 0, 0]]])
MASK = torch.tensor([[True] * 3, [True, False, False]]).expand(2, 2, 3)


def test_returns():
    assert credit.whole_return(REWARDS)[0].tolist() == [[7, 7, 7], [3, 3, 3]]
    assert credit.rewards_to_go(REWARDS)[0].tolist() == [[7, 6, 4], [3, 0, 0]]
    assert credit.rewards_to_go(REWARDS, 0.5)[0].tolist() == [[3, 4, 4], [3, 0, 0]]
    values = torch.tensor([[4.0, 2, 6], [1, 0, 0]])
    assert credit.value_differences(REWARDS, values, 0.5)[0].tolist() == [[-2, 3, -2], [2, 0, 0]]


@pytest.mark.parametrize(("gamma", "gae_lambda"), [(1, 1), (1, 0), (0.9, 0.7)])
def test_gae_is_that_of_stable_baselines3(gamma, gae_lambda):
    torch.manual_seed(0)
    values = torch.randn(2, 2, 3) * MASK
    box = spaces.Box(0, 1)
    buffer = RolloutBuffer(int(MASK.sum()), box, box, "cpu", gae_lambda, gamma)
    buffer.rewards[:, 0], buffer.values[:, 0] = REWARDS[MASK].numpy(), values[MASK].numpy()
    buffer.episode_starts[:, 0] = (MASK.nonzero()[:, 2] == 0).numpy()
    buffer.compute_returns_and_advantage(torch.zeros(1), np.ones(1))
    advantages = credit.generalized_advantages(REWARDS, values, gamma, gae_lambda)
    assert advantages[MASK].tolist() == pytest.approx(buffer.advantages[:, 0], abs=1e-5)


def test_mean_baselines_of_whole_returns_count_ended_episodes_in_full():
    returns = credit.whole_return(REWARDS)
    assert baselines.batch_mean(returns).unique().tolist() == [6]
    assert baselines.leave_one_out(returns)[..., 2].tolist() == [[3, 7], [6, 8]]


def test_mean_baselines_to_go_are_per_position_with_ended_episodes_as_zero():
    returns = credit.rewards_to_go(REWARDS)
    assert baselines.batch_mean(returns)[1, 0].tolist() == [6, 3.5, 3]
    assert baselines.leave_one_out(returns)[0].tolist() == [[3, 0, 0], [7, 6, 4]]


def test_a_running_mean_has_no_pull_towards_its_start():
    first = baselines.running_mean(torch.zeros(4), 0, REWARDS, momentum=0.5)
    assert first.tolist() == [2.5, 0.5, 3, 0]
    second = baselines.running_mean(first, 1, torch.ones(1, 1, 1), momentum=0.5)
    assert second.tolist() == pytest.approx([1.5, 0.5 / 3, 1, 0])


def test_group_normalization_is_a_z_score():
    torch.manual_seed(0)
    returns = torch.rand(3, 5, 1)
    expected = stats.zscore(returns.numpy(), axis=1)
    np.testing.assert_allclose(baselines.group_normalized(returns), expected, rtol=2e-3)


@pytest.mark.parametrize("rewards", [[0.5], [0.5, 0.5], [0.1] * 7])
def test_equal_rewards_normalize_to_zero(rewards):
    assert baselines.group_normalized(torch.tensor(rewards)[None, :, None]).abs().max() < 1e-4


def test_a_loss_sums_over_tokens_and_averages_over_episodes():
    assert losses.episode_mean(torch.tensor([[[1, 1, 1], [1, torch.nan, 9]]]), MASK[:1]) == 2


def test_clipping_stops_only_the_moves_that_have_gone_far_enough():
    ratios = torch.tensor([0.5, 1.1, 1.5, 0.5, 1.1, 1.5], requires_grad=True)
    objective = losses.clipped_objective(ratios, torch.tensor([1, 1, 1, -1, -1, -1]), 0.2)
    assert objective.tolist() == pytest.approx([0.5, 1.1, 1.2, -0.8, -1.1, -1.5])
    assert torch.autograd.grad(objective.sum(), ratios)[0].tolist() == [1, 1, 0, 0, -1, -1]


def test_importance_weights_are_of_whole_episodes_and_capped_before_they_overflow():
    now = torch.tensor([[[0.2, 0.5], [0.9, 1.0], [1.0, 1.0]]]).log().requires_grad_()
    then = torch.tensor([[[0.4, 0.5], [0.1, 1.0], [1e-30, 1e-30]]]).log()
    weights = losses.importance_weights(now, then, cap=2)
    assert weights.flatten().tolist() == pytest.approx([0.5, 2, 2])
    assert not weights.requires_grad


def test_squared_deviations_ignore_banned_tokens():
    allowed = torch.tensor([False, True, True])
    assert losses.squared_deviations(torch.tensor([[9.0, 1, 5]]), allowed).tolist() == [8]


def test_explained_variance_is_that_of_stable_baselines3_and_never_nan():
    guesses = REWARDS / 2 + ~MASK
    expected = explained_variance(guesses[MASK].numpy(), REWARDS[MASK].numpy())
    assert statistics.explained_variance(guesses, REWARDS, MASK).value == pytest.approx(expected)
    assert statistics.explained_variance(guesses, torch.full((2, 2, 3), 0.1), MASK).value == 0
