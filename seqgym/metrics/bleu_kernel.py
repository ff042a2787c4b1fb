"""Sentence BLEU, updated character by character. `compiled_bleu` prepares the arrays.

Three steps, none of which looks back at the prefix:

1. `_segment` cuts characters into the words that sacrebleu's tokenizers would give.
2. A trie of all reference words gives each word an exact id.
3. `_end_word` claims the reference positions that the new n-grams match, which clips the counts.

The last word may still grow (`3.` is two words and `3.5` one), so a score is taken by finishing a
copy of the row. So may the last character, where tokens hold loose bytes: `_assemble` joins those.
"""

import math

from numpy.typing import NDArray

from seqgym.compiling import helper, kernel

# A symbol is `code point << KIND_BITS | kind`. STOP is punctuation that stays inside numbers, DASH
# is cut off after a digit, ALONE is always a word, and INEXACT makes the kernel give the row up.
# The code point of a BYTE ends in the eight bits of a part of a character.
KIND_BITS = 3
LETTER, DIGIT, STOP, DASH, ALONE, SPACE, INEXACT, BYTE = range(8)
_KIND_MASK = (1 << KIND_BITS) - 1
REPLACEMENT = 0xFFFD  # What a broken character decodes to.
_NO_SYMBOL = -1
_BREAK = -1  # Between words, in the output of `_segment`.
# From one symbol: a held stop between breaks, a space, itself between breaks; then the last break.
OUT_SIZE = 8

EXP, FLOOR, ADD_K, NO_SMOOTHING = range(4)

# The columns of a row's state. After the HEADER come `order` match counts, the last `order` words,
# and for each reference word a bit mask of the orders whose n-gram ending there is claimed.
# GAVE_UP is 1, or the code point of an assembled character whose symbol is not in the table yet.
# _OPEN is the bits of an unfinished character, and then two bits for how many bytes it lacks.
CONSUMED, _PREVIOUS, _HELD, _SPACED, _NODE, _WORDS, _RECENT, _OPEN, GAVE_UP, HEADER = range(10)
# Values of _PREVIOUS: the character before, as the rules for stops and dashes see it.
_NOTHING, _A_DIGIT, _A_CUT_STOP, _OTHER = range(4)
_ROOT, _NO_WORD = 0, -1

REWRITES = {
    "<skipped>": "",
    "-\n": "",
    "&quot;": '"',
    "&amp;": "&",
    "&lt;": "<",
    "&gt;": ">",
}
"""What 13a replaces, in this order, before it cuts. Each can change words already counted."""
# _RECENT holds the last nine characters in seven bits each, to be compared with these.
_PATTERNS = tuple(sum(ord(c) << 7 * i for i, c in enumerate(text[::-1])) for text in REWRITES)
_PATTERN_MASKS = tuple((1 << 7 * len(text)) - 1 for text in REWRITES)


@helper
def _append(out: NDArray, size: int, symbol: int, is_cut: bool) -> int:
    out[size] = _BREAK
    out[size + is_cut] = symbol
    out[size + is_cut + 1] = _BREAK
    return size + (3 if is_cut else 1)


@helper
def _segment(state: NDArray, symbol: int, out: NDArray, size: int) -> int:
    """Read one symbol; append to `out` the symbols and breaks now certain, and return its size.

    sacrebleu's patterns come to this. A stop is cut off when it follows a character that is neither
    a digit nor a stop cut off by this same rule, or else when a non-digit follows it; so it may be
    held until the next character shows. A space waits too, since trailing space is stripped.
    """
    kind, previous = symbol & _KIND_MASK, state[_PREVIOUS]
    if kind == SPACE:
        state[_SPACED] = previous != _NOTHING
        return size
    if state[_HELD]:
        size = _append(out, size, state[_HELD], state[_SPACED] != 0 or kind != DIGIT)
        state[_HELD] = 0
    if state[_SPACED]:
        out[size] = _BREAK
        size += 1
        state[_SPACED], previous = 0, _OTHER
    state[_PREVIOUS] = _A_DIGIT if kind == DIGIT else _OTHER
    if kind == STOP:
        if previous != _OTHER:
            state[_HELD] = symbol
            return size
        state[_PREVIOUS] = _A_CUT_STOP
    is_cut = kind in (STOP, ALONE) or (kind == DASH and previous == _A_DIGIT)
    return _append(out, size, symbol, is_cut)


@helper
def _finish(state: NDArray, out: NDArray, size: int, is_13a: bool) -> int:
    """The end of the text. Only 13a puts a space at each end of a line before it cuts."""
    if state[_HELD]:
        size = _append(out, size, state[_HELD], is_13a)
    out[size] = _BREAK
    return size + 1


@helper
def _slot(trie: NDArray, edge: int) -> int:
    """Where `edge` is in the hash table `trie`, or the free slot where it belongs."""
    mask = len(trie) - 1
    slot = (edge * 0x2545F4914F6CDD1D >> 30) & mask
    while trie[slot] != edge and trie[slot] != 0:
        slot = (slot + 1) & mask
    return slot


