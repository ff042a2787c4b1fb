import weakref

import pytest
import torch

from seqgym.decoding import chunks
from seqgym.decoding.policy import Policy
from seqgym.decoding.shortcuts import scoring
from tests.every_agent import CASES, learn, make_agent, pretrained_agent
from tests.tiny_models import save_model

TOKENS, VOCABULARY = 7, 10


@pytest.mark.parametrize("spec", [spec for spec, tagger in CASES if not tagger])
def test_chunks_change_no_gradient_and_no_scoring_holds_more(monkeypatch, spec):
    whole, sizes = learn(make_agent(spec, length=3), [3]), []

    def note_rows(owner, name, place):
        function = getattr(owner, name)

        def noted(*arguments):
            sizes.extend([len(arguments[place])] * torch.is_grad_enabled())
            return function(*arguments)

        monkeypatch.setattr(owner, name, noted)

    monkeypatch.setattr(chunks, "MOST_SCORES", TOKENS * VOCABULARY)
    note_rows(Policy, "logits", 1)
    note_rows(scoring, "linear_log_likelihood", 0)
    torch.testing.assert_close(learn(make_agent(spec, length=3), [3]), whole, atol=1e-5, rtol=1e-4)
    assert max(sizes) <= TOKENS


def test_logits_from_a_models_own_pass_are_chunked_whatever_the_dropout(monkeypatch, tmp_path):
    """The rollout is scored without dropout, and then the term of mle_weight turns it on."""
    model = save_model("cohere", tmp_path, attention_dropout=0.1)

    def learnt():
        return learn(pretrained_agent(model, 12, "reinforce:samples=2,mle_weight=0.1"), [3])

    whole = learnt()
    monkeypatch.setattr(chunks, "MOST_SCORES", 10_000)
    torch.testing.assert_close(learnt(), whole, atol=1e-4, rtol=1e-4)


def test_only_the_last_chunk_is_kept_for_the_gradient(monkeypatch):
    monkeypatch.setattr(chunks, "MOST_SCORES", 2 * VOCABULARY)
    weight, hidden, made = torch.randn(3, VOCABULARY, requires_grad=True), torch.randn(7, 3), []

    def normalizers(rows):
        scores = rows @ weight
        made.append(weakref.ref(scores.untyped_storage()))
        return scores.logsumexp(dim=1)

    total = chunks.in_chunks(normalizers, VOCABULARY, hidden).sum()
    assert [scores() is not None for scores in made] == [False, False, False, True]
    expected = torch.autograd.grad((hidden @ weight).logsumexp(dim=1).sum(), weight)
    torch.testing.assert_close(torch.autograd.grad(total, weight), expected)
