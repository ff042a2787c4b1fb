"""Hard texts, and the check of a compiled score at each of their prefixes."""

import functools
import itertools
import random
from dataclasses import asdict

import numpy as np
import sacrebleu

from seqgym.data.vocabularies import parse_vocabulary

PLAIN = [
    *["a", "b", "the", "The", "cat", "it's", "x-ray", " ", " ", " ", " ", " ", "  "],
    *["3", "14", "3.5", "1,000", "2-3", "٣", "½", "５"],
    *[".", ",", "..", "...", ".,", "-", "--", "!", "?)", '"', "$", "«", "—", "…", "。", "，"],
    *[
        "é",
        "É",
        "ß",
        "İ",
        "ı",
        "ǅ",
        "他",
        "喜欢",
        "😀",
        "⁇",
        "\xa0",
        "\u3000",
        "\u2009",
        "\t",
        "\x1c",
    ],
]
REWRITTEN = [
    *[
        "&",
        "amp",
        ";",
        "&amp;",
        "&quot;",
        "&lt;",
        "&gt;",
        "&amp;lt;",
        "&AMP;",
        "&l",
        "t;",
        "&apos;",
    ],
    *["<skipped>", "<skip", "ped>", "<", ">", "\n", "-\n", "Σ", "ΟΣ", "ς", "σ"],
]


def independent(metric):
    """sacrebleu itself, or for `edit` the plain score, which is rapidfuzz's."""
    if metric.name == "edit":
        return metric.score
    scorer = {"bleu": sacrebleu.BLEU, "chrf": sacrebleu.CHRF}[metric.name](**asdict(metric))

    @functools.cache
    def score(text, references):
        return scorer.sentence_score(text, references).score / 100

    return lambda text, references: score(text, tuple(references))


def check_prefixes(metric, tokenizer, references, outputs, strides=(1,)):
    """Row i writes outputs[i] for example i, and is scored each time it has grown by a stride."""
    oracle = independent(metric)
    scorer = metric.prefix_scorer(references, tokenizer).with_rows(len(outputs))
    totals = np.array([len(output) for output in outputs])
    prefixes = np.zeros((len(outputs), totals.max()), np.int32)
    for row, output in enumerate(outputs):
        prefixes[row, : len(output)] = output
    examples, lengths = np.arange(len(outputs)), np.zeros(len(outputs), np.int64)
    strides, matched = itertools.cycle(strides), 0
    while len(rows := np.flatnonzero(lengths < totals)):
        lengths = np.minimum(lengths + next(strides), totals)
        for row, score in zip(rows, scorer.scores(rows, examples, prefixes, lengths), strict=True):
            text = tokenizer.decode(outputs[row][: lengths[row]])
            expected = oracle(text, references[row])
            assert abs(score - expected) < 1e-12, (text, references[row])
            matched += expected > 0
    assert matched, "nothing scored above 0, so nothing was shown"


def random_case(seed, fragments, vocabulary, count=40):
    """References, and outputs that splice them with noise so that long n-grams match too."""
    rng = random.Random(seed)

    def text(pool):
        return "".join(rng.choices(pool, k=rng.randint(1, 14))).strip() or "a"

    pools = [[" ", *rng.sample(fragments, 7)] for _ in range(count)]
    references = [[text(pool) for _ in range(rng.randint(1, 3))] for pool in pools]
    tokenizer = parse_vocabulary(vocabulary).learn([t for texts in references for t in texts])
    outputs = []
    for pool, texts in zip(pools, references, strict=True):
        output = [t for _ in range(2) for t in tokenizer.encode(rng.choice([*texts, text(pool)]))]
        for _ in range(rng.randint(1, 3)):
            token = rng.randrange(rng.choice([4, len(tokenizer)]))  # Often a special id.
            output.insert(rng.randint(0, len(output)), token)
        outputs.append(output)
    return tokenizer, references, outputs


def byte_case(tokenizer, seed, fragments):
    """Outputs that spell most characters in bytes, with stray and missing bytes among them."""
    _, references, _ = random_case(seed, fragments, "char")
    rng, outputs = random.Random(seed), []
    loose = [id_ for id_, text in enumerate(tokenizer.surfaces) if "\udc80" <= text <= "\udcff"]
    for texts in references:
        output = [t for _ in range(2) for t in tokenizer.encode(rng.choice(texts))]
        for _ in range(rng.randint(0, 3)):
            stray = rng.choice([rng.choice(loose), rng.randrange(len(tokenizer))])
            place = rng.randint(0, len(output))
            output[place : place + rng.randint(0, 1)] = [stray]
        outputs.append(output)
    return tokenizer, references, outputs
