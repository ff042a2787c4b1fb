"""Experience replay (Lin 1993): a bounded buffer of past rollouts."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import safetensors.torch
import torch
from torch import Tensor, nn

from seqgym.agents.rollouts import TENSORS, Rollout
from seqgym.agents.world import World
from seqgym.core.settings import (
    Few,
    Natural,
    require_default,
)
from seqgym.decoding.policy import Dialogues

_OF_TURNS = Dialogues._fields[2:]


@dataclass(frozen=True)
class ReplayKeys:
    replay: Natural = 0
    """How many of the latest updates keep their rollouts for reuse."""
    replay_steps: Few = 1
    """Steps on old rollouts after each step on a fresh one."""

    def check_replay(self) -> None:
        if not self.replay:
            require_default(self, "replay_steps", "replay=1 or more")


class ReplayBuffer(nn.Module):
    """One rollout for each update, newest first, so that a rollout's place gives its age."""

    def __init__(self, settings: ReplayKeys, world: World) -> None:
        super().__init__()
        self._steps, self._world = settings.replay_steps, world
        self._rollouts: deque[Rollout] = deque(maxlen=settings.replay)

    def __len__(self) -> int:
        return len(self._rollouts)

    def add(self, rollout: Rollout) -> None:
        self._rollouts.appendleft(Rollout(rollout.batch, *(getattr(rollout, n) for n in TENSORS)))

    def draw(self) -> Iterator[Rollout]:
        """One update's old rollouts, uniformly and with replacement."""
        if self._rollouts:
            places = torch.randint(len(self), (self._steps,), device="cpu").tolist()
            for place in self._world.ranks.broadcast(places):  # So the parts make up one batch.
                yield replace(self._rollouts[place], age=place + 1)

    def get_extra_state(self) -> Tensor:
        """The rollouts differ in shape, so `state_dict` gets them as the bytes of one file."""
        tensors = {}
        for place, rollout in enumerate(self._rollouts):
            tensors[f"{place}.indices"] = torch.from_numpy(rollout.batch.indices).clone()
            tensors |= {f"{place}.{n}": getattr(rollout, n).cpu().contiguous() for n in TENSORS}
            if isinstance(sources := rollout.batch.sources, Dialogues):
                own = zip(_OF_TURNS, sources[2:], strict=True)
                tensors |= {f"{place}.{name}": each.cpu().contiguous() for name, each in own}
        return torch.frombuffer(bytearray(safetensors.torch.save(tensors)), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        tensors, world = safetensors.torch.load(state.numpy().tobytes()), self._world
        self._rollouts.clear()
        for place in range(sum(name.endswith(".indices") for name in tensors)):
            batch = world.batch(tensors[f"{place}.indices"].numpy())
            if world.mdp.game:
                more = (tensors[f"{place}.{name}"].to(world.device) for name in _OF_TURNS)
                batch = replace(batch, sources=Dialogues(*batch.sources, *more))
            parts = (tensors[f"{place}.{name}"].to(world.device) for name in TENSORS)
            self._rollouts.append(Rollout(batch, *parts))
