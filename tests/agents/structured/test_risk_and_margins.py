"""Each loss over whole outputs, in value and gradient, against listing all of them."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import sacrebleu
import torch
from rapidfuzz.distance import Hamming, Levenshtein

from seqgym.agents.candidates import as_outputs, chosen
from seqgym.agents.structured import mrt
from seqgym.agents.structured.costs import HammingCost
from seqgym.agents.structured.soft_beam import soft_beam
from seqgym.decoding.beam import beam_search, search
from seqgym.decoding.policy import GlobalScores
from seqgym.training.stepping import backward
from tests.agents.tiny import Tiny
from tests.decoding.brute_force import (
    assert_same_loss,
    gold_of,
    listed,
    ranked,
    raw_scores,
    setting,
)
from tests.support import agent_of, policy_for, world_of

COSTS = {"a": {"b": 0.1, "c": 0.6}, "c": {"a": 0.0}}
SPACES = [("crf", True), ("lstm", True), ("transformer", False)]


def mean_over_sources(world, policy, batch, loss, **options):
    rows = range(len(batch.indices))
    pairs = (
        (raw_scores(policy, batch.sources, r, **options), gold_of(world, batch, r)) for r in rows
    )
    return torch.stack([loss(scores, gold) for scores, gold in pairs]).mean()


@pytest.mark.parametrize("keys", ["", "temperature=3", "length_norm=true,temperature=0.5"])
def test_risk_with_all_candidates(keys):
    tiny = Tiny()
    agent = agent_of(f"mrt:candidates=beam,samples=50,{keys}", tiny.world, tiny.policy)
    lengths = torch.tensor([len(e) if "length_norm" in keys else 1 for e in tiny.episodes])
    weights = tiny.probabilities() ** (1 / agent.settings.temperature / lengths)
    costs = 1 - torch.tensor([*map(tiny.bleu, tiny.episodes)])
    assert_same_loss(agent, tiny.batch, weights @ costs / weights.sum())


def test_a_repeated_sample_counts_once(monkeypatch):
    tiny = Tiny()
    hit, other = (tiny.episodes.index(episode) for episode in [(5, 4, 2), (5, 2)])
    drawn = chosen(tiny.outputs, torch.tensor([[other, hit, other, other]]))
    monkeypatch.setattr(mrt, "propose", lambda *_: drawn)
    chances = tiny.probabilities()
    expected = chances[other] * (1 - tiny.bleu((5, 2))) / (chances[hit] + chances[other])
    assert_same_loss(agent_of("mrt", tiny.world, tiny.policy), tiny.batch, expected)


def test_only_a_labelled_reference_joins_the_candidates():
    world = world_of("Copy-v0", labelled=1, min_length=8)
    labelled = world.labelled[0]
    agent = agent_of("mrt:samples=3,add_reference=true", world)
    rollout = agent.collect(world.batch(np.array([labelled + 1, labelled])))
    assert rollout.unique[:, -1].tolist() == [False, True]
    assert (rollout.rewards.sum(dim=-1) == 1).nonzero().tolist() == [[1, 3]]
    assert agent.collect(world.batch(np.array([labelled + 1]))).unique.shape == (1, 3)


@pytest.mark.parametrize(
    ("spec", "model", "is_tagging"),
    [
        ("crf", "crf", True),
        *(("sequence-nll:candidates=beam,samples=130", *space) for space in SPACES),
        ("sequence-nll:samples=1500", "lstm", False),
    ],
)
def test_the_global_likelihood(spec, model, is_tagging):
    world, policy, batch = setting(
        model, is_tagging, **({"max_length": 2} if "1500" in spec else {})
    )

    def loss(scores, gold):
        return torch.stack([*scores.values()]).logsumexp(dim=0) - scores[gold]

    agent = agent_of(spec, world, policy)
    assert_same_loss(agent, batch, mean_over_sources(world, agent.policy, batch, loss))


def test_raw_scores_start_as_log_probabilities_on_average_and_then_keep_their_offset():
    world, policy, _ = setting("conv", False)
    torch.nn.init.constant_(policy.model.output.bias, 9)
    agent, gold = agent_of("hinge", world, policy), world.references(world.batch(world.labelled))
    scored = agent.score(gold)
    assert scored.raw_scores.sum().item() == pytest.approx(scored.log_probs.sum().item(), abs=1e-3)
    torch.nn.init.zeros_(policy.model.output.bias)
    later = agent_of("bso:beam=7", world, agent.policy).policy.global_scores
    assert later == GlobalScores(7, agent.policy.global_scores.offset)


def cost_function(name, world):
    tokenizer = world.mdp.task.target_tokenizer

    def words(output):
        return tokenizer.decode(output).split()

    def with_matrix(output, gold):
        pairs = zip(words(gold), words(output), strict=True)
        return sum(COSTS.get(right, {}).get(tag, 1) for right, tag in pairs if right != tag)

    def bleu(output, gold):
        text, reference = tokenizer.decode(output), tokenizer.decode(gold)
        return 1 - sacrebleu.sentence_bleu(text, [reference]).score / 100

    return {
        "none": lambda output, gold: 0,
        "one": lambda output, gold: 1,
        "hamming": lambda output, gold: Hamming.distance(words(output), words(gold)),
        "edit": lambda output, gold: Levenshtein.distance(words(output), words(gold)),
        "matrix": with_matrix,
        "bleu": bleu,
    }[name]


@pytest.mark.parametrize(
    ("spec", "cost", "model", "is_tagging"),
    [
        *(("perceptron:beam=130", "none", *space) for space in SPACES),
        *(("hinge:margin=3,beam=130", "one", *space) for space in SPACES),
        *(("cost-hinge:margin=3,beam=130", "hamming", *space) for space in SPACES),
        ("perceptron:beam=2", "none", "crf", True),
        ("cost-hinge:margin=3,beam=2", "hamming", "crf", True),
        ("cost-hinge:margin=3,beam=2", "matrix", "crf", True),
        ("cost-hinge:margin=3,beam=130", "matrix", "lstm", True),
        ("cost-hinge:margin=3,beam=130,cost=zero-one", "one", "lstm", False),
        ("cost-hinge:margin=3,beam=130,cost=edit", "edit", "lstm", False),
        ("cost-hinge:margin=3,beam=130,cost=edit", "edit", "crf", True),
        ("cost-hinge:margin=3,beam=130,cost=metric", "bleu", "lstm", False),
    ],
)
@pytest.mark.parametrize("is_trained", [False, True])
def test_the_margin_against_the_worst_rival(spec, cost, model, is_tagging, is_trained):
    world, policy, batch = setting(
        model, is_tagging, **{"costs": COSTS} if cost == "matrix" else {}
    )
    if is_trained:  # Then some references are the best output, and some beat the margin.
        teach(agent_of("sequence-nll", world, policy), world.batch(batch.indices[::2]))
    cost = cost_function(cost, world)

    def loss(scores, gold):
        threats = [score + 3 * cost(o, gold) for o, score in scores.items() if o != gold]
        return (torch.stack(threats).max() - scores[gold]).relu()

    agent = agent_of(spec, world, policy)
    assert_same_loss(agent, batch, mean_over_sources(world, agent.policy, batch, loss))


def teach(agent, batch, steps=6):
    optimizer = torch.optim.Adam(agent.policy.model.parameters(), 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        backward(agent, agent.collect(batch))
        optimizer.step()


@pytest.mark.parametrize("cap", [2, 4])
def test_hamming_cost_is_a_sum_over_tokens_at_any_lengths(cap):
    world, policy, batch = setting("lstm", False, max_length=cap)
    outputs = beam_search(policy, batch.sources, 13)
    found = HammingCost(world, as_outputs(world.references(batch))).of(outputs)
    distance = cost_function("hamming", world)
    for row, costs in enumerate(found.tolist()):
        assert costs == [distance(o, gold_of(world, batch, row)) for o in listed(outputs, row)]


def test_a_narrow_beam_finds_what_only_the_cost_makes_a_threat():
    world, policy, batch = setting("lstm", True)
    teach(agent_of("mle", world, policy), batch, 30)
    contest = agent_of("cost-hinge:beam=2,margin=100", world, policy).collect(batch)
    assert contest.margins.tolist() == [100, 200, 300, 400]


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_perceptron_step_is_the_classical_update(is_tied):
    """With the encoder fixed, the weights move by the gold features less the rival's."""
    world, policy, batch = setting("crf", True)
    model, batch = policy.model, world.batch(batch.indices[-1:])
    weights = [model.emission.weight, model.emission.bias, model.transitions]
    for weight in weights if is_tied else []:
        torch.nn.init.zeros_(weight)
    agent, gold = agent_of("perceptron", world, policy), gold_of(world, batch, 0)
    contest, scores = agent.collect(batch), raw_scores(policy, batch.sources, 0)
    rival = listed(contest.outputs, 0)[1]
    assert rival != gold
    assert scores[rival] == max(scores.values()) >= scores[gold]

    expected, words = [w.detach().clone() for w in weights], model.encode(*batch.sources).words[0]
    for output, sign in [(gold, 0.5), (rival, -0.5)]:
        for word, (before, tag) in zip(
            words.detach(), itertools.pairwise((1, *output)), strict=False
        ):
            expected[0][tag] += sign * word
            expected[1][tag] += sign
            expected[2][before, tag] += sign
    backward(agent, contest)
    torch.optim.SGD(weights, lr=0.5).step()
    torch.testing.assert_close(weights, expected)


