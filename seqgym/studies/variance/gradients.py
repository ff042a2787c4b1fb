"""An agent's gradient estimates on a model that stays as it is."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqgym.agents.base import Agent
from seqgym.agents.policy_gradient.ppo import Ppo
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.config.schedule import Schedule, batches
from seqgym.core.devices import seeded
from seqgym.core.errors import UsageError
from seqgym.training.agent_learner import AgentLearner, steps_of
from seqgym.training.learner import Log
from seqgym.training.stepping import backward, trainable


@dataclass(frozen=True)
class Moments:
    """The mean and the variance of independent estimates of a gradient."""

    count: int
    mean: Tensor
    variance: float
    """Summed over the weights: the expected squared distance of an estimate from their mean."""
    variance_error: float
    """Its standard error."""
    seconds: float
    """For one estimate."""
    explained_variance: float | None

    def squared_distance(self, point: Tensor | int) -> float:
        """An unbiased estimate of that between the expected gradient and `point`."""
        return (self.mean - point).square().sum().item() - self.variance / self.count


def has_state(agent: Agent) -> bool:
    """Whether it has anything to fit, such as a critic or a running mean."""
    return bool([*agent.parameters(), *agent.buffers()])


def fit(
    agent: Agent, schedule: Schedule, updates: int, seed: int, tick: Callable = lambda: None
) -> None:
    """Train the agent's own state as a run would, with the model frozen."""
    world, weights = agent.world, trainable(agent.policy.model)
    agent.policy.model.requires_grad_(False)
    try:
        learner = AgentLearner(agent, replace(schedule, updates=updates))
        order = batches(agent.pool, world.sources.lengths, schedule.batch_size, [seed, 0])
        for update in range(1, updates + 1):
            with seeded([seed, 1, update], world.device):
                learner.learn_from(world.batch(next(order)), update)
            tick()
    finally:
        for weight in weights:
            weight.requires_grad_(True)


def gradient_of(agent: Agent, experience: Any, accumulate: int = 1) -> tuple[Tensor, Log]:
    """The direction in which the agent would move the model, before clipping and Adam."""
    agent.policy.model.zero_grad()
    log = backward(agent, experience, accumulate)
    weights = trainable(agent.policy.model)
    parts = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
    gradient = nn.utils.parameters_to_vector(parts).double()
    return -gradient, {name: figure.value for name, figure in log.items()}


def flat_gradient(value: Tensor, agent: Agent) -> Tensor:
    weights = trainable(agent.policy.model)
    parts = torch.autograd.grad(value, weights, retain_graph=True, materialize_grads=True)
    return nn.utils.parameters_to_vector(parts).double()


def samples_of(agent: Agent) -> int:
    """How many episodes of each source it learns from. With no such key, they are counted."""
    if isinstance(samples := getattr(agent.settings, "samples", None), int):
        return samples
    world = agent.world
    before = world.played
    with seeded([0], world.device), torch.no_grad():
        experience = agent.collect(world.batch(np.resize(agent.pool, 2)))
    if isinstance(experience, Rollout):
        return experience.tokens.shape[1]
    return max(1, (world.played - before) // 2)


def _first_step(agent: Agent, batch: Batch) -> Any:
    """The experience of an update's first step, or the whole batch where steps are minibatches."""
    experience = agent.collect(batch)
    return experience if isinstance(agent, Ppo) else next(steps_of(agent, experience))


def measure(
    agent: Agent,
    sources: int,
    count: int,
    seed: int,
    accumulate: int,
    tick: Callable = lambda: None,
) -> Moments:
    """Each estimate is from `sources` independent draws of a training example."""
    world, pool, start = agent.world, agent.pool, time.perf_counter()
    mean: Any = 0
    squares, explained = [], []
    for number in range(1, count + 1):
        indices = np.random.default_rng([seed, 2, number]).choice(pool, sources)
        with seeded([seed, 3, number], world.device), torch.no_grad():
            estimate, log = gradient_of(agent, _first_step(agent, world.batch(indices)), accumulate)
        if not estimate.isfinite().all():
            raise UsageError("A gradient is not finite. Scale the rewards down.")
        # Welford's terms. Each but the first is unbiased, and their mean is the sample variance.
        squares.append((estimate - mean).square().sum().item() * (number - 1) / number)
        mean = mean + (estimate - mean) / number
        explained += [log["explained_variance"].item()] if "explained_variance" in log else []
        tick()
    return Moments(
        count=count,
        mean=mean,
        variance=statistics.fmean(squares[1:]),
        variance_error=statistics.stdev(squares[1:]) / (count - 1) ** 0.5,
        seconds=(time.perf_counter() - start) / count,
        explained_variance=statistics.fmean(explained) if explained else None,
    )
