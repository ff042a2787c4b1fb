"""One step of the optimizer: the loss's gradient, clipping, and the change to the weights.

On a GPU each of the three is a CUDA graph. Between the first two, processes exchange gradients.
Between the last two, the host reads whether all is finite, so a bad gradient reaches no weight.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn

from seqgym.agents.base import Agent, Loss
from seqgym.agents.capturing import for_graph, is_capturable, modules_of_loss
from seqgym.agents.splitting import pieces
from seqgym.agents.statistics import Pooled, weighted
from seqgym.config.schedule import Schedule
from seqgym.core.devices import always_syncs
from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import UsageError
from seqgym.graphs.cache import addresses
from seqgym.training.learner import Log, own_name
from seqgym.training.optimizers import make_optimizer, set_rates, tensors_of
from seqgym.training.pooling import all_reduce_gradients, pooled_log

Figures = dict[str, Pooled]


class Stepper:
    """Owns the optimizer of a model's weights and an agent's own."""

    def __init__(self, agent: Agent, schedule: Schedule) -> None:
        self._agent, self._schedule, self._graphs = agent, schedule, agent.policy.graphs
        self.groups = (trainable(agent.policy.model), trainable(agent))
        if set(self.groups[0]) & set(self.groups[1]):
            raise UsageError(
                "The agent holds the model as an attribute of its own, so it would be trained "
                "twice. Use self.policy.model where it is needed."
            )
        self.parameters = [*self.groups[0], *self.groups[1]]
        self._is_on_gpu = not always_syncs(device := agent.world.device)
        self.optimizer = make_optimizer(
            agent.policy.model, *self.groups, schedule, device if self._is_on_gpu else None
        )
        self._gradients: list[Tensor] = []
        """On a GPU they stay in one place, where every graph finds them."""
        self._clock = torch.zeros(2, dtype=torch.int64, device=device)
        """`agent.update` and `agent.updates`, for a loss in a graph."""
        self._is_captured, self._key = is_capturable(agent), object()

    def begin_update(self, update: int, schedule: Schedule) -> None:
        self._agent.update, self._agent.updates = update, schedule.updates
        set_rates(self.optimizer, schedule.rate_factor(update))
        if self._is_captured:
            self._clock[0].fill_(update), self._clock[1].fill_(schedule.updates)

    def gradient(self, experience: Any, share: float, ranks: Ranks) -> tuple[Log, bool]:
        """Set each parameter's clipped gradient. Returns the log, and whether all is finite."""
        accumulate = self._schedule.accumulate
        if self._is_on_gpu:
            figures = self._backward_in_place(experience, share)
        else:
            self.optimizer.zero_grad()
            figures = backward(self._agent, experience, accumulate, share)
        log = pooled_log(ranks, figures)
        all_reduce_gradients(ranks, self.parameters)
        gradients = [each.grad for each in self.parameters if each.grad is not None]
        clip = self._graphs.bind("clipping", self._clip, self._key, gradients)
        norm, is_finite = clip(log["loss"])
        return log | {"gradient_norm": norm}, bool(is_finite)

    def is_finite(self, experience: Any) -> bool:
        """For this process alone and with no graph, so that a user's part is checked in full."""
        self.optimizer.zero_grad()
        figures = backward(self._agent, experience, self._schedule.accumulate)
        return bool(self._clip(pooled_log(ALONE, figures)["loss"])[1])

    def step(self) -> None:
        if not self._is_on_gpu:
            self.optimizer.step()
        elif gradients := [each.grad for each in self.parameters if each.grad is not None]:
            key, writes = (self._key, addresses(gradients)), tensors_of(self.optimizer)
            self._graphs.bind("the optimizer", self.optimizer.step, key, writes)()

    def _clip(self, loss: Tensor) -> tuple[Tensor, Tensor]:
        norms = [
            nn.utils.clip_grad_norm_(group, self._schedule.clip, foreach=True)
            if any(parameter.grad is not None for parameter in group)
            else loss.new_zeros(())
            for group in self.groups
        ]
        return norms[0], (loss + sum(norms)).isfinite()

    def _backward_in_place(self, experience: Any, weight: float) -> Figures:
        """A parameter that the loss does not reach is left with no gradient, and is not stepped."""
        agent, reached = self._agent, set[int]()
        self._gradients = self._gradients or [*map(torch.zeros_like, self.parameters)]
        torch._foreach_zero_(self._gradients)
        for parameter, gradient in zip(self.parameters, self._gradients, strict=True):
            parameter.grad = gradient

        def of_piece(piece: Any, share: float) -> Figures:
            run = self._captured() if self._is_captured else self._traced
            figures, numbers = run(for_graph(agent, piece) if self._is_captured else piece, share)
            reached.update(numbers)
            return figures

        figures = _in_pieces(of_piece, experience, self._schedule.accumulate, weight)
        for number, parameter in enumerate(self.parameters):
            if number not in reached:
                parameter.grad = None
        return figures

    def _traced(self, piece: Any, share: float) -> tuple[Figures, frozenset[int]]:
        """`_backward`, and the numbers of the parameters that it reached."""
        with _reaching(self.parameters) as numbers:
            return _backward(self._agent, piece, share), frozenset(numbers)

    def _captured(self) -> Callable[[Any, float], tuple[Figures, frozenset[int]]]:
        agent: Any = self._agent

        def run(piece: Any, share: float) -> tuple[Figures, frozenset[int]]:
            before, (agent.update, agent.updates) = (agent.update, agent.updates), self._clock
            try:
                return self._traced(piece, share)
            finally:
                agent.update, agent.updates = before

        modules = [*modules_of_loss(agent)]
        weights = (each for module in modules for each in module.parameters(recurse=False))
        buffers = [each for module in modules for each in module.buffers(recurse=False)]
        key = self._key, agent.policy.graph_key(), addresses(weights)
        return self._graphs.bind("the loss", run, key, writes=[*self._gradients, *buffers])


