"""From source texts to outputs: the best one and its scores, samples, or an n-best list."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from seqgym.core.devices import seeded
from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import NoTurnsError, is_out_of_memory
from seqgym.data.examples import Example, sources_of
from seqgym.data.ragged import Ragged
from seqgym.data.selection import Selection
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.beam import is_exact, search, search_name
from seqgym.decoding.policy import Outputs, Policy, Sources, gather_sources
from seqgym.decoding.sampling import greedy, sample
from seqgym.decoding.turns import play_split
from seqgym.games.match import Match
from seqgym.games.task import GameTask
from seqgym.metrics.base import Metric
from seqgym.rewards.completions import Completion, Completions
from seqgym.rewards.pass_at import PassAt, pass_at
from seqgym.rewards.reports import Judge, Report, values_of

LONGEST_SOURCE = 32_768
"""In tokens. Attention over more would take minutes for each example."""
_MOST_ROWS, _MOST_TOKENS = 512, 16_384

Writer = Callable[[Policy, Sources, int], Outputs]
"""Writes so many outputs for each source."""


class Output(NamedTuple):
    text: str
    log_prob: float
    """Of its tokens, with the one that ends it, in nats."""


def decode_ids(
    policy: Policy,
    source_tokenizer: Tokenizer,
    texts: Sequence[str],
    beam: int | None = None,
    ranks: Ranks = ALONE,
) -> list[list[int]]:
    """The best output for each text."""
    beam = 1 if is_exact(policy) else beam or policy.beam
    is_greedy = search_name(policy, beam) == "greedy"
    write: Writer = (lambda policy, sources, _: greedy(policy, sources)) if is_greedy else search
    return [each[0][0] for each in _write(policy, source_tokenizer, texts, write, beam, ranks)]


def decode_texts(
    policy: Policy, source_tokenizer: Tokenizer, texts: Sequence[str], beam: int | None = None
) -> list[str]:
    return [*map(policy.tokenizer.output, decode_ids(policy, source_tokenizer, texts, beam))]


def sample_texts(
    policy: Policy, source_tokenizer: Tokenizer, texts: Sequence[str], count: int
) -> list[list[Output]]:
    """Independent draws, from torch's global generator."""
    return _as_text(policy, _write(policy, source_tokenizer, texts, sample, count))


def nbest_texts(
    policy: Policy, source_tokenizer: Tokenizer, texts: Sequence[str], count: int
) -> list[list[Output]]:
    """The whole beam, best first. A source that has fewer possible outputs gets fewer."""
    return _as_text(policy, _write(policy, source_tokenizer, texts, _searched, count))


@torch.no_grad()
def _searched(policy: Policy, sources: Sources, count: int) -> Outputs:
    """A search by global scores records those, and not log-probabilities."""
    found = search(policy, sources, count)
    if not policy.global_scores:
        return found
    return found._replace(log_probs=policy.score(sources, found.tokens, found.mask).log_probs)


def _as_text(policy: Policy, written: list[list[tuple[list[int], float]]]) -> list[list[Output]]:
    return [
        [Output(policy.tokenizer.output(ids), total) for ids, total in each] for each in written
    ]


def _write(
    policy: Policy,
    source_tokenizer: Tokenizer,
    texts: Sequence[str],
    write: Writer,
    count: int,
    ranks: Ranks = ALONE,
) -> list[list[tuple[list[int], float]]]:
    """For each text in order, each output's ids and log-probability, in batches of like length.

    Processes share out the batches, which stay the same, and so do the outputs.
    """
    sources = Ragged(map(source_tokenizer.encode, texts))
    if policy.stopping.has_fixed_length:  # Every word gets its tag, however long the sentence.
        policy = replace(policy, max_length=int(sources.lengths.max(initial=1)))
    policy.model.require_room(sources.lengths.max(initial=0), policy.max_length)
    found = {}
    waiting = deque(islice(_batches(sources, count), ranks.rank, None, ranks.world_size))
    while waiting:
        indices = waiting.popleft()
        try:
            outputs = write(policy, gather_sources(sources, indices, policy.device), count)
        except Exception as error:
            if len(indices) == 1 or not is_out_of_memory(error):
                raise
            waiting.extendleft(np.array_split(indices, 2))  # No key sets the size of these batches.
            continue
        columns = (outputs.tokens, outputs.lengths, outputs.log_probs.sum(dim=-1))
        for index, *rows in zip(
            indices.tolist(), *(each.tolist() for each in columns), strict=True
        ):
            found[index] = [(ids[:n], total) for ids, n, total in zip(*rows, strict=True) if n]
    found = {index: each for part in ranks.all_gather(found) for index, each in part.items()}
    return [found[index] for index in range(len(texts))]


