"""From growing prefixes of tokens to the ids of their new words. `compiled` prepares the arrays.

No step looks back at the prefix. `_assemble` joins loose bytes into characters, `_segment` cuts
those into the words that sacrebleu's tokenizers would give, and a trie of all reference words gives
each word an exact id. Where a metric counts characters, each of them is cut off as a word.

The last words may still change (`3.` is two words and `3.5` one), so they are handed on apart.
"""

from numpy.typing import NDArray

from seqgym.core.compiling import helper, kernel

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

# The columns of a row's state.
# GAVE_UP is 1, or the code point of an assembled character whose symbol is not in the table yet.
# _OPEN is the bits of an unfinished character, and then two bits for how many bytes it lacks.
_CONSUMED, _PREVIOUS, _HELD, _SPACED, _NODE, _RECENT, _OPEN, GAVE_UP, STATE_SIZE = range(9)
# Values of _PREVIOUS: the character before, as the rules for stops and dashes see it.
_NOTHING, _A_DIGIT, _A_CUT_STOP, _OTHER = range(4)
_ROOT, _NO_WORD, _LETTERS = 0, -1, -2
# How a text is read: as it is cut, with 13a's rewrites and padding, or with spaces as words.
PLAINLY, AS_13A, WITH_SPACES = range(3)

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

    Most tokens are, and they then cost one look-up. One of letters alone gets `_LETTERS`, and any
    other 0.
    """
    for token in range(len(word_starts)):
        begin, end, node = starts[token], starts[token + 1], _ROOT
        is_plain = begin < end
        is_spaced = is_plain and symbols[begin] == ord(" ") << KIND_BITS | SPACE
        for place in range(begin + is_spaced, end):
            is_plain &= symbols[place] & _KIND_MASK == LETTER
            node = _child(trie, node, symbols[place])
        word_starts[token] = (node if is_spaced else _LETTERS) if is_plain else _ROOT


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
def _end_word(state: NDArray, stream: NDArray, end: int) -> int:
    """Write the open word, if there is one, at the `end` of `stream`. Returns its new end."""
    stream[end], state[_NODE] = state[_NODE], _ROOT
    return end + (stream[end] != _ROOT)


@helper
def _name(state: NDArray, out: NDArray, size: int, trie: NDArray, stream: NDArray, end: int) -> int:
    """Take in the output of `_segment`."""
    for i in range(size):
        if out[i] == _BREAK:
            end = _end_word(state, stream, end)
        else:
            state[_NODE] = _child(trie, state[_NODE], out[i])
    return end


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
def _read_symbol(
    state: NDArray, symbol: int, out: NDArray, trie: NDArray, mode: int, stream: NDArray, end: int
) -> int:
    kind = symbol & _KIND_MASK
    is_inexact = kind == INEXACT or (mode == AS_13A and _completes_rewrite(state, symbol))
    if mode == WITH_SPACES and state[_SPACED]:
        is_inexact |= kind == SPACE  # Decoding may shorten a run of them.
        state[_NODE] = _child(trie, _ROOT, ord(" ") << KIND_BITS | ALONE)
    if is_inexact:
        state[GAVE_UP] = max(state[GAVE_UP], 1)
    return _name(state, out, _segment(state, symbol, out, 0), trie, stream, end)


@kernel
def restart_rows(states: NDArray, rows: NDArray) -> None:
    for row in rows:
        states[row, _CONSUMED] = 0


@kernel
def read_rows(
    symbols: NDArray,
    token_starts: NDArray,
    word_starts: NDArray,
    trie: NDArray,
    characters: NDArray,
    mode: int,
    longest: int,
    states: NDArray,
    out: NDArray,
    spans: NDArray,
    stream: NDArray,
    rows: NDArray,
    prefixes: NDArray,
    lengths: NDArray,
) -> int:
    """Feed each row the tokens that it has not seen, and write their words to `stream` in turn.

    A row of `spans` says where a row's certain words end, where its last words end, and whether it
    has just begun. The last row of `states` is a spare. Returns how many rows are given up; or,
    with nothing done, minus the size that `stream` needs for tokens of `longest` symbols.
    """
    needed = OUT_SIZE * len(rows)
    for row in rows:
        needed += 2 * longest * (lengths[row] - states[row, _CONSUMED])
    if needed > len(stream):
        return -needed
    end, given_up, spare = 0, 0, states[-1]
    for place, row in enumerate(rows):
        state, seen = states[row], states[row, _CONSUMED]
        if seen == 0:
            for column in range(STATE_SIZE):
                state[column] = 0
            state[_PREVIOUS] = _OTHER if mode == AS_13A else _NOTHING
        for step in range(seen, lengths[row]):
            token = prefixes[row, step]
            start = word_starts[token] if not state[_HELD] | state[_OPEN] else _ROOT
            # No rewrite begins with a letter, so after none but letters these need no remembering.
            if start == _LETTERS and not state[_SPACED] | state[_RECENT]:
                node, at = state[_NODE], token_starts[token]
                while at < token_starts[token + 1] and node != _NO_WORD:
                    node, at = _child(trie, node, symbols[at]), at + 1
                state[_NODE], state[_PREVIOUS] = node, _OTHER
            elif start != _ROOT and start != _LETTERS:
                end = _end_word(state, stream, end)
                state[_NODE], state[_PREVIOUS] = start, _OTHER
                state[_SPACED], state[_RECENT] = 0, 0
            else:
                for part in symbols[token_starts[token] : token_starts[token + 1]]:
                    for symbol in _assemble(state, part, characters):
                        if symbol != _NO_SYMBOL:
                            end = _read_symbol(state, symbol, out, trie, mode, stream, end)
        state[_CONSUMED], spans[place, 0] = lengths[row], end

        if state[_HELD] | state[_OPEN]:
            for column in range(STATE_SIZE):
                spare[column] = state[column]
            if spare[_OPEN]:
                end = _read_symbol(spare, characters[REPLACEMENT], out, trie, mode, stream, end)
            end = _name(spare, out, _finish(spare, out, 0, mode == AS_13A), trie, stream, end)
        else:
            stream[end] = state[_NODE]
            end += state[_NODE] != _ROOT
        spans[place, 1], spans[place, 2] = end, seen == 0
        given_up += state[GAVE_UP] != 0
    return given_up
