"""Models beside the one in training, under which a credit scheme may score a rollout."""

import warnings

import torch

from seqgym.core.errors import UsageError
from seqgym.data.pretrained import SLOT
from seqgym.data.pretrained_vocabulary import Pretrained
from seqgym.data.task import Task
from seqgym.huggingface import is_pretrained
from seqgym.models.base import Model
from seqgym.models.registry import Architecture, parse_model
from seqgym.runs.run import Run


def open_model(name: str, task: Task, device: torch.device) -> Model:
    """A run's best weights, or hf:NAME, frozen. It must have the vocabularies of the task."""
    tokenizers = task.source_tokenizer, task.target_tokenizer
    other = UsageError(
        f"{name} has another vocabulary than the policy, so it cannot score its tokens. Take a run "
        "on the same data and tokenizer, or a pretrained model of the policy's own family."
    )
    if is_pretrained(name):
        architecture = Architecture.from_table(parse_model(name))
        with warnings.catch_warnings(action="ignore"):  # They would be about a prompt.
            own = Pretrained(architecture.name, SLOT, is_source=True, continues=True).learn()
        if any(each.tokens != own.tokens for each in tokenizers):
            raise other
        with torch.random.fork_rng([]):
            model = architecture.make(*tokenizers)
    else:
        run = Run(name, device=str(device))
        if [each.tokens for each in run.tokenizers] != [each.tokens for each in tokenizers]:
            raise other
        model = run.policy.model
    model.require_room(task.longest_source, getattr(task, "turn_length", task.max_length))
    return model.to(device).requires_grad_(False)
