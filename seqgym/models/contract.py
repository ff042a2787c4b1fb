"""Checking a user's model on a few random sequences, before it is trained."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from seqgym.core.errors import UsageError
from seqgym.data.tokenizers import Tokenizer
from seqgym.models.own import MASKED, OwnModel

_SOURCE_LENGTHS, _TIME = (3, 1, 2, 3, 2), 4
_TOLERANCE = 1e-4  # Relative to the largest logit.


@torch.no_grad()
def check_model(
    own: OwnModel, source: Tokenizer, target: Tokenizer, longest: int = _TIME, is_new: bool = True
) -> None:
    """Refuse a model whose logits are random, or depend on later tokens or on other rows.

    A stored run is spared the last two checks, which it may have begun without.
    """
    with torch.random.fork_rng([]):
        model = copy.deepcopy(own).cpu().eval()
        torch.default_generator.manual_seed(0)
        for weight in model.parameters():
            if weight.is_floating_point() and not weight.any():  # Zeros would hide what it reads.
                weight.normal_(std=0.1)
        lengths = torch.tensor(_SOURCE_LENGTHS, device="cpu")
        sources = _random_tokens(source, len(lengths), max(_SOURCE_LENGTHS))
        sources *= torch.arange(sources.shape[1], device="cpu") < lengths[:, None]
        tokens = _random_tokens(target, len(lengths), 1, min(_TIME, longest))

        def logits(rows: slice = slice(None), time: int | None = None, cut: bool = False) -> Tensor:
            given, some = tokens[rows, :, :time], sources[rows]
            encoded = model.encode(some[:, : lengths[rows].max()] if cut else some, lengths[rows])
            hidden = model.states(encoded, given, torch.ones_like(given, dtype=torch.bool))
            return model.logits(hidden).unflatten(0, (len(given), -1))

        whole, who, second = logits(), f"The model {model.name}", slice(1, 2)
        if _differ(whole, logits()):
            raise UsageError(
                f"{who} gives other logits each time, even in evaluation mode. Tie any dropout or "
                "noise to self.training."
            )
        if any(_differ(whole[:, :time], logits(time=time)) for time in range(1, tokens.shape[-1])):
            raise UsageError(
                f"{who} looks at later tokens: its logits at a position change with the inputs "
                "that follow, which do not exist when it writes. Give its attention a causal mask, "
                "and run its recurrent layers in one direction."
            )
        if _differ(whole[second], logits(second)):
            raise UsageError(
                f"{who} gives a row other logits alone than in a batch. The rows are the first "
                "dimension: torch's recurrent and attention layers need batch_first=True."
            )
        if not is_new:
            return
        if _differ(whole[second], logits(second, cut=True)):
            raise UsageError(
                f"{who} reads the padding of its sources, so its outputs would depend on what else "
                "is in the batch. Mask the source by source_lengths."
            )
        if tokens.shape[-1] > 1 and _is_noncausal_in_training(model, logits, tokens, target.eos_id):
            raise UsageError(
                f"{who} looks at later tokens in training mode, as batch normalization over time "
                "does. So its likelihood would flatter it: use layer normalization."
            )


def _is_noncausal_in_training(
    model: OwnModel, logits: Callable, tokens: Tensor, other_id: int
) -> bool:
    """With the same dropout both times, other tokens must leave the first position as it is."""
    model.train()
    torch.default_generator.manual_seed(0)
    before = logits()[:, 0]
    tokens.fill_(other_id)
    torch.default_generator.manual_seed(0)
    return _differ(before, logits()[:, 0])


def _random_tokens(tokenizer: Tokenizer, *shape: int) -> Tensor:
    ids = torch.from_numpy(tokenizer.ordinary)
    return ids[torch.randint(len(ids), shape, device="cpu")]


def _differ(first: Tensor, second: Tensor) -> bool:
    largest = first.where(first > MASKED, 0).abs().max()
    return bool((first - second).abs().max() > _TOLERANCE * largest)
