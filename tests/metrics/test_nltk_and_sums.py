import math
import sys
from types import SimpleNamespace

import pytest
import sacrebleu
from nltk.translate.nist_score import corpus_nist, sentence_nist

from seqgym import UsageError
from seqgym.rewards.specs import make_metric

OUTPUTS = ["The cat sat on the mat, purring.", "A dog barks at the red car"]
REFERENCES = [
    ["The cat sat on a mat.", "A cat is on the mat, purring."],
    ["The dog barks at a car"],
]


def cut(text):
    return text.replace(",", " ,").replace(".", " .").split()


def meteor_of(matches, chunks, written, wanted):
    precision, recall = matches / written, matches / wanted
    return (1 - 0.5 * (chunks / matches) ** 3) * 10 * precision * recall / (recall + 9 * precision)


def stand_in(monkeypatch, is_there):
    """For nltk's WordNet, which is a separate download."""

    def load():
        if not is_there:
            raise LookupError

    synset = SimpleNamespace(lemmas=lambda: [SimpleNamespace(name=lambda: "car")])
    wordnet = SimpleNamespace(ensure_loaded=load, synsets=lambda w: [synset] * (w == "auto"))
    monkeypatch.setitem(vars(sys.modules["nltk.corpus"]), "wordnet", wordnet)


def test_meteor_follows_its_formula_with_stems_and_the_best_reference():
    meteor = make_metric("meteor:wordnet=false")
    score = meteor.score("Dogs bark loudly.", ["no", "the dog barks."])
    assert score == pytest.approx(meteor_of(3, 2, 4, 4))
    assert meteor.score("", ["a"]) == meteor.score("b", ["a"]) == 0
    corpus = meteor.corpus_score(["a b", "x"], [["a b c"], ["y"]])
    assert corpus.value == pytest.approx(100 * meteor_of(2, 1, 2, 3) / 2)


@pytest.mark.parametrize(
    ("spec", "is_there", "is_used"),
    [("meteor", True, True), ("meteor", False, False), ("meteor:wordnet=false", True, False)],
)
def test_the_signature_says_whether_wordnet_was_used(monkeypatch, spec, is_there, is_used):
    stand_in(monkeypatch, is_there)
    value, signature = make_metric(spec).corpus_score(["red auto"], [["red car"]])
    assert value == pytest.approx(100 * meteor_of(1 + is_used, 1, 2, 2))
    assert f"|wordnet:{is_used}|".lower() in signature
    assert make_metric(f"bleu+{spec}").resources == ("wordnet",) * is_used


def test_what_is_missing_is_named(monkeypatch):
    stand_in(monkeypatch, False)
    with pytest.raises(UsageError, match=r"nltk\.downloader wordnet"):
        make_metric("meteor:wordnet=true")
    monkeypatch.setitem(sys.modules, "nltk", None)
    with pytest.raises(UsageError, match=r"\[metrics\]"):
        make_metric("nist")


def test_nist_is_nltks_and_unscaled():
    nist, references = make_metric("nist"), [list(map(cut, texts)) for texts in REFERENCES]
    assert (
        nist.score(OUTPUTS[0], REFERENCES[0]) == sentence_nist(references[0], cut(OUTPUTS[0])) > 1
    )
    assert nist.corpus_score(OUTPUTS, REFERENCES).value == corpus_nist(
        references, [*map(cut, OUTPUTS)]
    )


def test_nist_of_outputs_too_short_for_nltk():
    nist = make_metric("nist")
    assert nist.score("a b c", ["a b c"]) == pytest.approx(math.log2(3))
    assert nist.score("a b", ["a b c"]) == pytest.approx(math.log2(3) / 2)  # The penalty at 2/3.
    assert nist.score("", ["a"]) == nist.score("a", ["<skipped>"]) == nist.score("A", ["a b"]) == 0
    assert make_metric("nist:lowercase=true").score("A B", ["a b"]) == 1


def test_a_weighted_sum_keeps_each_terms_options():
    metric = make_metric("0.7 * bleu:lowercase=true,smooth_method=add-k + 2e+0*ter + -1*chrf")
    pair, streams = (OUTPUTS[1], REFERENCES[1]), [[texts[0] for texts in REFERENCES]]
    bleu = sacrebleu.sentence_bleu(*pair, lowercase=True, smooth_method="add-k").score
    expected = 0.7 * bleu + 2 * (100 - sacrebleu.sentence_ter(*pair).score)
    assert 100 * metric.score(*pair) == pytest.approx(
        expected - sacrebleu.sentence_chrf(*pair).score
    )

    outputs = [streams[0][0], OUTPUTS[1]]
    value, signature = metric.corpus_score(outputs, [texts[:1] for texts in REFERENCES])
    bleu = sacrebleu.corpus_bleu(outputs, streams, lowercase=True).score
    expected = 0.7 * bleu + 2 * (100 - 25)  # Three edits for twelve words.
    assert value == pytest.approx(expected - sacrebleu.corpus_chrf(outputs, streams).score)
    assert signature.startswith("0.7*bleu(nrefs:1|case:lc|")
    assert " + -1*chrf(" in signature


def test_the_terms_of_a_sum_weigh_alike_in_the_reward_and_in_the_corpus_score():
    metric = make_metric("0.5*bleu+0.5*nist")
    value = metric.corpus_score(OUTPUTS[:1], REFERENCES[:1]).value
    assert value == pytest.approx(100 * metric.score(OUTPUTS[0], REFERENCES[0]))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("bleu*0.5+chrf*0.5", "Put the weight first"),
        ("half*bleu", "The weight of bleu must be a number"),
        ("nan*bleu", "must be a number"),
        ("bleu+chrff", "Did you mean 'chrf'"),
        ("bleu+", "Unknown metric ''"),
        ("chrf++", "chrf:word_order=2"),
        ("0.5*bleu-0.5*ter", "The weight of ter"),
    ],
)
def test_a_sum_that_cannot_be_read(spec, message):
    with pytest.raises(UsageError, match=message):
        make_metric(spec)
