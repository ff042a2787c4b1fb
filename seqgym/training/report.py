"""The end of a run: its checkpoints scored on the test split, and `result.json`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from seqgym.core.printing import one_line
from seqgym.core.storage import write_atomically
from seqgym.decoding.beam import search_name
from seqgym.decoding.policy import Policy
from seqgym.runs import folder as files
from seqgym.runs.tensors import Tensors
from seqgym.training.display import Display
from seqgym.training.evaluation import evaluate
from seqgym.training.setup import TrainingSetup


class Outcome(NamedTuple):
    weights: Tensors
    update: int
    """The one that gave the weights."""
    policy: Policy
    """How they are decoded."""


def write_report(
    setup: TrainingSetup,
    folder: Path,
    outcomes: dict[str, Outcome],
    seconds: dict[str, float],
    display: Display,
) -> None:
    """Only here is the test split scored. `result.json` comes last and marks the run finished."""
    config, task = setup.config, setup.config.mdp.task
    examples = {split: task.split(split)[: config.eval_examples] for split in ("valid", "test")}
    result: dict[str, Any] = {"env": config.env_id, "agent": setup.record["agent"]["name"]}
    outputs = {}
    for name, (weights, update, policy) in outcomes.items():
        if name != "last" or update != result["final"]["update"]:
            setup.model.load_state_dict(weights)
            valid, test = (
                evaluate(policy, task.source_tokenizer, examples[split], split, config.mdp.metric)
                for split in examples
            )
        result[name] = {
            "update": update,
            "search": search_name(policy),
            "valid": valid.scores,
            "test": test.scores,
        }
        if policy.global_scores:
            result[name]["global_scores"] = asdict(policy.global_scores)
        outputs[name] = test.hypotheses
    result |= {"selected_by": setup.validate.criterion, "seconds": seconds}
    lines = "".join(f"{one_line(text)}\n" for text in outputs["final"])
    write_atomically(folder / files.HYPOTHESES, lines)
    write_atomically(folder / files.RESULT, json.dumps(result, indent=2) + "\n")
    display.outputs(examples["test"], outputs["warm_start"], outputs["final"])
    display.scores(result)
