"""BLEU, chrF and edit distance, updated word by word from what `word_kernel.read_rows` wrote.

A reference is cut into blocks, and a set of its places is a bit mask for each block. A row of
`counts` is the number of words so far, any columns of the whole row, and then each reference's own
columns and those of its blocks. It starts as zeros. Words that may still change are counted into
the last row, which is scratch: so each function that takes in a word reads `old` and writes `new`.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from seqgym.core.compiling import helper, kernel

BLOCK = 32
MOST_ORDERS = 30
SMOOTHING = ("exp", "floor", "add-k", "none")
_EXP, _FLOOR, _ADD_K = range(3)
_FULL = (1 << BLOCK) - 1


@intrinsic
def _compare_block(_: Any, word: Any, words: Any, begin: Any) -> Any:
    """A bit for each of the BLOCK int32s from `words[begin]` on: whether it equals `word`.

    As a loop, LLVM would unroll it and make no vector code.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word, words, begin = arguments
        vector = ir.VectorType(ir.IntType(32), BLOCK)
        data = context.make_array(signature.args[1])(context, builder, words).data
        address = builder.bitcast(builder.gep(data, [begin]), vector.as_pointer())
        zeros = vector([0] * BLOCK)
        first = builder.insert_element(zeros, word, ir.IntType(32)(0))
        copies = builder.shuffle_vector(first, zeros, zeros)
        equal = builder.icmp_signed("==", builder.load(address, align=4), copies)
        return builder.zext(builder.bitcast(equal, ir.IntType(BLOCK)), ir.IntType(64))

    return types.int64(types.int32, words, types.int64), emit


@helper
def _places_of(word: int, words: NDArray, begin: int, end: int) -> int:
    """In the block at `begin`, of a reference that stops at `end`."""
    equal: int = _compare_block(word, words, begin)  # type: ignore[call-arg]
    return equal & (1 << min(BLOCK, end - begin)) - 1


