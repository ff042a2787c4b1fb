"""The kernels against sacrebleu and rapidfuzz, at every prefix."""

import itertools
import random

import numpy as np
import pytest

from seqgym.data.tokenizers import CharTokenizer, WordTokenizer
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.distances import Edit, Hamming
from seqgym.metrics.sacre import Chrf
from tests.metrics.prefixes import PLAIN, REWRITTEN, byte_case, check_prefixes, random_case
from tests.support import tokenizers_for

VOCABULARIES = ["word", "char", "sentencepiece:size=120"]
BLIND_TO_SPACES = [Chrf(), Chrf(char_order=2, beta=0), Chrf(char_order=1, beta=3), Edit()]
OTHERS = [Chrf(lowercase=True), Chrf(whitespace=True), Chrf(word_order=2), Edit("char")]


@pytest.mark.usefixtures("kernel_only")
@pytest.mark.parametrize("vocabulary", VOCABULARIES)
@pytest.mark.parametrize("metric", BLIND_TO_SPACES, ids=repr)
def test_any_text_stays_in_the_kernel(metric, vocabulary):
    check_prefixes(metric, *random_case(0, PLAIN + REWRITTEN, vocabulary), strides=[1, 1, 0, 4])


@pytest.mark.parametrize("vocabulary", VOCABULARIES)
@pytest.mark.parametrize("metric", OTHERS, ids=repr)
def test_options_that_may_need_the_plain_score(metric, vocabulary):
    check_prefixes(metric, *random_case(1, PLAIN + REWRITTEN, vocabulary), strides=[1, 1, 0, 4])


@pytest.mark.parametrize("metric", [Chrf(), Chrf(whitespace=True), Edit(), Edit("char")], ids=repr)
def test_pieces_that_end_inside_a_character(pretrained, metric):
    tokenizer = tokenizers_for(pretrained("llama"))[1]
    check_prefixes(metric, *byte_case(tokenizer, 0, ["a", "é ", "他", " 😀", "b ", "\ufffd", "ß"]))


@pytest.mark.parametrize("metric", [Chrf(whitespace=True), Edit("char")], ids=repr)
@pytest.mark.parametrize("only_single_spaces", [False, True])
def test_every_short_string_with_spaces(request, metric, only_single_spaces):
    tokenizer = CharTokenizer(list("ab \t"))
    texts = ["".join(chars) for chars in itertools.product("ab \t⁇", repeat=4)]
    if only_single_spaces:
        request.getfixturevalue("kernel_only")
        texts = [text for text in texts if not ("  " in text or {*text} & {*"\t⁇"})]
    ids = {char: id_ for id_, char in enumerate(tokenizer.tokens)} | {"⁇": tokenizer.unknown_id}
    outputs = [[ids[char] for char in text] for text in texts]
    check_prefixes(metric, tokenizer, [["a b  a\tb ⁇ a"]] * len(texts), outputs)


@pytest.mark.usefixtures("kernel_only")
@pytest.mark.parametrize("metric", [Bleu(max_ngram_order=6), Chrf(), Edit()], ids=repr)
def test_references_on_either_side_of_a_blocks_end(metric):
    rng, tokenizer = random.Random(0), WordTokenizer(list("abc"))
    lengths = [[31], [32], [33], [64, 3], [5, 65], [100, 32, 96]]
    references = [[" ".join(rng.choices("abc", k=n)) for n in each] for each in lengths]
    outputs = [tokenizer.encode(f"{texts[-1][9:]} c {texts[0]}") for texts in references]
    check_prefixes(metric, tokenizer, references, outputs)


def test_hamming_is_not_taken_for_edit_distance():
    tokenizer = WordTokenizer(list("abc"))
    scorer = Hamming().prefix_scorer([["a b c"]], tokenizer).with_rows(1)
    prefix = np.array([tokenizer.encode("b c")])
    assert scorer.scores([0], [0], prefix, [2]).tolist() == [0]