def last_steps(scores):
    return {prefix: total - scores.get(prefix[:-1], 0) for prefix, total in scores.items()}


def one_less_bleu(rival, right):
    texts = [" ".join(f"w{token}" for token in tokens) for tokens in (rival, right)]
    return 1 - sacrebleu.sentence_bleu(texts[0], texts[1:]).score / 100


def plain_bso(scores, gold, width, margin, cost=lambda *_: 1):
    """The search over a dictionary of every prefix's score."""

    def successors(prefix):
        return [p for p in scores if p[:-1] == prefix] or [prefix]

    others, loss, time, restart = [], 0 * scores[gold], 0, 0
    while True:
        time += 1
        offers = {
            p: scores[p] for prefix in [gold[: time - 1], *others] for p in successors(prefix)
        }
        beam, right = ranked(offers)[:width], gold[:time]
        others = [p for p in ranked(offers) if p != right][: width - 1]
        if time == len(gold) or (time < len(gold) and len(beam) == width):
            last = others[0] if right == gold else beam[-2] if beam[-1] == right else beam[-1]
            if scores[right] < scores[last] + margin:
                weight = cost(last[restart:], right[restart:])
                loss = loss + weight * (margin + scores[last] - scores[right])
                others, restart = [], time
        if time >= len(gold) and all(successors(p) == [p] for p in others):
            return loss + sum(
                cost(p[restart:], gold[restart:]) * (margin + scores[p] - scores[gold]).relu()
                for p in others[:1]
            )


