"""The reward of `Reasoning-v0`."""

import re
from dataclasses import dataclass

from seqgym.core.errors import UsageError
from seqgym.data.examples import columns_of
from seqgym.rewards.batched import BatchedMetric
from seqgym.rewards.completions import Completions

_TAGGED = re.compile("<answer>(.*?)</answer>", re.DOTALL)


@dataclass(frozen=True)
class Checker(BatchedMetric):
    """A reasoning-gym task's own score for the output, or for its last <answer> tag."""

    name = "checker"
    needs_references = False

    def score_batch(self, batch: Completions) -> list[float]:
        checkers = [columns_of(row.example).get("checker") for row in batch.rows]
        answers = ([text, *_TAGGED.findall(text)][-1].strip() for text in batch.texts)
        scores = []
        for check, answer in zip(checkers, answers, strict=True):
            if not callable(check):
                raise UsageError("The metric checker needs the environment seqgym/Reasoning-v0.")
            scores.append(check(answer))
        return scores