@helper
def _edge(node: int, symbol: int) -> int:
    """Never 0, which marks a free slot. The node that an edge leads to is its slot plus 1."""
    return (node + 1) << 24 | symbol


@kernel
def index_words(
    symbols: NDArray,
    ends: NDArray,
    is_13a: bool,
    trie: NDArray,
    words: NDArray,
    starts: NDArray,
    state: NDArray,
    out: NDArray,
) -> bool:
    """Fill `trie`, the references' `words` and their `starts`. False if the trie is too small."""
    begin, count, nodes, node = 0, 0, 0, _ROOT
    for reference, end in enumerate(ends):
        state[:] = 0
        state[_PREVIOUS] = _OTHER if is_13a else _NOTHING
        for place in range(begin, end + 1):
            if place < end:
                size = _segment(state, symbols[place], out, 0)
            else:
                size = _finish(state, out, 0, is_13a)
            for i in range(size):
                if out[i] != _BREAK:
                    edge = _edge(node, out[i])
                    slot = _slot(trie, edge)
                    nodes += trie[slot] == 0
                    trie[slot], node = edge, slot + 1
                elif node != _ROOT:
                    words[count], node = node, _ROOT
                    count += 1
            if 2 * nodes > len(trie):
                return False
        begin, starts[reference + 1] = end, count
    return True


@helper
def _child(trie: NDArray, node: int, symbol: int) -> int:
    if node == _NO_WORD:
        return _NO_WORD
    slot = _slot(trie, _edge(node, symbol))
    return slot + 1 if trie[slot] else _NO_WORD


@kernel
def index_tokens(symbols: NDArray, starts: NDArray, trie: NDArray, word_starts: NDArray) -> None:
    """For each token that is a space and then only letters, fill in where it leads in the trie.

    Most tokens are, and they then cost one look-up. The others are left at 0.
    """
    for token in range(len(word_starts)):
        begin, end, node = starts[token], starts[token + 1], _ROOT
        is_plain = begin < end and symbols[begin] == ord(" ") << KIND_BITS | SPACE
        for place in range(begin + 1, end):
            is_plain &= symbols[place] & _KIND_MASK == LETTER
            node = _child(trie, node, symbols[place])
        word_starts[token] = node if is_plain else _ROOT


@helper
def _end_word(state: NDArray, references: tuple, order: int) -> None:
    """Count the word at `state[_NODE]`, if one is open.

    An n-gram is correct while some reference has an unclaimed copy of it. Claiming one copy in
    every reference makes that the usual clipping by the largest count.
    """
    words, starts, first, last = references
    word, history = state[_NODE], state[HEADER + order :]
    if word == _ROOT:
        return
    state[_NODE], older = _ROOT, word
    for n in range(order):
        history[n], older = older, history[n]
    state[_WORDS] += 1
    if word == _NO_WORD:
        return
    correct = 0
    for reference in range(first, last):
        text, claimed = words[starts[reference] : starts[reference + 1]], 0
        claims = history[order + starts[reference] - starts[first] :]
        for place in range(len(text)):
            if text[place] == word:
                longest, n = min(order, place + 1), 1
                while n < longest and text[place - n] == history[n]:
                    n += 1
                new = ((1 << n) - 1) & ~claimed & ~claims[place]
                claims[place] |= new
                claimed |= new
        correct |= claimed
    for n in range(order):
        state[HEADER + n] += correct >> n & 1


@helper
def _completes_rewrite(state: NDArray, symbol: int) -> bool:
    recent = (state[_RECENT] & (1 << 56) - 1) << 7 | min(symbol >> KIND_BITS, 127)
    state[_RECENT] = recent
    found = False
    if symbol & _KIND_MASK in (ALONE, SPACE):  # As the last character of every pattern is.
        for i in range(len(_PATTERNS)):
            found |= recent & _PATTERN_MASKS[i] == _PATTERNS[i]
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
def _bleu(state: NDArray, reference_length: int, options: tuple) -> float:
    _, order, smoothing, smooth_value, effective_order = options
    if state[HEADER] == 0:
        return 0.0
    length, product, orders, halves = state[_WORDS], 1.0, 0, 1.0
    for n in range(order):
        correct, total = float(state[HEADER + n]), float(max(0, length - n))
        if smoothing == ADD_K and n > 0:
            correct, total = correct + smooth_value, total + smooth_value
        if total == 0:
            break
        if correct == 0 and smoothing == EXP:
            halves /= 2
            correct = halves
        elif correct == 0 and smoothing == FLOOR:
            correct = smooth_value
        product *= correct / total
        orders += 1
    if product == 0 or (orders < order and not effective_order):
        return 0.0
    return math.exp(min(0.0, 1 - reference_length / length) + math.log(product) / orders)