@helper
def _prefetch(
    counts: NDArray,
    rows: NDArray,
    examples: NDArray,
    words: NDArray,
    starts: NDArray,
    first_references: NDArray,
) -> None:
    """Load the rows' references into the CPU's cache together, so that the misses overlap."""
    touched = 0
    for row in rows:
        start = starts[first_references[examples[row]]]
        touched += words[start] + words[start + BLOCK // 2] + words[start + BLOCK - 1]
    counts[-1, 0] = touched  # Or the loop would be compiled away.


@helper
def _begin_row(counts: NDArray, row: int, spans: NDArray, place: int) -> tuple[int, int, int]:
    """Where the row's words begin, where the certain ones end, and where all end."""
    if spans[place, 2]:
        for column in range(counts.shape[1]):
            counts[row, column] = 0
    return spans[place - 1, 1] if place else 0, spans[place, 0], spans[place, 1]


@helper
def _claim_in_block(
    old: NDArray, new: NDArray, at: int, equal: int, order: int, found: int, carry: int
) -> tuple[int, int]:
    """`carry` has a bit for each order whose last n-gram ended at the last place before."""
    ends, carried = equal, 0
    for n in range(order):
        first, second = np.uint64(at + 2 * n), np.uint64(at + 2 * n + 1)  # Unsigned is faster.
        before, claimed = old[first], old[second]
        free = ends & ~claimed & (found >> n & 1) - 1
        new[first], new[second] = ends, claimed | free & -free
        found |= int(free != 0) << n
        ends = equal & (before << 1 | carry >> n & 1)
        carried |= before >> BLOCK - 1 << n
    return found, carried


@helper
def _claim(
    old: NDArray, new: NDArray, at: int, word: int, words: NDArray, begin: int, end: int, order: int
) -> int:
    """Each n-gram that ends in `word` claims its first unclaimed copy in one reference.

    For each order a block has two masks: where the last n-gram ends, and what is claimed. Returns
    a bit for each order that found a copy.
    """
    if 0 < end - begin <= BLOCK:  # The usual case, which compiles to half the work.
        return _claim_in_block(old, new, at, _places_of(word, words, begin, end), order, 0, 0)[0]
    found, carry = 0, 0
    while begin < end:
        equal = _places_of(word, words, begin, end)
        found, carry = _claim_in_block(old, new, at, equal, order, found, carry)
        at, begin = at + 2 * order, begin + BLOCK
    return found


@helper
def _closest_length(starts: NDArray, first: int, last: int, length: int) -> int:
    best = starts[first + 1] - starts[first]
    for reference in range(first + 1, last):
        other = starts[reference + 1] - starts[reference]
        if (abs(other - length), other) < (abs(best - length), best):
            best = other
    return best


@helper
def _bleu(counts: NDArray, reference_length: int, options: tuple) -> float:
    order, smoothing, smooth_value, effective_order = options
    if counts[1] == 0:
        return 0.0
    length, product, orders, halves = counts[0], 1.0, 0, 1.0
    for n in range(order):
        correct, total = float(counts[1 + n]), float(max(0, length - n))
        if smoothing == _ADD_K and n > 0:
            correct, total = correct + smooth_value, total + smooth_value
        if total == 0:
            break
        if correct == 0 and smoothing == _EXP:
            halves /= 2
            correct = halves
        elif correct == 0 and smoothing == _FLOOR:
            correct = smooth_value
        product *= correct / total
        orders += 1
    if product == 0 or (orders < order and not effective_order):
        return 0.0
    return math.exp(min(0.0, 1 - reference_length / length) + math.log(product) / orders)


@helper
def _bleu_rows(batch: tuple, references: tuple, scores: NDArray, options: tuple) -> None:
    (counts, rows, examples, stream, spans), (words, starts, first_references) = batch, references
    order = options[0]
    _prefetch(counts, rows, examples, words, starts, first_references)
    for place, row in enumerate(rows):
        first, last = _references(first_references, examples[row])
        old, (begin, certain, end) = counts[row], _begin_row(counts, row, spans, place)
        for i in range(begin, end):
            new, at, correct = counts[row if i < certain else -1], 1 + order, 0
            for reference in range(first, last):
                start, stop = starts[reference], starts[reference + 1]
                correct |= _claim(old, new, at, stream[i], words, start, stop, order)
                at += 2 * order * _blocks(stop - start)
            for n in range(1 + order):
                new[n] = old[n] + ((correct << 1 | 1) >> n & 1)
            old = new
        scores[place] = _bleu(old, _closest_length(starts, first, last, old[0]), options)


@kernel
def bleu(
    order: int,
    smoothing: int,
    smooth_value: float,
    effective_order: bool,
    words: NDArray,
    starts: NDArray,
    first_references: NDArray,
    counts: NDArray,
    spans: NDArray,
    stream: NDArray,
    rows: NDArray,
    examples: NDArray,
    scores: NDArray,
) -> None:
    """The row's columns are its correct n-grams.

    One is correct while some reference has an unclaimed copy of it. Claiming a copy in every
    reference makes that the usual clipping by the largest count.
    """
    batch, references = (counts, rows, examples, stream, spans), (words, starts, first_references)
    if order == 4 and smoothing == _EXP:  # The default gets a copy with its loops unrolled.
        _bleu_rows(batch, references, scores, (4, _EXP, 0.0, effective_order))
    else:
        _bleu_rows(batch, references, scores, (order, smoothing, smooth_value, effective_order))


@helper
def _f_score(matches: NDArray, length: int, wanted: int, order: int, beta_squared: float) -> float:
    """In the order of sacrebleu's operations, and so with its rounding."""
    precision, recall, orders = 0.0, 0.0, min(order, length, wanted)
    for n in range(orders):
        precision += matches[n] / (length - n)
        recall += matches[n] / (wanted - n)
    if precision == 0:
        return 0.0
    precision, recall = precision / orders, recall / orders
    score = (1 + beta_squared) * precision * recall / (beta_squared * precision + recall)
    return min(1.0, 100 * score / 100)


@kernel
def chrf(
    order: int,
    beta_squared: float,
    words: NDArray,
    starts: NDArray,
    first_references: NDArray,
    counts: NDArray,
    spans: NDArray,
    stream: NDArray,
    rows: NDArray,
    examples: NDArray,
    scores: NDArray,
) -> None:
    """A reference's columns are its matched n-grams. The best reference gives the score."""
    _prefetch(counts, rows, examples, words, starts, first_references)
    for place, row in enumerate(rows):
        begin, certain, end = _begin_row(counts, row, spans, place)
        length, own, scores[place] = counts[row, 0] + end - begin, 1, 0.0
        counts[row, 0] += certain - begin
        for reference in range(*_references(first_references, examples[row])):
            old, start, stop = counts[row], starts[reference], starts[reference + 1]
            for i in range(begin, end):
                new = counts[row if i < certain else -1]
                found = _claim(old, new, own + order, stream[i], words, start, stop, order)
                for n in range(order):
                    new[own + n] = old[own + n] + (found >> n & 1)
                old = new
            score = _f_score(old[own:], length, stop - start, order, beta_squared)
            scores[place] = max(scores[place], score)
            own += order + 2 * order * _blocks(stop - start)


@helper
def _edit_column(
    old: NDArray, new: NDArray, at: int, word: int, words: NDArray, begin: int, end: int
) -> int:
    """The next column of Levenshtein's table, by Myers (1999). Returns how its last cell changed.

    A block has two masks: where a cell is not one more than the cell above, and where it is less.
    """
    change = 1
    while begin < end:
        equal, last = _places_of(word, words, begin, end), min(BLOCK, end - begin) - 1
        rises, falls = ~old[at] & _FULL, old[at + 1]
        vertical, grew, shrank = equal | falls, np.int64(change > 0), np.int64(change < 0)
        equal |= shrank
        horizontal = ((equal & rises) + rises ^ rises) | equal
        grows, shrinks = falls | ~(horizontal | rises), rises & horizontal
        change = (grows >> last & 1) - (shrinks >> last & 1)
        grows, shrinks = grows << 1 | grew, shrinks << 1 | shrank
        new[at], new[at + 1] = ~(shrinks | ~(vertical | grows)), grows & vertical
        at, begin = at + 2, begin + BLOCK
    return change


@kernel
def edit(
    words: NDArray,
    starts: NDArray,
    first_references: NDArray,
    counts: NDArray,
    spans: NDArray,
    stream: NDArray,
    rows: NDArray,
    examples: NDArray,
    scores: NDArray,
) -> None:
    """A reference's column is its distance less its length. The best reference gives the score."""
    _prefetch(counts, rows, examples, words, starts, first_references)
    for place, row in enumerate(rows):
        begin, certain, end = _begin_row(counts, row, spans, place)
        length, own, scores[place] = counts[row, 0] + end - begin, 1, 0.0
        counts[row, 0] += certain - begin
        for reference in range(*_references(first_references, examples[row])):
            old, start, stop = counts[row], starts[reference], starts[reference + 1]
            for i in range(begin, end):
                new = counts[row if i < certain else -1]
                new[own] = old[own] + _edit_column(old, new, own + 1, stream[i], words, start, stop)
                old = new
            wanted = stop - start
            scores[place] = max(scores[place], 1 - (old[own] + wanted) / max(length, wanted, 1))
            own += 1 + 2 * _blocks(wanted)


@helper
def _references(first_references: NDArray, example: int) -> tuple[int, int]:
    return first_references[example], first_references[example + 1]


@helper
def _blocks(length: int) -> int:
    return (length + BLOCK - 1) // BLOCK
