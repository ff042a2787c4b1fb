"""The kernel against sacrebleu, at every prefix."""

import itertools
import random
from dataclasses import asdict

import numpy as np
import pytest
import sacrebleu

from seqgym.data.reading.lines import read_text
from seqgym.data.tokenizers import CharTokenizer, WordTokenizer
from seqgym.data.vocabularies import parse_vocabulary
from seqgym.metrics.base import PrefixScorer
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.compiled_bleu import TOKENIZERS, CompiledBleu
from tests.support import shared_data, tokenizers_for
from tests.tiny_models import PUBLISHED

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


def check_prefixes(metric, tokenizer, references, outputs, strides=(1,)):
    """Row i writes outputs[i] for example i, and is scored each time it has grown by a stride."""
    oracle = sacrebleu.BLEU(**asdict(metric))
    scorer = CompiledBleu(metric, references, tokenizer).with_rows(len(outputs))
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
            expected = oracle.sentence_score(text, references[row]).score / 100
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


@pytest.fixture
def kernel_only(monkeypatch):
    def refuse(*_):
        raise AssertionError("the kernel gave a row up")

    monkeypatch.setattr(PrefixScorer, "scores", refuse)


@pytest.mark.usefixtures("kernel_only")
@pytest.mark.parametrize("vocabulary", ["word", "char", "sentencepiece:size=120"])
@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("tokenize", TOKENIZERS)
def test_digits_punctuation_and_other_scripts(tokenize, lowercase, vocabulary):
    for seed in range(3):
        metric = Bleu(tokenize=tokenize, lowercase=lowercase)
        check_prefixes(metric, *random_case(seed, PLAIN, vocabulary))


@pytest.mark.parametrize("vocabulary", ["word", "char", "sentencepiece:size=120"])
@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("tokenize", ["13a", "intl", "zh"])
def test_entities_line_breaks_and_final_sigma(tokenize, lowercase, vocabulary):
    for seed in range(3):
        metric = Bleu(tokenize=tokenize, lowercase=lowercase)
        check_prefixes(metric, *random_case(seed, [*REWRITTEN, *"ab3.-"], vocabulary))


@pytest.mark.usefixtures("kernel_only")
@pytest.mark.parametrize("tokenize", ["13a", "intl", "zh"])
def test_every_short_string_of_each_kind_of_character(tokenize):
    alphabet = "a1.- $"
    tokenizer = CharTokenizer(list(alphabet))
    texts = ["".join(chars) for chars in itertools.product(alphabet, repeat=5)]
    texts = [text for text in texts if text.strip()]
    outputs = [[tokenizer.tokens.index(char) for char in text] for text in texts]
    # A tail makes the score depend on the number of words, even if both sides were cut wrongly.
    references = [[f"{text.strip()} b b b b b"] for text in texts]
    check_prefixes(Bleu(tokenize=tokenize), tokenizer, references, outputs, strides=[4, 1])


@pytest.mark.usefixtures("kernel_only")
@pytest.mark.parametrize("effective_order", [True, False])
@pytest.mark.parametrize("order", [1, 2, 4, 6])
@pytest.mark.parametrize(
    "smoothing",
    [("exp", None), ("none", None), ("floor", None), ("floor", 0.5), ("add-k", None), ("add-k", 0)],
)
def test_smoothing_and_order(smoothing, order, effective_order):
    metric = Bleu("13a", False, *smoothing, order, effective_order)
    check_prefixes(
        metric, *random_case(0, ["a ", "b ", "c ", "a b ", ". ", "d ", "a "], "word", 20)
    )


@pytest.mark.parametrize("vocabulary", ["word", "char", "sentencepiece:size=120"])
def test_several_tokens_at_once(vocabulary):
    case = random_case(7, PLAIN + REWRITTEN, vocabulary, count=150)
    check_prefixes(Bleu(), *case, strides=[3, 0, 1, 5])


