"""The kernel against sacrebleu, at every prefix."""

import itertools
import random

import numpy as np
import pytest

from seqgym.data.reading.lines import read_text
from seqgym.data.tokenizers import CharTokenizer, WordTokenizer
from seqgym.data.vocabularies import parse_vocabulary
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.compiled import TOKENIZERS, CompiledScorer
from tests.metrics.prefixes import PLAIN, REWRITTEN, byte_case, check_prefixes, random_case
from tests.support import shared_data, tokenizers_for
from tests.tiny_models import PUBLISHED


@pytest.mark.usefixtures("kernel_only")
@pytest.mark.parametrize("vocabulary", ["word", "char", "sentencepiece:size=120"])
@pytest.mark.parametrize("tokenize", TOKENIZERS)
def test_digits_punctuation_and_other_scripts(tokenize, vocabulary):
    for seed, lowercase in enumerate([False, True]):
        metric = Bleu(tokenize=tokenize, lowercase=lowercase)
        check_prefixes(metric, *random_case(seed, PLAIN, vocabulary))


@pytest.mark.parametrize("vocabulary", ["word", "char", "sentencepiece:size=120"])
@pytest.mark.parametrize("lowercase", [False, True])
@pytest.mark.parametrize("tokenize", ["13a", "intl", "zh"])
@pytest.mark.slow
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
@pytest.mark.parametrize(
    ("order", "effective_order"), [(1, True), (2, False), (4, True), (4, False), (6, True)]
)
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
    scorer = Bleu().prefix_scorer([["a & b b b"], ["b a"]], tokenizer).with_rows(1)

    def score(example, output):
        ids = np.array([tokenizer.encode(output)], np.int32)
        return scorer.scores(np.array([0]), np.array([example]), ids, np.array([ids.size]))[0]

    score(0, text)
    scorer.restart(np.array([0]))
    request.getfixturevalue("kernel_only")
    assert score(1, "b a") == 1


@pytest.mark.slow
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


@pytest.mark.usefixtures("kernel_only")
@pytest.mark.parametrize("family", ["gpt2", "llama", PUBLISHED[1]])
@pytest.mark.parametrize("tokenize", TOKENIZERS)
def test_pieces_that_end_inside_a_character(pretrained, tokenize, family):
    tokenizer = tokenizers_for(pretrained(family))[1]
    fragments = [*(text for text in PLAIN if text != "İ"), "\ufffd"]
    for seed, lowercase in enumerate([False, True]):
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
    assert isinstance(Bleu().prefix_scorer(references, tokenizer), CompiledScorer)
    check_prefixes(Bleu(), tokenizer, references, outputs)
