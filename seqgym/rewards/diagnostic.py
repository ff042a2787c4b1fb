"""The reward of the diagnostic tasks and of games, as a metric."""

from dataclasses import dataclass

from seqgym.core.errors import UsageError
from seqgym.data.examples import columns_of
from seqgym.rewards.batched import BatchedMetric
from seqgym.rewards.completions import Completions


@dataclass(frozen=True)
class Return(BatchedMetric):
    """The return of a game, or that of a diagnostic task without its noise."""

    name = "return"
    needs_references = False
    corpus_scale = 1

    def score_batch(self, batch: Completions) -> list[float | None]:
        if batch.rows[0].paid is not None:
            return [row.paid for row in batch.rows]
        diagnostic = columns_of(batch.rows[0].example).get("diagnostic")
        if diagnostic is None or not hasattr(diagnostic, "_returns"):
            raise UsageError("The metric return needs a diagnostic or a game, as in Aligned-v0.")
        examples, outputs = [row.example for row in batch.rows], [row.ids for row in batch.rows]
        return diagnostic._returns(examples, outputs).tolist()
