"""Searches over raw scores and over tags, against listing every output."""

from dataclasses import replace

import pytest
import torch

from seqgym.decoding.beam import beam_search, search
from seqgym.decoding.chain import Chain
from seqgym.decoding.policy import GlobalScores
from seqgym.decoding.sampling import greedy, sample
from seqgym.decoding.text import decode_texts
from tests.decoding.brute_force import listed, ranked, raw_scores, setting


@pytest.mark.parametrize("cap", [2, 4])
@pytest.mark.parametrize("seed", range(3))
def test_the_partition_function_and_the_viterbi_paths(seed, cap):
    _, policy, batch = setting("crf", True, seed, max_length=cap)
    policy = replace(policy, global_scores=GlobalScores())
    log_partition = Chain.of(policy, batch.sources).log_partition()
    best, five = search(policy, batch.sources, 1), search(policy, batch.sources, 5)
    for row in range(4):
        scores = raw_scores(policy, batch.sources, row)
        torch.testing.assert_close(log_partition[row], torch.stack([*scores.values()]).logsumexp(0))
        assert listed(best, row) == ranked(scores)[:1]
        assert listed(five, row) == ranked(scores)[:5]  # One word has only three.
        expected = [scores[output].item() for output in listed(five, row)]
        totals = five.log_probs[row].sum(dim=-1).tolist()
        assert totals == pytest.approx([*expected, 0, 0][:5], abs=1e-5)


@pytest.mark.parametrize("model", ["transformer", "lstm", "conv"])
@pytest.mark.parametrize("is_tagging", [False, True])
def test_a_wide_beam_ranks_every_output_by_its_raw_score(model, is_tagging):
    _, policy, batch = setting(model, is_tagging)
    outputs = search(replace(policy, global_scores=GlobalScores()), batch.sources, 130)
    for row in range(len(batch.indices)):
        scores = raw_scores(policy, batch.sources, row)
        assert sorted(listed(outputs, row)) == sorted(scores)
        expected = sorted((score.item() for score in scores.values()), reverse=True)
        found = [scores[output].item() for output in listed(outputs, row)]
        assert found == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("model", ["transformer", "crf"])
def test_every_way_of_writing_gives_one_tag_to_each_word(model):
    _, policy, batch = setting(model, True)
    sources = batch.sources
    for outputs in (
        sample(policy, sources, 50),
        greedy(policy, sources),
        beam_search(policy, sources, 3),
    ):
        assert (outputs.lengths == sources.lengths[:, None]).all()
        assert outputs.tokens[outputs.mask].min() >= 4


def test_text_is_decoded_by_viterbi_only_under_raw_scores_and_at_any_length():
    world, policy, _ = setting("crf", True)
    reader = world.mdp.task.source_tokenizer
    exact = replace(policy, global_scores=GlobalScores())
    sources = world.batch(world.evenly_spaced(200)).sources
    best = [ranked(raw_scores(policy, sources, row))[0] for row in range(0, 200, 20)]
    texts = [world.mdp.examples[index].source for index in world.evenly_spaced(200)[::20]]
    assert decode_texts(exact, reader, texts) == [*map(policy.tokenizer.decode, best)]
    assert decode_texts(exact, reader, texts) != decode_texts(policy, reader, texts)
    for each in (policy, exact):
        assert len(decode_texts(each, reader, ["a unseen " * 50], beam=2)[0].split()) == 100
