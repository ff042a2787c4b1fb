"""Users' credit schemes and baselines: functions as objects, and checks of what they return."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqgym.agents.advantages.base import Baseline, CreditScheme
from seqgym.agents.losses import episode_mean
from seqgym.agents.rollouts import Rollout
from seqgym.agents.world import World
from seqgym.core.errors import UsageError
from seqgym.core.parts import Part
from seqgym.core.plugins import NoKeys, attributing_errors, declared_keys, is_path, takes
from seqgym.core.printing import shortened
from seqgym.decoding.policy import Policy
from seqgym.models.padding import keeps_padding

KINDS = {CreditScheme: "credit scheme", Baseline: "baseline"}
_ARGUMENTS = {CreditScheme: ["rollout"], Baseline: ["credit", "rollout"]}


def settings_of(base: Any, name: str, code: Any, _: Collection[str]) -> type:
    """The dataclass of the keys of a subclass of `base`, or of a function in its place."""
    if isinstance(code, type) and issubclass(code, base):
        return declared_keys(name, code)
    arguments = _ARGUMENTS[base]
    if isinstance(code, type | CreditScheme | Baseline) or not takes(code, len(arguments)):
        raise UsageError(
            f"The {KINDS[base]} {name} must be a function of ({', '.join(arguments)}), or a "
            f"subclass of seqgym.agents.{base.__name__}, given as a class."
        )
    return NoKeys


def make(base: Any, part: Part, policy: Policy, world: World) -> Any:
    """The part as an instance of `base`. Code that a user names is checked at every call."""
    is_class = isinstance(part.code, type)
    kind = part.code if is_class else base
    with attributing_errors(KINDS[base], part.name):
        made = kind(kind.Settings(**part.keys), policy, world)
    if is_path(part.name):
        if is_class and isinstance(policy, Policy):
            made._remember_start()
        made.forward = partial(_checked, base, part.name, made.forward if is_class else part.code)
        made.loss = partial(_checked_loss, base, part.name, made.loss)
        made.observe = attributing_errors(KINDS[base], part.name)(made.observe)
    return made


def _checked_loss(base: Any, name: str, function: Callable, *arguments: Any) -> Tensor | None:
    with attributing_errors(KINDS[base], name):
        loss = function(*arguments)
    if loss is None and base is CreditScheme:
        return None
    who, mask = f"The loss of the {KINDS[base]} {name}", arguments[-1].sampled
    if not (isinstance(loss, Tensor) and loss.shape in ((), mask.shape)):
        raise UsageError(f"{who} must be a scalar tensor, or have the shape {list(mask.shape)}.")
    value = episode_mean(loss, mask) if loss.dim() else loss
    if not (keeps_padding() or value.isfinite()):
        raise UsageError(f"{who} is {value.item()}, which is not finite.")
    return loss


def _checked(base: Any, name: str, function: Callable, *arguments: Any) -> Tensor:
    """What the function returns, in the rollout's shape. It gets copies, which it may change.

    The tokens are no copy, since `score` knows the agent's own rollout by them.
    """
    *others, rollout = arguments
    own = {key: getattr(rollout, key).clone() for key in ("mask", "rewards", "log_probs")}
    copies = [*(each.clone() for each in others), replace(rollout, **own)]
    with attributing_errors(KINDS[base], name):
        result = function(*copies)
    return per_token(f"The {KINDS[base]} {name}", result, rollout, may_broadcast=base is Baseline)


def per_token(who: str, result: Any, rollout: Rollout, may_broadcast: bool = False) -> Tensor:
    """What a user's code returned, as a finite number for each token, or an error that says why."""
    if not isinstance(result, Tensor | np.ndarray | np.number | float | int):
        raise UsageError(f"{who} returned {shortened(repr(result))}, and must return a tensor.")
    values, shape = torch.as_tensor(result).to(rollout.rewards), rollout.mask.shape
    if not _fits(values.shape, shape, may_broadcast):
        raise UsageError(
            f"{who} returned the shape {list(values.shape)}, and must "
            f"{'broadcast to' if may_broadcast else 'have'} the shape [sources, samples, time], "
            f"here {list(shape)}. Reduce with keepdim=True."
        )
    return _finite(who, values.expand(shape), rollout)


def _fits(shape: torch.Size, wanted: torch.Size, may_broadcast: bool) -> bool:
    """Two dimensions are refused: they are a reduction that fits only where sizes coincide."""
    if not may_broadcast:
        return shape in (wanted, (*wanted[:2], 1))
    sizes = zip(shape[::-1], wanted[::-1], strict=False)
    return len(shape) in (0, 1, 3) and all(size in (1, whole) for size, whole in sizes)


def _finite(who: str, values: Tensor, rollout: Rollout) -> Tensor:
    """`values` must be finite for real tokens. Past an episode's end, any that is not becomes 0."""
    is_finite = values.isfinite()
    if keeps_padding():  # A graph cannot look. If its gradient is not finite, it is run again here.
        return values.where(is_finite | rollout.mask, 0)
    if len(faulty := (rollout.mask & ~is_finite).nonzero()):
        source, sample, time = faulty[0].tolist()
        raise UsageError(
            f"{who} returned {values[source, sample, time].item()}, which is not finite, for token "
            f"{time} of an output for example {rollout.batch.indices[source]} of the train split."
        )
    return values.where(is_finite, 0)
