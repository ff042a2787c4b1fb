"""Validation during training, which selects a phase's best weights."""

from collections.abc import Sequence
from functools import partial

from seqgym.core.distributed import ALONE, Ranks
from seqgym.data.examples import Example
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.policy import Policy
from seqgym.metrics.base import Metric
from seqgym.metrics.bleu import Bleu
from seqgym.runs.scoring import evaluate


class Validator:
    """Scores a policy on the validation examples, and ranks its checkpoints."""

    def __init__(
        self,
        source_tokenizer: Tokenizer,
        examples: Sequence[Example],
        metric: Metric,
        ranks: Ranks = ALONE,
    ) -> None:
        self._evaluate = partial(
            evaluate,
            source_tokenizer=source_tokenizer,
            examples=examples,
            split="valid",
            metric=metric,
            ranks=ranks,
        )
        references = [example.references for example in examples]
        if not any(isinstance(part, Bleu) for part in metric.parts):  # BLEU is reported anyway.
            Bleu().warn_if_unsegmented(references)
        # With no reference of four words, right answers get a corpus BLEU of 0 and wordy ones more.
        best = [texts[0] for texts in references]
        is_blind = any(
            isinstance(part, Bleu) and not part.corpus_score(best, references).value
            for part in metric.parts
        )
        self.criterion = "reward" if is_blind else metric.name
        """The score that decides; the mean reward breaks its ties."""
        self.sign = 1 if is_blind else metric.corpus_sign
        """-1 if less of it is better."""

    def __call__(self, policy: Policy) -> tuple[dict[str, float], tuple[float, float]]:
        """The scores for the log, and a merit of which more is better."""
        scores = self._evaluate(policy).scores
        record = {f"valid_{k}": value for k, value in scores.items() if isinstance(value, float)}
        return record, (self.sign * scores[self.criterion], scores["reward"])