@pytest.mark.parametrize(
    ("model", "is_tagging", "width", "margin", "steps"),
    [
        (*space, *search, [0, 4][(row + column) % 2])
        for row, space in enumerate([*SPACES, ("conv", False)])
        for column, search in enumerate([(2, 1), (3, 0.1), (5, 0.5)])
    ],
)
def test_bso_against_a_plain_search(model, is_tagging, width, margin, steps):
    world, policy, batch = setting(model, is_tagging, seed=width)
    teach(agent_of("sequence-nll", world, policy), world.batch(batch.indices[::2]), steps)
    agent = agent_of(f"bso:beam={width},margin={margin}", world, policy)
    expected = mean_over_sources(
        world, agent.policy, batch, lambda *pair: plain_bso(*pair, width, margin), prefixes=True
    )
    assert_same_loss(agent, batch, expected)


@pytest.mark.parametrize(("model", "is_tagging"), SPACES[1:])
@pytest.mark.parametrize(("keys", "margin"), [("cost=bleu", 1), ("scores=last,cost=bleu", 0.3)])
def test_bso_as_its_authors_wrote_it(model, is_tagging, keys, margin):
    world, policy, batch = setting(model, is_tagging, seed=3)
    teach(agent_of("sequence-nll", world, policy), world.batch(batch.indices[::2]), 2)
    agent = agent_of(f"bso:beam=3,margin={margin},{keys}", world, policy)

    def loss(scores, gold):
        costs = [one_less_bleu] if "bleu" in keys else []
        return plain_bso(last_steps(scores) if "last" in keys else scores, gold, 3, margin, *costs)

    assert_same_loss(
        agent, batch, mean_over_sources(world, agent.policy, batch, loss, prefixes=True)
    )


@pytest.mark.parametrize("model", ["crf", "lstm"])
def test_a_model_trained_on_last_steps_is_searched_by_them(model):
    world, policy, batch = setting(model, True)
    policy = agent_of("bso:scores=last", world, policy).policy
    found = search(policy, batch.sources, 2)
    for row, length in enumerate(batch.sources.lengths):
        scores, beam = last_steps(raw_scores(policy, batch.sources, row, prefixes=True)), [()]
        for _ in range(length):
            beam = ranked({p: score for p, score in scores.items() if p[:-1] in beam})[:2]
        assert listed(found, row) == beam
    assert agent_of("hinge", world, policy).policy.sums_scores


def test_the_beam_grows_and_the_sharpness_rises():
    world, policy, _ = setting("crf", True)
    bso, soft = (
        agent_of(spec, world, policy)
        for spec in ("bso:beam=6,anneal=0.5", "soft-beam:sharpness=2,final_sharpness=32")
    )
    seen = []
    for update in range(1, 6):
        for agent in (bso, soft):
            agent.update, agent.updates = update, 5
        seen.append((bso.beam, soft.sharpness))
    assert seen == [(2, 2), (4, 4), (6, 8), (6, 16), (6, 32)]

    gold, narrow = (
        world.references(world.batch(np.arange(9))),
        agent_of("bso:beam=2", world, policy),
    )
    assert bso.loss(gold).value != narrow.loss(gold).value
    bso.update = 1
    assert bso.loss(gold).value == narrow.loss(gold).value


