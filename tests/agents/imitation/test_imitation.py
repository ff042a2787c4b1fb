"""What the relatives of `mle` teach, and that with no noise they are `mle`."""

import functools
import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from rapidfuzz.distance import Levenshtein

from seqgym.agents.world import World
from seqgym.config.schedule import Schedule
from seqgym.core.devices import seeded
from seqgym.decoding.sampling import greedy
from seqgym.training.agent_learner import AgentLearner
from tests.decoding.brute_force import TAGS, listed
from tests.support import CPU, SMALL, agent_of, policy_for, world_of, write_jsonl

COPY = {"length": 6, "vocabulary": 5}
EOS, UNKNOWN = 2, 3


def trained(spec, world, dropout):
    agent = agent_of(f"{spec},label_smoothing=0.1", world, policy_for(world, dropout=dropout))
    learner = AgentLearner(agent, Schedule(updates=2, learning_rate=0.01))
    for update in (1, 2):
        with seeded([update], CPU):
            learner.learn_from(world.batch(np.arange(16) * update), update)
    return torch.nn.utils.parameters_to_vector(agent.policy.model.parameters())


@functools.cache
def trained_by_mle(dropout, **keywords):
    return trained("mle:", world_of("Copy-v0", **keywords), dropout)


@pytest.mark.parametrize("keywords", [COPY, TAGS, COPY | {"max_length": 5}], ids=str)
@pytest.mark.filterwarnings("ignore:.*labelled references")
@pytest.mark.parametrize(
    "spec",
    [
        "word-dropout:rate={}",
        "scheduled-sampling:rate={}",
        "dagger:rate={}",
        "raml:temperature={}",
        "raml:distance=hamming,temperature={}",
        "switchout:source_temperature={0},temperature={0}",
        "switchout:raml=true,source_temperature={0},temperature={0}",
    ],
)
def test_with_no_noise_it_is_exactly_mle(spec, keywords):
    world = world_of("Copy-v0", **keywords)
    mle = trained_by_mle(0.2, **keywords)
    assert torch.equal(trained(spec.format(0), world, dropout=0.2), mle)
    # The limit is also reached through the code that makes noise, which takes random numbers.
    mle = trained_by_mle(0, **keywords)
    assert torch.equal(trained(spec.format(1e-9), world, dropout=0), mle)
    assert not torch.equal(trained(spec.format(0.9), world, dropout=0), mle)


def supervised_of(spec, world, count=400, policy=None):
    agent = agent_of(spec, world, policy)
    batch = world.batch(np.arange(count))
    with torch.no_grad():
        return agent.collect(batch), world.references(batch)


def test_word_dropout_hides_inputs_and_keeps_labels():
    supervised, gold = supervised_of("word-dropout:rate=0.3", world_of("Copy-v0", **COPY))
    assert torch.equal(supervised.labels, gold.tokens)
    changed = supervised.inputs[gold.mask] != gold.tokens[gold.mask]
    assert changed.float().mean().item() == pytest.approx(0.3, abs=0.04)
    assert (supervised.inputs[gold.mask][changed] == UNKNOWN).all()


def test_a_lesson_reads_its_inputs_and_scores_its_labels():
    world = world_of("Copy-v0", **COPY)
    policy = policy_for(world, dropout=0)
    supervised, _ = supervised_of("word-dropout:rate=0.5", world, 5, policy)
    read = policy.score(supervised.sources, supervised.inputs, supervised.mask).distributions
    expected = (
        torch.nn.functional.nll_loss(read, supervised.labels[supervised.mask], reduction="sum") / 5
    )
    torch.testing.assert_close(supervised.loss(policy).value, expected)


@pytest.mark.parametrize("name", ["scheduled-sampling", "dagger"])
def test_a_coin_is_tossed_at_each_position(name):
    world = world_of("Copy-v0", **TAGS | {"min_length": 4, "vocabulary": 200})
    supervised, gold = supervised_of(f"{name}:rate=0.3", world, 1000)
    assert torch.equal(supervised.labels, gold.tokens)
    counts = torch.bincount((supervised.inputs != gold.tokens).sum(dim=-1).flatten(), minlength=5)
    binomial = [math.comb(4, k) * 0.3**k * 0.7 ** (4 - k) for k in range(5)]
    assert (counts / 1000).tolist() == pytest.approx(binomial, abs=0.04)