@helper
def _count(
    state: NDArray, out: NDArray, size: int, trie: NDArray, references: tuple, order: int
) -> None:
    """Take in the output of `_segment`."""
    for i in range(size):
        if out[i] == _BREAK:
            _end_word(state, references, order)
        else:
            state[_NODE] = _child(trie, state[_NODE], out[i])


@helper
def _continues(open_: int, byte: int) -> bool:
    """UTF-8 has no overlong forms, no surrogates and nothing past U+10FFFF."""
    low = 0xA0 if open_ == 0x0 << 2 | 2 else 0x90 if open_ == 0x0 << 2 | 3 else 0x80
    high = 0x9F if open_ == 0xD << 2 | 2 else 0x8F if open_ == 0x4 << 2 | 3 else 0xBF
    return open_ != 0 and low <= byte <= high


@helper
def _assemble(state: NDArray, symbol: int, characters: NDArray) -> tuple[int, int]:
    """The symbols that `symbol` makes certain: that of a character it breaks, and its own."""
    open_, is_byte = state[_OPEN], symbol & _KIND_MASK == BYTE
    byte, state[_OPEN] = symbol >> KIND_BITS & 0xFF, 0
    if is_byte and _continues(open_, byte):
        code, lacking = open_ >> 2 << 6 | byte & 0x3F, (open_ & 3) - 1
        if lacking:
            state[_OPEN] = code << 2 | lacking
        elif characters[code]:
            return _NO_SYMBOL, characters[code]
        else:
            state[GAVE_UP] = code
        return _NO_SYMBOL, _NO_SYMBOL
    broken = characters[REPLACEMENT] if open_ else _NO_SYMBOL
    if is_byte and 0xC2 <= byte <= 0xF4:
        lacking = 1 + (byte >= 0xE0) + (byte >= 0xF0)
        state[_OPEN] = (byte & 0x3F >> lacking) << 2 | lacking
        return broken, _NO_SYMBOL
    return broken, characters[REPLACEMENT] if is_byte else symbol


@helper
def _is_plain(state: NDArray, token: int, word_starts: NDArray) -> bool:
    """Whether the token only ends the open word and begins another."""
    return word_starts[token] != _ROOT and not state[_HELD] | state[_OPEN]


@helper
def _read_token(
    state: NDArray, token: int, out: NDArray, tables: tuple, references: tuple, options: tuple
) -> None:
    symbols, token_starts, word_starts, trie, _, _, _, characters = tables
    is_13a, order = options[0], options[1]
    if _is_plain(state, token, word_starts):
        _end_word(state, references, order)
        state[_NODE], state[_PREVIOUS] = word_starts[token], _OTHER
        state[_SPACED], state[_RECENT] = 0, 0
        return
    for part in symbols[token_starts[token] : token_starts[token + 1]]:
        for symbol in _assemble(state, part, characters):
            if symbol == _NO_SYMBOL:
                continue
            if symbol & _KIND_MASK == INEXACT or (is_13a and _completes_rewrite(state, symbol)):
                state[GAVE_UP] = max(state[GAVE_UP], 1)
            _count(state, out, _segment(state, symbol, out, 0), trie, references, order)


@kernel
def score_rows(
    states: NDArray,
    rows: NDArray,
    examples: NDArray,
    prefixes: NDArray,
    lengths: NDArray,
    tables: tuple,
    options: tuple,
    out: NDArray,
    scores: NDArray,
) -> bool:
    """Feed each row the tokens that it has not seen, and fill `scores`.

    `states` is `[rows, 2, columns]`: each row as it stands, and its finished copy. A score that
    cannot be exact is NaN, and the result says whether there is one.
    """
    _, _, word_starts, trie, words, starts, first_references, characters = tables
    is_13a, order = options[0], options[1]
    any_given_up = False
    for place, row in enumerate(rows):
        state, finished = states[row, 0], states[row, 1]
        first, last = first_references[examples[row]], first_references[examples[row] + 1]
        references = (words, starts, first, last)
        width = HEADER + 2 * order + starts[last] - starts[first]
        if state[CONSUMED] == 0:
            state[:width] = 0
            state[_PREVIOUS] = _OTHER if is_13a else _NOTHING

        # Ending the open word is all that finishing did, so a new word can go on from there.
        seen = state[CONSUMED]
        goes_on = 0 < seen < lengths[row] and _is_plain(state, prefixes[row, seen], word_starts)
        current, spare = (finished, state) if goes_on else (state, finished)
        for step in range(seen, lengths[row]):
            _read_token(current, prefixes[row, step], out, tables, references, options)
        current[CONSUMED] = lengths[row]
        for column in range(width):
            spare[column] = current[column]

        size = _segment(finished, characters[REPLACEMENT], out, 0) if finished[_OPEN] else 0
        _count(finished, out, _finish(finished, out, size, is_13a), trie, references, order)
        closest = _closest_length(starts, first, last, finished[_WORDS])
        scores[place] = math.nan if state[GAVE_UP] else _bleu(finished, closest, options)
        any_given_up |= state[GAVE_UP] != 0
    return any_given_up
