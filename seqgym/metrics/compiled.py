"""Prefix scores from the kernels, falling back to the metric for rows they cannot score."""

import copy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import sacrebleu
from numpy.typing import NDArray

from seqgym.metrics import word_kernel as kernel
from seqgym.metrics.base import Detokenizer, Metric, PrefixScorer, References
from seqgym.metrics.score_kernels import BLOCK

TOKENIZERS = ("13a", "intl", "zh", "char", "none")
"""The sacrebleu tokenizers whose rules the word kernel knows."""

_CHUNK = 10_000  # Texts are converted so many at a time, which bounds the copies.
_SIGMA = "Σ"  # The one character whose lower case depends on its neighbours.


@dataclass(frozen=True)
class Tokenization:
    """How a metric splits a text into the units that it counts."""

    tokenize: str
    lowercase: bool = False
    with_spaces: bool = False
    """Under `char`, whether white space is counted too."""


class KernelSpec(NamedTuple):
    """One of `score_kernels`, and the columns of its state."""

    kernel: Any
    options: tuple
    per_row: int
    per_reference: int
    per_block: int


class CompiledScorer(PrefixScorer):
    """A step costs the same however long the prefix is."""

    def __init__(
        self,
        metric: Metric,
        references: References,
        tokenizer: Detokenizer,
        tokenization: Tokenization,
        kernel_spec: KernelSpec,
    ) -> None:
        super().__init__(metric, references, tokenizer)
        self._tokenization, self._kernel_spec = tokenization, kernel_spec
        is_13a = tokenization.tokenize == "13a"
        texts = [text for example in references for text in example]
        surfaces = list(tokenizer.surfaces or ())
        if tokenization.lowercase:
            texts = [text.lower() for text in texts]
            surfaces = list(map(_lowercase, surfaces))
        if is_13a:
            texts = [_rewrite(text.rstrip()) for text in texts]

        trie, words, starts = _index(*_symbols(texts, tokenization, is_whole=True), is_13a)
        first_references = np.cumsum([0, *map(len, references)])
        self._reference_tables = (words, starts, first_references)
        symbols, ends = _symbols(surfaces, tokenization)
        token_starts, word_starts = np.append(0, ends), np.zeros(len(surfaces), np.int32)
        kernel.index_tokens(symbols, token_starts, trie, word_starts)
        # The symbols of the characters that loose bytes have spelt so far, by code point.
        has_bytes = any(map(_is_loose_byte, set("".join(surfaces))))
        self._characters = np.zeros(sys.maxunicode + 1 if has_bytes else 0, np.int32)
        self._add_characters([kernel.REPLACEMENT] if has_bytes else [])
        mode = kernel.WITH_SPACES if tokenization.with_spaces else kernel.PLAINLY
        self._token_tables = (
            *(symbols, token_starts, word_starts, trie, self._characters),
            *(kernel.AS_13A if is_13a else mode, max(map(len, surfaces))),
        )

        columns = kernel_spec.per_reference + kernel_spec.per_block * -(-np.diff(starts) // BLOCK)
        per_example = np.diff(np.append(0, columns.cumsum())[first_references])
        self._columns = kernel_spec.per_row + per_example.max(initial=0)
        self._make_rows(0)

    def with_rows(self, count: int) -> Self:
        scorer = copy.copy(self)
        scorer._make_rows(count)
        return scorer

    def _make_rows(self, count: int) -> None:
        self._states = np.zeros((count + 1, kernel.STATE_SIZE), np.int64)
        self._counts = counts = np.zeros((count + 1, self._columns), np.int64)
        out, spans = np.empty(kernel.OUT_SIZE, np.int64), np.empty((count, 3), np.int64)
        self._stream, kernel_spec = np.empty(0, np.int32), self._kernel_spec
        self._read = partial(kernel.read_rows, *self._token_tables, self._states, out, spans)
        self._count = partial(
            kernel_spec.kernel, *kernel_spec.options, *self._reference_tables, counts, spans
        )

    def restart(self, rows: NDArray) -> None:
        kernel.restart_rows(self._states, rows)

    def branch(self, parents: NDArray, children: NDArray) -> None:
        """Copy each parent row's state to its row in `children`."""
        self._states[children] = self._states[parents]
        self._counts[children] = self._counts[parents]

    def scores(
        self, rows: NDArray, examples: NDArray, prefixes: NDArray, lengths: NDArray
    ) -> NDArray[np.float64]:
        scores, any_failed = self._run_kernels(rows, examples, prefixes, lengths)
        if any_failed:
            self._rescore(scores, rows, examples, prefixes, lengths)
        return scores

    def _run_kernels(
        self, rows: NDArray, examples: NDArray, prefixes: NDArray, lengths: NDArray
    ) -> tuple[NDArray[np.float64], bool]:
        while (outcome := self._read(self._stream, rows, prefixes, lengths)) < 0:
            self._stream = np.empty(-2 * outcome, np.int32)
        scores = np.empty(len(rows))
        self._count(self._stream, rows, examples, scores)
        return scores, outcome > 0

    def _rescore(self, scores: NDArray, rows: NDArray, *batch: NDArray) -> None:
        """Failed rows: by the kernels again if characters were unknown, else by the metric."""
        causes = self._states[:, kernel.GAVE_UP]
        while len(places := np.flatnonzero(causes[rows] > 1)):
            self._add_characters(causes[rows[places]].tolist())
            self.restart(rows[places])
            scores[places], _ = self._run_kernels(rows[places], *batch)
        if len(places := np.flatnonzero(causes[rows])):
            scores[places] = super().scores(rows[places], *batch)

    def _add_characters(self, code_points: Sequence[int]) -> None:
        for code in set(code_points):
            text = _lowercase(chr(code)) if self._tokenization.lowercase else chr(code)
            symbols, _ = _symbols([text], self._tokenization)
            self._characters[code] = symbols[0] if len(symbols) == 1 else kernel.INEXACT


def _lowercase(text: str) -> str:
    return _SIGMA if _SIGMA in text else text.lower()


def _is_loose_byte(char: str) -> bool:
    return "\udc80" <= char <= "\udcff"


def _rewrite(text: str) -> str:
    for old, new in kernel.REWRITES.items():
        text = text.replace(old, new)
    return text


def _symbols(
    texts: Sequence[str], tokenization: Tokenization, is_whole: bool = False
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """The kernel's symbols for `texts`, end to end, and where each text ends.

    A text that `is_whole` is a reference, which no decoding strips or shortens.
    """
    parts = ["".join(texts[start : start + _CHUNK]) for start in range(0, len(texts), _CHUNK)]
    alphabet = set().union(*parts)
    tokenize = sacrebleu.BLEU(tokenize=tokenization.tokenize).tokenizer
    table = np.zeros(max(map(ord, alphabet), default=0) + 1, np.int32)
    for char in alphabet:
        is_ambiguous = tokenization.lowercase and char == _SIGMA
        kind = kernel.INEXACT if is_ambiguous else _kind(char, tokenize)
        if kind == kernel.SPACE and tokenization.with_spaces:
            kind = kernel.ALONE if is_whole else kind if char == " " else kernel.INEXACT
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
    holds_a_stop = " " not in tokenize(f"{char}.{char}") and " " in tokenize("a.a")
    return kernel.DIGIT if holds_a_stop else kernel.LETTER


def _index(symbols: NDArray, ends: NDArray, is_13a: bool) -> tuple[NDArray, NDArray, NDArray]:
    """A trie of the references' words, each reference as word ids, and where each starts."""
    words, starts = np.empty(len(symbols), np.int32), np.zeros(len(ends) + 1, np.int64)
    state, out = np.empty(kernel.STATE_SIZE, np.int64), np.empty(kernel.OUT_SIZE, np.int64)
    trie = np.zeros(1 << 10, np.int64)
    while not kernel.index_words(symbols, ends, is_13a, trie, words, starts, state, out):
        trie = np.zeros(2 * len(trie), np.int64)
    return trie, np.pad(words[: starts[-1]], (0, BLOCK)), starts  # A whole block is always read.