def test_scheduled_sampling_feeds_the_policys_choice_after_the_mixed_prefix():
    world = world_of("Copy-v0", **COPY)
    policy = policy_for(world, name="lstm")
    supervised, gold = supervised_of("scheduled-sampling:rate=0.5,choice=greedy", world, 50, policy)
    assert torch.equal(supervised.mask, gold.mask)
    logits = policy.score(supervised.sources, supervised.inputs, supervised.mask).logits
    logits[:, EOS] = -torch.inf
    inputs, labels = supervised.inputs[gold.mask], gold.tokens[gold.mask]
    assert torch.equal(inputs == EOS, labels == EOS)
    assert (inputs != labels).sum() > 30
    assert torch.equal(inputs[inputs != labels], logits.argmax(dim=-1)[inputs != labels])


def test_the_policys_tokens_are_by_default_drawn():
    world = world_of("Copy-v0", **TAGS)
    agent, batch = agent_of("scheduled-sampling:rate=1", world), world.batch(np.zeros(3000, int))
    agent.policy.model.prepare_to_explore()
    supervised = agent.collect(batch)
    chances = (
        agent.policy.score(batch.sources, supervised.inputs, supervised.mask).distributions[0].exp()
    )
    drawn = torch.bincount(supervised.inputs[:, 0, 0], minlength=7) / 3000
    assert chances.max() < 0.9
    assert drawn.tolist() == pytest.approx(chances.tolist(), abs=0.03)


def test_under_hamming_distance_positions_keep_their_labels():
    world = world_of("Copy-v0", **COPY, max_length=7)
    supervised, gold = supervised_of("raml:distance=hamming,temperature=2", world, 50)
    assert torch.equal(supervised.mask, gold.mask)
    assert not torch.equal(supervised.labels, gold.tokens)
    supervised, gold = supervised_of("dagger:distance=hamming", world, 50)
    expected = gold.tokens.where(gold.mask, EOS)
    assert torch.equal(supervised.labels[supervised.mask], expected[supervised.mask])


def test_the_rate_rises_from_no_mistakes():
    agent, rates = agent_of("scheduled-sampling:rate=0.4,anneal=0.5", world_of("Tiny-v0")), []
    for agent.update in range(1, 6):
        agent.updates = 5
        rates.append(agent.rate)
    assert rates == pytest.approx([0, 0.2, 0.4, 0.4, 0.4])


def test_daggers_labels_are_all_the_best_tokens_after_the_visited_prefix():
    world = world_of("Copy-v0", **COPY, max_length=8)
    supervised, _ = supervised_of("dagger:rate=0.6", world, 300)
    choices = Counter()
    for row, reference in enumerate(world.labels(world.batch(np.arange(300)))):
        ending = [*reference.tolist(), EOS]
        for time in range(supervised.mask[row].sum()):
            prefix = supervised.inputs[row, 0, :time].tolist()
            distances = [Levenshtein.distance(prefix, ending[:k]) for k in range(len(ending))]
            best = [t for t, d in zip(ending, distances, strict=True) if d == min(distances)]
            label = supervised.labels[row, 0, time].item()
            assert label in best
            if len(set(best)) == len(best) == 2:
                choices[best.index(label)] += 1
    assert min(choices[0], choices[1]) > 0.4 * choices.total() > 30


def test_reweighted_raml_follows_the_payoff_of_the_metric():
    """Writing b for a is nearly free, so it must be taught far more often than it is drawn."""
    world = world_of("Copy-v0", **TAGS, costs={"a": {"b": 0.2}})
    index = [example.source for example in world.mdp.examples].index("a c")
    agent = agent_of("raml:temperature=1.5,samples=4000,reweight=true", world)
    supervised, taught = agent.collect(world.batch(np.array([index] * 3))), Counter()
    for tokens, weight in zip(
        supervised.labels.flatten(0, 1).tolist(), supervised.weights[..., 0].flatten(), strict=True
    ):
        taught[agent.policy.tokenizer.decode(tokens)] += weight.item() / 12_000
    payoffs = {
        f"{x} {y}": math.exp(
            -({"a": 0, "b": 0.2, "c": 1}[x] + (y != "c")) * (1 + math.log(3)) / 1.5
        )
        for x, y in itertools.product("abc", repeat=2)
    }
    expected = {text: payoff / sum(payoffs.values()) for text, payoff in payoffs.items()}
    assert taught == pytest.approx(expected, abs=0.02)


def test_ramls_outputs_are_whole_episodes_within_the_cap():
    world = world_of("Copy-v0", **COPY, max_length=7)
    supervised, _ = supervised_of("raml:temperature=1.2,samples=3", world, 100)
    lengths, ends = supervised.mask.sum(dim=-1), (supervised.labels == EOS) & supervised.mask
    assert lengths.shape == (100, 3)
    assert torch.equal(ends.int().argmax(dim=-1)[ends.any(dim=-1)] + 1, lengths[ends.any(dim=-1)])
    assert set(lengths[~ends.any(dim=-1)].tolist()) == {7}


