"""The reward of the diagnostic tasks, as a metric."""

from dataclasses import dataclass

from seqgym.core.errors import UsageError
from seqgym.data.examples import columns_of
from seqgym.rewards.batched import BatchedMetric
from seqgym.rewards.completions import Completions


@dataclass(frozen=True)
class Return(BatchedMetric):
    """A diagnostic task's return for the output, without its noise."""

    name = "return"
    needs_references = False
    corpus_scale = 1

    def score_batch(self, batch: Completions) -> list[float]:
        diagnostic = columns_of(batch.rows[0].example).get("diagnostic")
        if diagnostic is None or not hasattr(diagnostic, "_returns"):
            raise UsageError("The metric return needs a diagnostic, such as seqgym/Aligned-v0.")
        examples, outputs = [row.example for row in batch.rows], [row.ids for row in batch.rows]
        return diagnostic._returns(examples, outputs).tolist()
