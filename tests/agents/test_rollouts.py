import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded

from seqgym import UsageError
from seqgym.agents import Mle
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.policy import Outputs
from seqgym.decoding.sampling import generate
from tests.support import agent_of, policy_for, world_of, write_jsonl

PAD, EOS, A, B = 0, 2, 4, 5


def play(tokens, lengths):
    """Samples for Tiny's source "a"."""
    world, tokens = world_of("Tiny-v0"), torch.tensor([tokens])
    outputs = Outputs(tokens, torch.tensor([lengths]), torch.zeros(tokens.shape))
    return world.compute_rewards(world.batch(np.array([0])), outputs)


def test_a_terminal_reward_sits_on_the_end_of_sequence():
    rollout = play([[A, EOS, PAD], [PAD, A, EOS]], [2, 3])
    assert rollout.mask[0].tolist() == [[True, True, False], [True, True, True]]
    assert rollout.rewards[0].tolist() == [[0, 1, 0], [0, 0, 0.5]]


@pytest.mark.parametrize("name", ["pad_id", "start_id"])
def test_masks_hold_when_another_special_id_is_the_end_of_sequence(monkeypatch, name):
    monkeypatch.setattr(Tokenizer, name, EOS)
    world = world_of("Tiny-v0")
    batch, script = world.batch(np.array([0])), iter([[A, B], [EOS, A], [EOS]])
    policy = policy_for(world)
    outputs = generate(policy, batch.sources, 2, lambda *_: torch.tensor(next(script)))
    rollout = world.compute_rewards(batch, outputs)
    assert policy.allowed[EOS]
    assert rollout.mask[0].tolist() == [[True, True, False], [True, True, True]]
    assert rollout.rewards[0].tolist() == [[0, 1, 0], [0, 0, 0.5]]
    scored = policy.score(batch.sources, rollout.tokens, rollout.mask)
    torch.testing.assert_close(scored.log_probs, rollout.log_probs)


def test_the_engine_refuses_lengths_that_are_not_its_endings():
    with pytest.raises(UsageError, match="must stop"):
        play([[A, A]], [2])
    with pytest.raises(ResetNeeded):
        play([[EOS, EOS]], [2])


@pytest.mark.parametrize("name", ["reinforce", "mixer", "a2c", "actor-critic", "ppo", "grpo"])
def test_the_same_seed_with_another_reference_samples_the_same_tokens(tmp_path, name):
    rollouts = []
    for references in (["a b", "b b a"], ["b", "a"]):
        data = write_jsonl(tmp_path / "a.jsonl", zip("st", references, strict=True))
        world = world_of("Text-v0", data=data, tokenizer="word", max_length=6)
        agent = agent_of(f"{name}:samples=16", world)
        rollouts.append(agent.collect(world.batch(np.arange(2))))
    assert torch.equal(rollouts[0].tokens, rollouts[1].tokens)
    assert not torch.equal(rollouts[0].rewards, rollouts[1].rewards)


def test_only_labelled_references_can_be_imitated():
    world = world_of("Tiny-v0", labelled=3)
    rollout = world.references(world.batch(world.labelled))
    for index, tokens, mask in zip(world.labelled, rollout.tokens, rollout.mask, strict=True):
        assert tokens[mask][-1] == EOS
        text = world.mdp.task.target_tokenizer.decode(tokens[mask].tolist())
        assert text == world.mdp.examples[index].references[0]
    with pytest.raises(ValueError, match="only the labelled"):
        world.references(world.batch(np.arange(14)))


def test_references_past_the_cap_are_cut_and_reported():
    with pytest.warns(UserWarning, match="8 of 14 labelled references"):
        world = world_of("Tiny-v0", max_length=2)
    rollout = world.references(world.batch(np.array([0, 3, 13])))
    assert rollout.tokens[:, 0].tolist() == [[A, EOS], [B, A], [B, B]]
    assert rollout.mask.all()


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_mle_is_torchs_cross_entropy_over_the_allowed_tokens(smoothing):
    world = world_of("Tiny-v0")
    agent = Mle(Mle.Settings(smoothing), policy_for(world, dropout=0), world)
    rollout, model = world.references(world.batch(np.arange(14))), agent.policy.model
    hidden = model.states(model.encode(*rollout.batch.sources), rollout.tokens, rollout.mask)
    loss = torch.nn.CrossEntropyLoss(reduction="sum", label_smoothing=smoothing)
    expected = loss(model.logits(hidden)[:, 2:], rollout.tokens[rollout.mask] - 2) / 14
    torch.testing.assert_close(agent.loss(agent.collect(rollout.batch)).value, expected)


def test_one_process_has_the_whole_batch_and_refuses_what_several_could_not_join():
    world, rewards = world_of("Tiny-v0"), torch.ones(3, 2)
    assert world.whole_batch(rewards) is rewards
    with pytest.raises(UsageError, match="a row for each source"):
        world.whole_batch(rewards.mean())
