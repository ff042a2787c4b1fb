import random
import statistics

import pytest
from rouge_score.rouge_scorer import RougeScorer

from seqgym.rewards.specs import make_metric

WORDS = [
    "the",
    "The",
    "cats",
    "cat",
    "running",
    "runs",
    "was",
    "3.5",
    "x-ray",
    "é",
    "İs",
    "!",
    "\n",
    "_",
]


@pytest.mark.parametrize("use_stemmer", [False, True])
@pytest.mark.parametrize("variant", "12L")
def test_it_equals_the_rouge_score_package(variant, use_stemmer):
    draws, key = random.Random(0), f"rouge{variant}"

    def text():
        return " ".join(draws.choices(WORDS, k=draws.randint(0, 12)))

    pairs = [(text(), [text() for _ in range(draws.randint(1, 3))]) for _ in range(200)]
    theirs = RougeScorer([key], use_stemmer)
    expected = [
        theirs.score_multi(references, output)[key].fmeasure for output, references in pairs
    ]
    ours = make_metric(f"rouge:variant={variant},use_stemmer={use_stemmer}")
    assert [ours.score(*pair) for pair in pairs] == pytest.approx(expected, abs=1e-12)
    whole = ours.corpus_score(*zip(*pairs, strict=True)).value
    assert whole == pytest.approx(100 * statistics.fmean(expected))
    assert whole > 5
