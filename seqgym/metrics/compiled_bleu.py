"""Prefix BLEU through the kernel, and through sacrebleu for the rows that the kernel gives up."""

import copy
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import sacrebleu
from numpy.typing import NDArray

from seqgym.metrics import bleu_kernel as kernel
from seqgym.metrics.base import Detokenizer, PrefixScorer, References

if TYPE_CHECKING:
    from seqgym.metrics.bleu import Bleu

TOKENIZERS = ("13a", "intl", "zh", "char", "none")
"""The sacrebleu tokenizers whose rules the kernel knows."""

_SMOOTHING = {
    "exp": kernel.EXP,
    "floor": kernel.FLOOR,
    "add-k": kernel.ADD_K,
    "none": kernel.NO_SMOOTHING,
}
_PART = 10_000  # Texts are converted so many at a time, which bounds the copies.
_SIGMA = "Σ"  # The one character whose lower case depends on its neighbours.


class CompiledBleu(PrefixScorer):
    """A step costs the same however long the prefix is."""

    def __init__(self, metric: "Bleu", references: References, tokenizer: Detokenizer) -> None:
        super().__init__(metric, references, tokenizer)
        is_13a = metric.tokenize == "13a"
        texts = [text for example in references for text in example]
        surfaces = list(tokenizer.surfaces or ())
        if metric.lowercase:
            texts = [text.lower() for text in texts]
            surfaces = list(map(_lowered, surfaces))
        if is_13a:
            texts = [_rewrite(text.rstrip()) for text in texts]

        trie, words, starts = _index(*_symbols(texts, metric), is_13a)
        symbols, ends = _symbols(surfaces, metric)
        token_starts, word_starts = np.append(0, ends), np.zeros(len(surfaces), np.int32)
        kernel.index_tokens(symbols, token_starts, trie, word_starts)
        first_references = np.cumsum([0, *map(len, references)])
        # The symbols of the characters that loose bytes have spelt so far, by code point.
        has_bytes = any(map(_is_loose_byte, set("".join(surfaces))))
        self._characters = np.zeros(sys.maxunicode + 1 if has_bytes else 0, np.int32)
        self._bleu = metric
        self._learn([kernel.REPLACEMENT] if has_bytes else [])
        self._tables = (
            *(symbols, token_starts, word_starts, trie, words, starts, first_references),
            self._characters,
        )

        smooth_value = metric.smooth_value
        if smooth_value is None:
            smooth_value = sacrebleu.BLEU.SMOOTH_DEFAULTS[metric.smooth_method] or 0
        order, smoothing = metric.max_ngram_order, _SMOOTHING[metric.smooth_method]
        self._options = (is_13a, order, smoothing, float(smooth_value), metric.effective_order)
        most_words = np.diff(starts[first_references]).max(initial=0)
        self._states = np.zeros((0, 2, kernel.HEADER + 2 * order + most_words), np.int64)

    def with_rows(self, count: int) -> Self:
        scorer = copy.copy(self)
        scorer._states = np.zeros((count, *self._states.shape[1:]), np.int64)
        return scorer

    def restart(self, rows: NDArray) -> None:
        self._states[rows, 0, kernel.CONSUMED] = 0

    def scores(
        self, rows: NDArray, examples: NDArray, prefixes: NDArray, lengths: NDArray
    ) -> NDArray[np.float64]:
        scores, out = np.empty(len(rows)), np.empty(kernel.OUT_SIZE, np.int64)
        batch = (rows, examples, prefixes, lengths)
        if kernel.score_rows(self._states, *batch, self._tables, self._options, out, scores):
            self._rescore(scores, *batch)
        return scores

    def _rescore(self, scores: NDArray, rows: NDArray, *batch: NDArray) -> None:
        """Fill in the NaNs: by the kernel if it lacked only characters, else by sacrebleu."""
        out = np.empty(kernel.OUT_SIZE, np.int64)
        while len(places := np.flatnonzero(self._states[rows, 0, kernel.GAVE_UP] > 1)):
            stuck, again = rows[places], np.empty(len(places))
            self._learn(self._states[stuck, 0, kernel.GAVE_UP].tolist())
            self.restart(stuck)
            kernel.score_rows(self._states, stuck, *batch, self._tables, self._options, out, again)
            scores[places] = again
        if (given_up := np.isnan(scores)).any():
            scores[given_up] = super().scores(rows[given_up], *batch)

    def _learn(self, code_points: Sequence[int]) -> None:
        for code in set(code_points):
            text = _lowered(chr(code)) if self._bleu.lowercase else chr(code)
            symbols, _ = _symbols([text], self._bleu)
            self._characters[code] = symbols[0] if len(symbols) == 1 else kernel.INEXACT


def _lowered(text: str) -> str:
    return _SIGMA if _SIGMA in text else text.lower()


def _is_loose_byte(char: str) -> bool:
    return "\udc80" <= char <= "\udcff"


def _rewrite(text: str) -> str:
    for old, new in kernel.REWRITES.items():
        text = text.replace(old, new)
    return text


def _symbols(texts: Sequence[str], metric: "Bleu") -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """The kernel's symbols for `texts`, end to end, and where each text ends."""
    parts = ["".join(texts[start : start + _PART]) for start in range(0, len(texts), _PART)]
    alphabet = set().union(*parts)
    tokenize = sacrebleu.BLEU(tokenize=metric.tokenize).tokenizer
    table = np.zeros(max(map(ord, alphabet), default=0) + 1, np.int32)
    for char in alphabet:
        kind = kernel.INEXACT if metric.lowercase and char == _SIGMA else _kind(char, tokenize)
        table[ord(char)] = ord(char) << kernel.KIND_BITS | kind
    symbols, start = np.empty(sum(map(len, parts)), np.int32), 0
    for part in parts:
        code_points = np.frombuffer(part.encode("utf-32-le", "surrogatepass"), "<u4")
        symbols[start : start + len(part)] = table[code_points]
        start += len(part)
    return symbols, np.cumsum([len(text) for text in texts], dtype=np.int64)


def _kind(char: str, tokenize: Callable[[str], str]) -> int:
    """Ask sacrebleu what it does with `char`, so that its Unicode tables are not copied here."""
    if _is_loose_byte(char):
        return kernel.BYTE
    if char.isspace():
        return kernel.SPACE
    among_letters, among_digits = (" " in tokenize(f"{side}{char}{side}") for side in "a1")
    if among_letters:
        return kernel.ALONE if among_digits else kernel.STOP
    if among_digits:
        return kernel.DASH
    return kernel.LETTER if " " in tokenize(f"{char}.{char}") else kernel.DIGIT


def _index(symbols: NDArray, ends: NDArray, is_13a: bool) -> tuple[NDArray, NDArray, NDArray]:
    """A trie of the references' words, each reference as word ids, and where each starts."""
    words, starts = np.empty(len(symbols), np.int32), np.zeros(len(ends) + 1, np.int64)
    state, out = np.empty(kernel.HEADER, np.int64), np.empty(kernel.OUT_SIZE, np.int64)
    trie = np.zeros(1 << 10, np.int64)
    while not kernel.index_words(symbols, ends, is_13a, trie, words, starts, state, out):
        trie = np.zeros(2 * len(trie), np.int64)
    return trie, words[: starts[-1]].copy(), starts
