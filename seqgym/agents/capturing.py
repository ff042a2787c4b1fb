"""Which losses may be replayed as CUDA graphs, and their experience in the form that those need."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from seqgym.agents.advantages.base import Baseline, CreditScheme
from seqgym.agents.base import Agent
from seqgym.agents.imitation.mle import SupervisedBatch
from seqgym.agents.rollouts import Rollout
from seqgym.core.devices import to_device
from seqgym.core.nested import map_arrays
from seqgym.core.plugins import declares
from seqgym.decoding.policy import Dialogues, Sources
from seqgym.decoding.sampling import Prefixes
from seqgym.models.padding import lengthened, padded_to


def modules_of_loss(module: nn.Module) -> Iterator[nn.Module]:
    """An agent and its submodules, less any scheme or baseline whose work is done in `collect`."""
    if not isinstance(module, CreditScheme | Baseline) or module._is_in_loss:
        yield module
        for child in module.children():
            yield from modules_of_loss(child)


def is_capturable(agent: Agent) -> bool:
    """Each class with code in the loss must ask for it itself."""
    kinds = Agent | CreditScheme | Baseline
    parts = [each for each in modules_of_loss(agent) if isinstance(each, kinds)]
    return agent.policy.has_fixed_shapes and all(declares(each, "capturable") for each in parts)


def for_graph(agent: Agent, experience: Any) -> Any:
    """With all that the loss needs on the device, and in one of few shapes.

    Only a rollout or a supervised batch is padded, since the axes of anything else are not known.
    """
    policy = agent.policy

    def with_inputs(rollout: Rollout) -> Rollout:
        """The figures and the exact age are only for the log, and would each need a graph."""
        batch = replace(rollout.batch, _prefetched=agent._host_inputs(rollout.batch))
        return replace(rollout, batch=batch, figures={}, age=min(1, rollout.age))

    def padded(part: Any) -> Any:
        if isinstance(part, Sources):
            return policy.lengthened(part)
        if isinstance(part, Dialogues):
            tokens, most = padded(Sources(*part[:2])).tokens, policy.model._most_positions
            read = lengthened(part.read, 2, most and most - tokens.shape[1])
            timed = {key: padded(getattr(part, key)) for key in ("places", "turns", "states")}
            return part._replace(tokens=tokens, read=read, **timed)
        if isinstance(part, Prefixes):
            return part._replace(tokens=padded_to(part.tokens, 1, policy.max_length))
        has_time = part.dim() > 2 and part.shape[2] == experience.mask.shape[2] > 1
        return lengthened(part, 2, policy.max_length) if has_time else part

    experience = map_arrays(experience, with_inputs, Rollout)
    if isinstance(experience, Rollout | SupervisedBatch):
        experience = map_arrays(experience, padded, Sources | Dialogues | Prefixes | Tensor)
    return map_arrays(experience, lambda array: to_device(array, policy.device), np.ndarray)
