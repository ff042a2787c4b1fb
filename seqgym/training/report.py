"""The end of a run: its three sets of weights, scored for `result.json`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from seqgym.core.printing import one_line
from seqgym.data.examples import Example
from seqgym.decoding.beam import search_name
from seqgym.decoding.policy import Policy
from seqgym.decoding.text import evaluate
from seqgym.runs.folder import WARM_START, without_none
from seqgym.runs.tensors import Tensors
from seqgym.training.setup import TrainingSetup


class Outcome(NamedTuple):
    weights: Tensors
    update: int
    """The one that gave the weights."""
    policy: Policy
    """How they are decoded."""


class Report(NamedTuple):
    result: dict[str, Any]
    examples: Sequence[Example]
    """Of the test split."""
    outputs: dict[str, list[str]]
    """For each set of weights, its output for each of those."""

    @property
    def hypotheses(self) -> str:
        return "".join(f"{one_line(text)}\n" for text in self.outputs["final"])


def score_outcomes(setup: TrainingSetup, start: Outcome, final: Outcome, last: Outcome) -> Report:
    """Only here is the test split scored."""
    outcomes = {WARM_START: start}
    if final.policy.global_scores != start.policy.global_scores:
        outcomes["same_search"] = start._replace(policy=final.policy)
    outcomes |= {"final": final, "last": last}
    config, task = setup.config, setup.config.mdp.task
    splits = [config.scored("valid"), config.scored("test")]
    result: dict[str, Any] = {"env": config.env.id, "agent": setup.record["agent"]["name"]}
    outputs = {}
    for name, (weights, update, policy) in outcomes.items():
        if name != "last" or update != result["final"]["update"]:
            setup.model.load_state_dict(weights)
            valid, test = (
                evaluate(policy, task.source_tokenizer, each, setup.validate.judge)
                for each in splits
            )
        result[name] = {
            "update": update,
            "search": search_name(policy),
            "valid": valid.scores,
            "test": test.scores,
        }
        if policy.global_scores:
            result[name]["global_scores"] = without_none(asdict(policy.global_scores))
        outputs[name] = test.hypotheses
    return Report(result | {"selected_by": setup.validate.criterion}, splits[1].examples, outputs)