@pytest.mark.parametrize(
    ("keys", "changes"),
    [
        ("source_temperature=2,temperature=0", (True, False, False)),
        ("source_temperature=0,temperature=2", (False, True, False)),
        ("source_temperature=2,temperature=1,raml=true", (True, True, True)),
    ],
)
def test_switchout_changes_each_side_apart(keys, changes):
    supervised, gold = supervised_of(f"switchout:{keys}", world_of("Copy-v0", **COPY), 50)
    assert torch.equal(supervised.sources.lengths, gold.batch.sources.lengths)
    pairs = [
        (supervised.sources.tokens, gold.batch.sources.tokens),
        (supervised.labels, gold.tokens),
        (supervised.mask, gold.mask),
    ]
    assert tuple(not torch.equal(*pair) for pair in pairs) == changes


def test_switchout_corrupts_a_source_within_its_own_vocabulary(tmp_path):
    pairs = [(f"{a} {b} c d e f g h", "x") for a in "abcdefgh" for b in "abcdefgh"]
    data = write_jsonl(tmp_path / "a.jsonl", pairs * 20)
    world = world_of("Text-v0", data=data, tokenizer="word", group=False)
    supervised, gold = supervised_of("switchout:source_temperature=1", world, 1000)
    changed = supervised.sources.tokens != gold.batch.sources.tokens
    assert set(supervised.sources.tokens[changed].tolist()) == set(range(4, 12))
    mean = np.average(range(9), weights=np.exp(-np.arange(9)))
    assert changed.sum().item() / 1000 == pytest.approx(mean, abs=0.1)


def test_noise_drops_words_only_where_they_need_no_tag():
    for keywords, drops in [(COPY, True), (TAGS, False)]:
        supervised, gold = supervised_of(
            "self-training:noise=0.5", world_of("Copy-v0", **keywords), 20
        )
        assert (supervised.sources.tokens == UNKNOWN).any()
        assert torch.equal(supervised.sources.lengths, gold.batch.sources.lengths) != drops


def test_a_prompt_is_never_corrupted(pretrained):
    world = world_of("Tiny-v0", tokenizer=pretrained("bart"), prompt="h g {source} f")
    batch, tokenizer = world.batch(np.array([7, 13])), world.mdp.task.source_tokenizer
    altered = world.altered_sources(batch, lambda tokens: tokens[:0])
    for tokens, length in zip(altered.tokens.tolist(), altered.lengths, strict=True):
        assert tokenizer.decode(tokens[:length]).split() == ["⁇", "h", "g", "f"]


@pytest.mark.parametrize("keys", ["", "choice=sample", "noise=0.5,teacher=warm-start"])
def test_self_training_reads_no_reference_and_no_reward(monkeypatch, keys):
    world = world_of("Copy-v0", **COPY)
    for door in ("compute_rewards", "references", "labels", "references_for_critic"):
        monkeypatch.delattr(World, door)
    agent, batch = agent_of(f"self-training:{keys}", world), world.batch(np.arange(20))
    before = greedy(agent.policy, batch.sources)
    torch.manual_seed(1)
    torch.nn.init.normal_(agent.policy.model.decoder_norm.weight)
    supervised, now = agent.collect(batch), greedy(agent.policy, batch.sources)
    assert len(agent.pool) == len(world.mdp.examples)
    assert torch.equal(supervised.labels, now.tokens) == (keys == "")
    assert torch.equal(supervised.labels, before.tokens) == ("warm-start" in keys)
    assert torch.equal(supervised.sources.tokens, batch.sources.tokens) == ("noise" not in keys)


def test_co_training_learns_from_agreed_outputs_only():
    world = world_of("Copy-v0", labelled=5, **TAGS)
    agent, batch = (
        agent_of("co-training:peer_width=8,mle_weight=0.5", world, policy_for(world, **SMALL)),
        world.batch(np.arange(60)),
    )
    agent.updates = 3
    agent.loss(agent.collect(batch)).value.backward()
    assert all(weight.grad is None for weight in agent.policy.model.parameters())
    assert all(weight.grad is not None for weight in agent.parameters())

    agent.update, policies = 2, (agent.policy, agent._peer_policy)
    experience = agent.collect(batch)
    own, peers = (greedy(policy, batch.sources) for policy in policies)
    agrees = torch.tensor([listed(own, row) == listed(peers, row) for row in range(60)])
    assert 0 < agrees.sum() < 60
    torch.manual_seed(0)
    value = agent.loss(experience).value
    torch.manual_seed(0)
    expected = 0
    for policy in policies:
        fit = policy.score(batch.sources, own.tokens, own.mask, dropout=True).log_probs
        expected += 0.5 * experience.gold.loss(policy).value - fit[agrees].sum() / 60
    torch.testing.assert_close(value, expected)
