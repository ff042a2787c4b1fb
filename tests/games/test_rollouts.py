"""What an agent samples from a game, and how that is scored."""

from dataclasses import replace

import gymnasium as gym
import pytest
import torch

from seqgym import UsageError
from seqgym.agents.game_world import world_of
from seqgym.decoding.policy import Sources
from tests.games.playing import LSTM, WITH_CHANCE, GemStyle, agent_on, own, sampled
from tests.support import CPU, SMALL_SPEC, mdp_of, policy_for
from tests.tiny_models import from_pretrained

OURS = [LSTM, SMALL_SPEC, f"{SMALL_SPEC},positions=rotary", "conv:width=8"]
USERS = ["tests.own_parts.Decoder", "tests.own_parts.CachedDecoder"]


@pytest.mark.parametrize("model", [*OURS, *USERS, "gpt2", "t5", "chat"])
def test_sampling_and_scoring_agree_across_turns(model, pretrained):
    agent = agent_on(model=model if model in OURS + USERS else pretrained(model), max_length=2)
    rollout = sampled(agent)
    assert rollout.turns.max() == 2
    assert rollout.batch.sources.read.shape[-1] > rollout.tokens.shape[-1] + 3
    torch.testing.assert_close(agent.score(rollout).log_probs, rollout.log_probs, atol=2e-4, rtol=0)


def test_a_new_lstm_is_near_uniform_and_responds_to_the_replies():
    agent = agent_on(model="lstm:width=64")
    scored = agent.score(sampled(agent))
    assert scored.entropy().mean() > 0.95 * agent.policy.allowed.sum().log()
    assert scored.hidden.std(dim=0).mean() > 0.5 * scored.hidden.std()


def test_a_table_agrees_on_lake_and_is_refused_where_it_would_be_blind():
    agent = agent_on("Lake-v0", model="table")
    torch.testing.assert_close(agent.score(rollout := sampled(agent)).log_probs, rollout.log_probs)
    with pytest.raises(UsageError, match="sees only the last token"):
        agent_on(model="table")


def test_an_episode_that_outgrows_the_model_is_named(pretrained):
    agent = agent_on(model=pretrained("chat"))
    agent.policy.model._most_positions = 20
    with pytest.raises(UsageError, match=r"seed 15\d\d outgrows the model's positions"):
        sampled(agent)


def test_a_rollout_holds_what_the_environment_would_show():
    agent = agent_on(game=GemStyle)
    rollout, tokenizer = sampled(agent), agent.policy.tokenizer
    for at in [(0, 0), (2, 3)]:
        tokens, turns, rewards, states = (
            each[at][rollout.mask[at]].tolist()
            for each in (rollout.tokens, rollout.turns, rollout.rewards, rollout.states)
        )
        turn, length, replies = 0, 0, ["a f", *agent.world.replies(rollout, *at)]
        for time, token in enumerate(tokens):
            is_last = token == tokenizer.eos_id or length == 2
            assert (turns[time], rewards[time]) == (turn, 0.5 * is_last)
            assert bool(replies[time]) == (length == 0)
            turn, length = (turn + 1, 0) if is_last else (turn, length + 1)
        firsts = [(text, state) for text, state in zip(replies, states, strict=False) if text]
        assert len(firsts) == 6
        assert len({*firsts}) == len(dict(firsts)) == len({*states}) < 6


@pytest.mark.parametrize("game", WITH_CHANCE)
def test_a_sources_samples_have_luck_of_their_own(game):
    agent = agent_on(game=game)
    rollout = agent.world.play(agent.policy, agent.world.batch(agent.pool[:1]), 8, is_greedy=True)
    assert len(rollout.states[0, :, 0].unique()) == 1
    assert len(rollout.states[0].unique(dim=0)) > 4


def test_replies_get_no_gradient_and_are_read_once():
    agent, steps, logits = agent_on(), [], []
    model = agent.policy.model
    step, head = model.step, model.logits
    model.step = lambda cache, tokens: steps.append(len(tokens)) or step(cache, tokens)
    rollout = sampled(agent)
    places = rollout.batch.sources.places.amax(dim=-1)
    assert steps[1:] == [int((places > time).sum()) for time in range(places.max())]
    model.logits = lambda hidden: logits.append(len(hidden)) or head(hidden)
    scored = agent.policy.score(rollout.batch.sources, rollout.tokens, rollout.mask)
    assert scored.log_probs.shape == rollout.mask.shape
    assert logits == [rollout.mask.sum()]


