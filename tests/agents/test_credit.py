import torch

from seqgym.agents import credit
from seqgym.agents.base import episode_mean

# Two sources of two samples. The second and fourth episodes end after one step.
REWARDS = torch.tensor([[[1.0, 2, 4], [3, 0, 0]], [[0, 0, 8], [6, 0, 0]]])


def test_returns():
    assert credit.whole_return(REWARDS)[0].tolist() == [[7, 7, 7], [3, 3, 3]]
    assert credit.rewards_to_go(REWARDS)[0].tolist() == [[7, 6, 4], [3, 0, 0]]
    assert credit.rewards_to_go(REWARDS, 0.5)[0].tolist() == [[3, 4, 4], [3, 0, 0]]


def test_mean_baselines_of_whole_returns_count_ended_episodes_in_full():
    returns = credit.whole_return(REWARDS)
    assert credit.batch_mean(returns).unique().tolist() == [6]
    assert credit.leave_one_out(returns)[..., 2].tolist() == [[3, 7], [6, 8]]


def test_mean_baselines_to_go_are_per_position_with_ended_episodes_as_zero():
    returns = credit.rewards_to_go(REWARDS)
    assert credit.batch_mean(returns)[1, 0].tolist() == [6, 3.5, 3]
    assert credit.leave_one_out(returns)[0].tolist() == [[3, 0, 0], [7, 6, 4]]


def test_a_loss_sums_over_tokens_and_averages_over_episodes():
    mask = torch.tensor([[[True, True, True], [True, False, False]]])
    assert episode_mean(torch.tensor([[[1, 1, 1], [1, torch.nan, 9]]]), mask) == 2
