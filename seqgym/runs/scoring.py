"""Decoding a split and scoring it."""

from collections.abc import Sequence

from seqgym.core.distributed import ALONE, Ranks
from seqgym.data.examples import Example, sources_of
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.policy import Policy
from seqgym.decoding.text import decode_ids
from seqgym.rewards.completions import Completions
from seqgym.rewards.reports import Judge, Report


def evaluate(
    policy: Policy,
    source_tokenizer: Tokenizer,
    examples: Sequence[Example],
    split: str,
    judge: Judge,
    beam: int | None = None,
    ranks: Ranks = ALONE,
) -> Report:
    """`examples` are the first of the split."""
    outputs = decode_ids(policy, source_tokenizer, sources_of(examples), beam, ranks)
    return judge(Completions.of(examples, outputs, split, policy.tokenizer))
