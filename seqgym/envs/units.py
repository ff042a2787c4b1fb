"""What the metrics count in a user's references, where words would score a near miss as 0."""

from functools import lru_cache

from seqgym.data.examples import SPLITS, Corpus, references_of
from seqgym.data.word_lists import (
    are_numbers,
    are_single_words,
    is_chinese,
    is_unspaced,
    word_list_sides,
)


@lru_cache(maxsize=8)
def suited_metric(corpus: Corpus) -> dict[str, str]:
    """The defaults of the keywords `metric`, `unit` and `bleu_tokenize`, where they change."""
    if not (texts := references_of(corpus.splits["all"])):
        return {}
    sides = word_list_sides(corpus) if corpus.has_references else None
    is_word_list = bool(sides and sides[1] == "words")
    if are_numbers(texts):
        return {"metric": "exact", "unit": "char", "bleu_tokenize": "char"}
    splits = (references_of(corpus.splits[name]) for name in SPLITS)
    if unspaced := next(filter(is_unspaced, splits), None):
        tokenize = "zh" if is_chinese(unspaced) else "char"
        return {
            "metric": "edit" if is_word_list else "bleu",
            "unit": "char",
            "bleu_tokenize": tokenize,
        }
    if is_word_list or are_single_words(texts):
        return {"metric": "edit", "unit": "char", "bleu_tokenize": "char"}
    return {}