def test_soft_beam_follows_its_formulas_in_value_and_gradient():
    """On a linear chain, where a soft token's scores are a mixture of the transitions' rows."""
    world, policy, batch = setting("crf", True)
    model, batch = policy.model.eval(), world.batch(batch.indices[-1:])
    emissions, moves = (
        model.emissions(model.encode(*batch.sources))[0, :, 4:],
        model.transitions[:, 4:],
    )
    beam = [(0, 0, moves[1])]  # A score, a cost, and the score of each next tag.
    for emitted, right in zip(emissions, gold_of(world, batch, 0), strict=True):
        offers = [
            (score + emitted[tag] + following[tag], cost + (tag + 4 != right), moves[tag + 4])
            for score, cost, following in beam
            for tag in range(3)
        ]
        scores = torch.stack([offer[0] for offer in offers])
        picks = [(-2 * (scores - best) ** 2).softmax(0) for best in scores.sort().values[-2:]]
        beam = [
            [
                sum(p * offer[part] for p, offer in zip(pick, offers, strict=True))
                for part in range(3)
            ]
            for pick in picks
        ]
    scores, costs = (torch.stack([place[part] for place in beam]) for part in range(2))
    agent = agent_of("soft-beam:beam=2,final_sharpness=2", world, policy)
    assert_same_loss(agent, batch, (2 * scores).softmax(0) @ costs)


def test_an_output_with_no_rival_has_no_loss_and_a_metrics_cost_is_relative():
    world, policy, batch = setting("crf", True, vocabulary=1)
    agent = agent_of("hinge", world, policy)
    assert agent.loss(agent.collect(batch)).value < 1e-6
    world, policy, batch = setting("crf", True, metric="3*exact")
    margins = agent_of("cost-hinge:cost=metric", world, policy).collect(batch).margins
    assert margins.tolist() == [3] * 4


def test_the_crf_is_trained_with_dropout():
    world, _, batch = setting("crf", True)
    agent = agent_of("crf", world, policy_for(world, name="crf", dropout=0.5))
    assert agent.loss(agent.collect(batch)).value != agent.loss(agent.collect(batch)).value


@pytest.mark.parametrize("model", ["lstm", "conv", "crf"])
@pytest.mark.parametrize("width", [2, 4])
def test_soft_beam_approaches_hard_beam_search(model, width):
    world, policy, _ = setting(model, True, costs=COSTS)
    batch, policy = world.batch(np.arange(12)), replace(policy, global_scores=GlobalScores())
    cost = HammingCost(world, as_outputs(world.references(batch)))
    hard = beam_search(policy, batch.sources, width, length_penalty=0)
    totals, is_real = hard.log_probs.sum(dim=-1), hard.lengths > 0
    distance = cost_function("matrix", world)
    costs = [distance(o, gold_of(world, batch, r)) for r in range(12) for o in listed(hard, r)]
    expected = torch.cat([(totals - totals[:, :1])[is_real], torch.tensor(costs)])

    gaps = []
    for sharpness in (1, 100, 1e8):
        soft = soft_beam(policy, batch.sources, cost.at, width, sharpness)
        gaps.append((torch.cat([each[is_real] for each in soft]) - expected).abs().mean().item())
    assert gaps[0] > max(0.05, gaps[1])
    assert gaps[1] >= gaps[2]
    assert gaps[2] < 1e-5

    agent = agent_of(f"soft-beam:beam={width},final_sharpness=1e8", world, policy)
    best = np.mean([distance(listed(hard, r)[0], gold_of(world, batch, r)) for r in range(12)])
    assert agent.loss(agent.collect(batch)).value.item() == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("name", ["mrt", "sequence-nll", "hinge", "bso", "soft-beam"])
def test_mle_weight_adds_the_token_loss(name):
    world, policy, batch = setting("lstm", True)
    world = type(world)(world.mdp, batch.indices[-1:], world.device)
    batch, values = world.batch(world.labelled), []
    for spec in (name, f"{name}:mle_weight=0.5", "mle"):
        torch.manual_seed(0)
        agent = agent_of(spec, world, policy)
        values.append(agent.loss(agent.collect(batch)).value.item())
    assert values[1] == pytest.approx(values[0] + 0.5 * values[2])
