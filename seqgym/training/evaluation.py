"""Validation during training, which selects a phase's best weights."""

from functools import partial

from seqgym.core.distributed import ALONE, Ranks
from seqgym.data.selection import Selection
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.policy import Policy
from seqgym.decoding.text import evaluate
from seqgym.metrics.bleu import Bleu
from seqgym.rewards.reports import EVAL_MEAN, PAID, Judge


class Validator:
    """Scores a policy on the validation examples, and ranks its checkpoints."""

    def __init__(
        self,
        source_tokenizer: Tokenizer,
        chosen: Selection,
        judge: Judge,
        ranks: Ranks = ALONE,
    ) -> None:
        self.judge, metric = judge, judge.reported
        self._evaluate = partial(
            evaluate,
            source_tokenizer=source_tokenizer,
            chosen=chosen,
            judge=judge,
            ranks=ranks,
        )
        references = [example.references for example in chosen.examples]
        # With no reference of four words, right answers get a corpus BLEU of 0 and wordy ones more.
        self.is_metric_flat = any(
            not part.corpus_score([texts[0] for texts in references], references).value
            for part in metric.parts
            if isinstance(part, Bleu)
        )
        self._mean = EVAL_MEAN if judge.eval_metric else PAID
        is_by_mean = self.is_metric_flat or (judge.environment and not judge.eval_metric)
        self.criterion = self._mean if is_by_mean else metric.name
        """The score that decides. Its ties go by the mean score of single outputs."""
        self.sign = 1 if is_by_mean else metric.corpus_sign
        """-1 if less of it is better."""
        self.digits = 4 if is_by_mean or metric.corpus_scale == 1 else 2
        """How many of its decimals are shown."""

    @property
    def reports_reward(self) -> bool:
        return self.judge.eval_metric is None

    def __call__(self, policy: Policy) -> tuple[dict[str, float], tuple[float, float]]:
        """The scores for the log, and a merit of which more is better."""
        scores = self._evaluate(policy).scores
        record = {f"valid_{k}": value for k, value in scores.items() if isinstance(value, float)}
        return record, (self.sign * scores[self.criterion], scores[self._mean])