def backward(agent: Agent, experience: Any, accumulate: int = 1, weight: float = 1.0) -> Figures:
    """Add `weight` times the gradient of the agent's loss to each parameter's, in pieces."""
    return _in_pieces(partial(_backward, agent), experience, accumulate, weight)


def _in_pieces(
    of_piece: Callable[[Any, float], Figures], experience: Any, count: int, weight: float
) -> Figures:
    log: Figures = {}
    for part, piece in pieces(experience, count):
        for name, figure in of_piece(piece, weight * part).items():
            log[name] = (
                figure._replace(sums=figure.sums + log[name].sums) if name in log else figure
            )
    return log


@torch.enable_grad()
def _backward(agent: Agent, piece: Any, share: float) -> Figures:
    loss = _checked(agent.loss(piece))
    if loss.value.requires_grad:
        (share * loss.value).backward()
    elif trainable(agent.policy.model):
        raise UsageError(
            "The agent's loss has no gradient. A rollout's log_probs are only a record: "
            "take them from self.score(rollout) inside `loss`."
        )

    def pooled(figure: Any) -> Pooled:
        if isinstance(figure, Real):  # To send it from the host would be a wait.
            figure = loss.value.new_full((), float(figure))
        if isinstance(figure, Pooled):
            return figure
        return weighted(torch.as_tensor(figure, device=loss.value.device), share)

    own = {own_name(name): figure for name, figure in loss.logs.items()}
    return {name: pooled(figure) for name, figure in {"loss": loss.value, **own}.items()}


@contextmanager
def _reaching(parameters: Sequence[Tensor]) -> Iterator[set[int]]:
    """Yields the numbers of those whose gradient is added to within the block."""
    numbers: set[int] = set()
    with ExitStack() as hooks:
        for number, each in enumerate(parameters):
            note = partial(lambda number, _: numbers.add(number), number)
            hooks.enter_context(each.register_post_accumulate_grad_hook(note))
        yield numbers


def trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _checked(loss: object) -> Loss:
    loss = Loss(loss) if isinstance(loss, Tensor) else loss
    if not (isinstance(loss, Loss) and isinstance(loss.value, Tensor) and loss.value.numel() == 1):
        raise UsageError("An agent's `loss` must return a scalar tensor, or Loss(scalar, logs).")
    return loss