@pytest.mark.usefixtures("kernel_only")
def test_references_of_thousands_of_words():
    rng = random.Random(0)
    words = [f"w{number}" for number in range(1500)]
    references = [[" ".join(rng.choices(words, k=length)) for length in (5000, 70)]]
    tokenizer = WordTokenizer(words)
    output = tokenizer.encode(references[0][0])[2000:] + tokenizer.encode(references[0][1]) * 2
    check_prefixes(Bleu(), tokenizer, references, [output], strides=[1, 150])


@pytest.mark.parametrize("text", ["a &amp; b", "a b"])
def test_a_restarted_row_forgets_its_past(text, request):
    tokenizer = WordTokenizer(["a", "b", "&amp;"])
    scorer = CompiledBleu(Bleu(), [["a & b b b"], ["b a"]], tokenizer).with_rows(1)

    def score(example, output):
        ids = np.array([tokenizer.encode(output)], np.int32)
        return scorer.scores(np.array([0]), np.array([example]), ids, np.array([ids.size]))[0]

    score(0, text)
    scorer.restart(np.array([0]))
    request.getfixturevalue("kernel_only")
    assert score(1, "b a") == 1


@pytest.mark.parametrize(
    ("pair", "tokenize"), [("de-en", "13a"), ("de-en", "intl"), ("en-zh", "zh")]
)
def test_real_system_outputs(pair, tokenize):
    stem, language = shared_data("wmt22") / f"generaltest2022.{pair}", pair[-2:]
    first, second, texts = (
        read_text(stem.with_name(f"{stem.name}.{name}.{language}")).lines[::8]
        for name in ("ref.A", "ref.B", "hyp.Online-W")
    )
    tokenizer = parse_vocabulary("sentencepiece").learn(first)
    outputs = [tokenizer.encode(text) for text in texts]
    references = list(zip(first, second, strict=True))
    check_prefixes(Bleu(tokenize=tokenize), tokenizer, references, outputs)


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


@pytest.mark.usefixtures("kernel_only")
@pytest.mark.parametrize("family", ["gpt2", "llama", PUBLISHED[1]])
@pytest.mark.parametrize("tokenize", TOKENIZERS)
def test_pieces_that_end_inside_a_character(pretrained, tokenize, family):
    tokenizer = tokenizers_for(pretrained(family))[1]
    fragments = [*(text for text in PLAIN if text != "İ"), "\ufffd"]
    for seed, lowercase in enumerate([False, False, True]):
        metric = Bleu(tokenize=tokenize, lowercase=lowercase)
        check_prefixes(metric, *byte_case(tokenizer, seed, fragments), strides=(1, 1, 1, 5))


def test_bytes_that_spell_a_character_whose_lower_case_is_not_one_fixed_letter(pretrained):
    case = byte_case(tokenizers_for(pretrained("gpt2"))[1], 0, [*"İΣσςi̇a."])
    check_prefixes(Bleu(lowercase=True), *case)


@pytest.mark.usefixtures("kernel_only")
def test_every_short_string_of_each_kind_of_byte(pretrained):
    """Under `char` the length counts each U+FFFD, so one too many or too few changes the score."""
    tokenizer = tokenizers_for(pretrained("llama"))[1]
    kinds = [0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC1, 0xC2, 0xE0, 0xED, 0xEF, 0xF0, 0xF4, 0xF5]
    ids = [tokenizer.tokens.index(f"<0x{byte:02X}>") for byte in kinds]
    a, tails = tokenizer.tokens.index("a"), [[ids[0], ids[0]], [ids[5], ids[7]]]
    outputs = [[a, *pair, *tail, a] for pair in itertools.product(ids, ids) for tail in tails]
    check_prefixes(Bleu(tokenize="char"), tokenizer, [["a\ufffda"]] * len(outputs), outputs)


@pytest.mark.parametrize("family", ["t5", "marian", PUBLISHED[0]])
def test_pretrained_sentencepiece_vocabularies_are_compiled(pretrained, family):
    tokenizer = tokenizers_for(pretrained(family))[1]
    _, references, _ = random_case(0, PLAIN, "char")
    outputs = [tokenizer.encode(f"{texts[0]} a") for texts in references]
    assert isinstance(Bleu().prefix_scorer(references, tokenizer), CompiledBleu)
    check_prefixes(Bleu(), tokenizer, references, outputs)
