"""A phase's optimizer: AdamW, or Muon for the hidden matrices and AdamW for the rest."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from seqgym.config.schedule import Schedule

_MOMENTUM, _STEPS = 0.9, 4  # The paper has 0.95 and 5. These suit short runs, and cost less.
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_LEAST_SIDE = 2


def make_optimizer(
    model: nn.Module,
    weights: list[nn.Parameter],
    agent: list[nn.Parameter],
    schedule: Schedule,
    gpu: torch.device | None = None,
) -> torch.optim.Optimizer:
    """`weights` are the model's that are trained. Only its matrices have weight decay.

    On a `gpu` the rates are tensors, since a graph would keep the number that it was captured with.
    """
    matrices, vectors = [p for p in weights if p.dim() > 1], [p for p in weights if p.dim() <= 1]
    decaying = {"peak": schedule.learning_rate, "weight_decay": schedule.weight_decay}
    groups: list[dict[str, Any]] = [
        {"params": matrices, **decaying},
        {"params": vectors, "peak": schedule.learning_rate},
        {"params": agent, "peak": schedule.critic_learning_rate},
    ]
    kind = torch.optim.AdamW
    if schedule.optimizer == "muon":
        hidden = _hidden_matrices(model)
        groups[0]["params"] = [weight for weight in matrices if weight not in hidden]
        groups.append({"params": [weight for weight in matrices if weight in hidden], **decaying})
        kind = Muon
    for group in groups if gpu else ():
        group["lr"] = torch.zeros((), device=gpu)
    optimizer = kind(groups, betas=(0.9, 0.98), weight_decay=0, fused=True, capturable=bool(gpu))
    vars(optimizer)["_warned_capturable_if_run_uncaptured"] = True  # The first steps are eager.
    return optimizer


def set_rates(optimizer: torch.optim.Optimizer, factor: float) -> None:
    """To that share of their peaks."""
    for group in optimizer.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(group["peak"] * factor)
        else:
            group["lr"] = group["peak"] * factor


def tensors_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    """The weights, rates and moments of one that was made for a GPU."""
    tensors = [each for group in optimizer.param_groups for each in (*group["params"], group["lr"])]
    return tensors + [each for state in optimizer.state.values() for each in state.values()]


def _hidden_matrices(model: nn.Module) -> set[nn.Parameter]:
    """All but the embeddings, and whatever else has a row for each of their tokens."""
    tables = [each.weight for each in model.modules() if isinstance(each, nn.Embedding)]
    # A table as long as it is wide, such as one of positions, says nothing of the other matrices.
    vocabularies = {len(table) for table in tables} - {table.shape[1] for table in tables}
    return {
        weight
        for weight in model.parameters()
        if weight.dim() > 1 and min(weight.flatten(1).shape) >= _LEAST_SIDE
        if len(weight) not in vocabularies
    } - set(tables)


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for the last group of weights, and AdamW for the others.

    Its steps are scaled to the size of AdamW's (Liu et al. 2025), so both take one rate. torch's
    own Muon takes one matrix at a time in bfloat16, which most processors only emulate.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups.pop()
        try:
            super().step()
        finally:
            self.param_groups.append(group)
        by_shape: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[tuple(sorted(weight.flatten(1).shape))].append(weight)
        for (_, larger), weights in by_shape.items():
            directions = orthogonalized(torch.stack([_wide(self._nesterov(w)) for w in weights]))
            kept, alpha = 1 - group["lr"] * group["weight_decay"], -0.2 * larger**0.5 * group["lr"]
            if isinstance(alpha, Tensor):
                directions, alpha = directions * alpha, 1
            for weight, direction in zip(weights, directions, strict=True):
                upright = direction if len(direction) == len(weight) else direction.T
                weight.mul_(kept).add_(upright.reshape(weight.shape), alpha=alpha)

    def _nesterov(self, weight: Any) -> Tensor:
        if not (state := self.state[weight]):
            # With a `step`, AdamW can load it as it does its own.
            state |= {"step": torch.zeros((), device="cpu"), "momentum": torch.zeros_like(weight)}
        return weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)


def _wide(weight: Tensor) -> Tensor:
    matrix = weight.flatten(1)
    return matrix if matrix.shape[0] <= matrix.shape[1] else matrix.T


def orthogonalized(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps, which bring the singular values of a stack of wide matrices near 1."""
    a, b, c = _COEFFICIENTS
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
