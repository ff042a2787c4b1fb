"""Models beside the one in training, under which a credit scheme may score a rollout."""

import torch

from seqgym.core.errors import UsageError
from seqgym.data.task import Task
from seqgym.huggingface import is_pretrained
from seqgym.models.base import Model
from seqgym.models.registry import Architecture, parse_model
from seqgym.runs.run import Run


def open_model(name: str, task: Task, device: torch.device) -> Model:
    """A run's best weights, or hf:NAME, frozen. It must have the vocabularies of the task."""
    tokenizers = task.source_tokenizer, task.target_tokenizer
    if is_pretrained(name):
        with torch.random.fork_rng([]):
            model = Architecture.from_table(parse_model(name)).make(*tokenizers)
    else:
        run = Run(name, device=str(device))
        if [each.tokens for each in run.tokenizers] != [each.tokens for each in tokenizers]:
            raise UsageError(
                f"The run {name} has another vocabulary than this one, so it cannot score its "
                "tokens. Train both on the same data and tokenizer. Only `labelled` may differ."
            )
        model = run.policy.model
    return model.to(device).requires_grad_(False)