def _batches(sources: Ragged, count: int) -> Iterator[NDArray]:
    waiting = np.argsort(-sources.lengths, kind="stable")
    while len(waiting):
        rows = min(_MOST_ROWS, _MOST_TOKENS // (sources.lengths[waiting[0]] + 1))
        indices, waiting = np.split(waiting, [max(1, rows // count)])
        yield indices


def least_risk(source: str, samples: Sequence[str], utility: Metric) -> str:
    """The sample with the best mean score, when every sample in turn is taken as the reference.

    Ties go to the one that was drawn most often, and then to the first.
    """
    texts, counts = zip(*Counter(samples).most_common(), strict=True)
    pairs = [
        Completion(Example(source, (reference,)), 0, [], True, text)
        for text in texts
        for reference in texts
    ]
    scores = values_of(utility, Completions(pairs, "sampled", None)).reshape(len(texts), -1)
    return texts[int(np.argmax(scores @ counts))]


def evaluate(
    policy: Policy,
    source_tokenizer: Tokenizer,
    chosen: Selection,
    judge: Judge,
    beam: int | None = None,
    ranks: Ranks = ALONE,
) -> Report:
    if judge.game and beam not in (None, 1):
        raise NoTurnsError("a search cannot take back a move", "A beam")
    right = None
    if isinstance(judge.eval_metric, PassAt):
        right = _sample_right(policy, source_tokenizer, chosen, judge, judge.eval_metric, ranks)
    if judge.game:
        return judge(_played(policy, judge.game, chosen, ranks, is_greedy=True), right)
    outputs = decode_ids(policy, source_tokenizer, sources_of(chosen.examples), beam, ranks)
    return judge(Completions.of(chosen, outputs, policy.tokenizer), right)


def every_pass_at(
    policy: Policy, source_tokenizer: Tokenizer, chosen: Selection, judge: Judge, samples: int
) -> dict[str, Any]:
    """For each k up to the number of `samples`, with the other keys of any that the judge has."""
    usual = judge.eval_metric if isinstance(judge.eval_metric, PassAt) else PassAt(1)
    each_k = [replace(usual, k=k, samples=samples) for k in range(1, samples + 1)]
    checker = judge.checker(each_k[0])
    right = _sample_right(policy, source_tokenizer, chosen, judge, each_k[0])
    scores: dict[str, Any] = {}
    for each in each_k:
        scores[each.name] = pass_at(right, each.k).mean().item()
        scores[f"{each.name}_signature"] = each.signature_under(checker)
    return scores


def _sample_right(
    policy: Policy,
    source_tokenizer: Tokenizer,
    chosen: Selection,
    judge: Judge,
    passing: PassAt,
    ranks: Ranks = ALONE,
) -> NDArray[np.bool_]:
    """`[examples, samples]`: which samples are right. The same weights get the same ones."""
    policy, count = replace(policy, temperature=passing.temperature), passing.count
    examples = [each for each in chosen.examples for _ in range(count)]
    repeated = Selection(chosen.split, np.repeat(chosen.places, count).tolist(), examples)
    with seeded([ranks.rank], policy.device):
        if judge.game:
            samples = _played(policy, judge.game, repeated, ranks, is_greedy=False)
        else:
            texts = sources_of(chosen.examples)
            drawn = _write(policy, source_tokenizer, texts, sample, count, ranks)
            outputs = [ids for each in drawn for ids, _ in each]
            samples = Completions.of(repeated, outputs, policy.tokenizer)
    return judge.right(samples, passing)


def _played(
    policy: Policy, game: GameTask, chosen: Selection, ranks: Ranks, is_greedy: bool
) -> Completions:
    matches = play_split(policy, game, chosen, ranks, is_greedy)
    return Completions([*map(_completion, *chosen[1:], matches)], chosen.split, None)


def _completion(place: int, example: Example, match: Match) -> Completion:
    ids, transcript = [match.read[at] for at in match.places], match.transcript
    text = transcript.in_one_line()
    return Completion(example, place, ids, not match.is_capped, text, transcript.total)