class OneTurn(gym.Env):
    """Tiny-v0, in which the seeds of the training split are its examples."""

    def reset(self, seed=None, options=None):
        self.source = mdp_of("Tiny-v0").examples[(seed - 1500) % 14].source
        return self.source, {}

    def step(self, action):
        return "", float(action == self.source[::-1]), True, False, {}


def test_a_game_of_one_turn_gives_the_ordinary_rollout():
    game = mdp_of("Turns-v0", **own(OneTurn, words="a b", max_length=4, seeds=14))
    rollouts = []
    for mdp in (game, mdp_of("Tiny-v0", metric="exact", max_length=4)):
        world = world_of(mdp, "all", CPU)
        policy = replace(policy_for(world, name="lstm"), shares_prefixes=False)
        torch.manual_seed(1)
        rollouts.append(world.play(policy, world.batch(world.evenly_spaced(14)), 32))
    assert rollouts[0].rewards.sum() > 0
    for name in ("tokens", "mask", "rewards", "log_probs", "turns"):
        torch.testing.assert_close(*(getattr(each, name) for each in rollouts))
    same = [each.states[:, 0, :1] == each.states[:, 0, 0] for each in rollouts]
    assert torch.equal(*same)


def test_scoring_without_the_replies_or_with_other_tokens_is_refused():
    agent = agent_on()
    rollout = sampled(agent)
    with pytest.raises(UsageError, match="with no replies"):
        agent.policy.score(Sources(*rollout.batch.sources[:2]), rollout.tokens, rollout.mask)
    with pytest.raises(UsageError, match="would be stale"):
        agent.score(replace(rollout, tokens=rollout.tokens.flip(1)))
    chosen = rollout.of_samples(torch.tensor([[3, 0]] * 3))
    torch.testing.assert_close(agent.score(chosen).log_probs, rollout.log_probs[:, [3, 0]])


def chats_and_ids(agent, rollout):
    """Each episode as messages, with the ids that were read before its last turn."""
    dialogues, decode = rollout.batch.sources, agent.policy.tokenizer.decode
    for sample in range(rollout.tokens.shape[1]):
        mask, messages = rollout.mask[0, sample], []
        turns, tokens = rollout.turns[0, sample][mask], rollout.tokens[0, sample][mask]
        said = [agent.world.mdp.examples[0].source, *agent.world.replies(rollout, 0, sample)]
        for turn, observation in enumerate(filter(None, said)):
            messages.append({"role": "user", "content": observation})
            messages.append(
                {"role": "assistant", "content": decode(tokens[turns == turn].tolist())}
            )
        start = dialogues.places[0, sample][mask][turns == turns.max()][0]
        read = [dialogues.tokens[0, : dialogues.lengths[0]], dialogues.read[0, sample, :start]]
        yield messages[:-1], torch.cat(read).tolist()


def as_the_library_writes(spec, messages):
    tokenizer = from_pretrained(spec)[1]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)


def test_a_chat_model_reads_the_ids_of_its_template(pretrained):
    agent = agent_on(model=pretrained("chat"))
    agent.policy.bans[0] = -1e9  # The template would not end a turn with <eos>.
    found = [*chats_and_ids(agent, rollout := sampled(agent, 1, 12))]
    assert {0, 1} <= {*(rollout.tokens[rollout.mask] == 1).long().tolist()}
    assert any(len(message["content"].split()) == 3 for chat, _ in found for message in chat[1::2])
    for messages, ids in found:
        assert len(messages) == 5
        assert ids == as_the_library_writes(pretrained("chat"), messages)


def test_a_pretrained_model_writes_a_discrete_action_as_one_token(pretrained):
    agent = agent_on("Lake-v0", model=pretrained("gpt2"), max_turns=3)
    rollout = sampled(agent)
    written = {
        agent.policy.tokenizer.decode([id_]) for id_ in rollout.tokens[rollout.mask].tolist()
    }
    assert written == {*"0123"}
    assert rollout.mask.shape[-1] == 3


@pytest.mark.slow
@pytest.mark.download
def test_smollm_takes_an_update_on_guess():
    spec = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
    agent = agent_on("Guess-v0", "reinforce:samples=2", f"{spec}:lora=2", max_length=4, turns=3)
    rollout = sampled(agent, 1, 2)
    for messages, ids in chats_and_ids(agent, rollout):
        assert ids == as_the_library_writes(spec, messages)
    paid = replace(rollout, rewards=rollout.mask * torch.tensor([0.0, 1])[:, None])
    agent.loss(agent.assign_credit(paid)).value.backward()
    assert any(w.grad is not None and w.grad.any() for w in agent.policy.model.parameters())
