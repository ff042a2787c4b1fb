"""Every setting of a run, resolved. It is small, so it can be sent to another process."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import torch
from gymnasium.envs.registration import parse_env_id

from seqgym.config.options import Precision
from seqgym.config.schedule import Schedule
from seqgym.config.sizing import without_outliers
from seqgym.core.devices import always_syncs, choose_device
from seqgym.core.distributed import ALONE, Ranks
from seqgym.core.errors import UsageError
from seqgym.core.parts import build_with_parts, to_table
from seqgym.core.plugins import is_path
from seqgym.core.settings import build, checked, key_names
from seqgym.data.examples import SplitName
from seqgym.data.selection import Selection, select
from seqgym.data.task import CorpusSource
from seqgym.data.tokenizers import Tokenizer
from seqgym.data.user_data import UserData
from seqgym.envs.config import EnvConfig, RewardTiming
from seqgym.envs.mdp import MDP, load_mdp
from seqgym.models.registry import Architecture
from seqgym.rewards.ledger import Ledger
from seqgym.runs.saved import SavedRun

_RESERVED = {"name", "reward", *key_names(Schedule)} - {"optimizer", "patience"}
"""Keys that a user's agent may not give a meaning of its own."""


@dataclass(frozen=True)
class Machine:
    """What may change a run's speed and rounding, but not what it computes."""

    device: torch.device
    precision: Precision = "float32"
    cuda_graph: bool = False
    ranks: Ranks = ALONE

    @classmethod
    def of(cls, name: str, precision: Precision, cuda_graph: bool, ranks: Ranks) -> "Machine":
        device = choose_device(name, ranks)
        if precision == "bf16" and device.type == "cuda":
            with torch.cuda.device(device):
                if not torch.cuda.is_bf16_supported(including_emulation=False):
                    raise UsageError(f"{device} has no bfloat16: leave out --precision.")
        return cls(device, precision, cuda_graph and not always_syncs(device), ranks)

    def to_table(self) -> dict[str, object]:
        return {
            "device": str(self.device),
            "threads": torch.get_num_threads(),
            "processes": self.ranks.world_size,
            "precision": self.precision,
            "cuda_graph": self.cuda_graph,
        }


@dataclass(frozen=True)
class Phase:
    """One agent's turn in the training loop: the warm start, or the agent that was asked for."""

    name: str
    """WARM_START or AGENT."""
    agent: str
    kind: Any
    """The class of an `Agent`, or of a `Learner` that needs none."""
    settings: Any
    schedule: Schedule
    reward: RewardTiming | None = None
    """When the agent gets its rewards, if not as the environment says."""

    @classmethod
    def of(cls, name: str, agent: str, kind: Any, keys: Mapping[str, Any], owner: str) -> "Phase":
        """From one flat table of unchecked keys. `owner` is named in errors."""
        own = key_names(kind.Settings)
        if is_path(agent) and (taken := sorted(_RESERVED & {*own})):
            raise UsageError(
                f"Rename {' and '.join(taken)} in the Settings of {agent}: "
                "every agent has such a key already, with a meaning of its own."
            )
        for key, reason in kind.unsupported_keys.items():
            if key in keys and key not in own:
                raise UsageError(f"{agent} has no key {key}: {reason}.")
        common = [key for key in key_names(Schedule) if key not in own]
        settings = build_with_parts(kind.Settings, keys, owner, [*common, "reward"])
        schedule = build(Schedule, {key: keys[key] for key in common if key in keys}, owner)
        reward = checked("reward", keys.get("reward"), RewardTiming | None)
        return cls(name, agent, kind, settings, schedule, reward)

    def to_table(self) -> dict[str, Any]:
        schedule = {
            k: v for k, v in asdict(self.schedule).items() if k not in self.kind.unsupported_keys
        }
        return {"name": self.agent, **schedule, **to_table(self.settings)}

    def scheduled(self, **keys: Any) -> "Phase":
        return replace(self, schedule=replace(self.schedule, **keys))


@dataclass(frozen=True)
class Environment:
    """An id with its keywords. Its data is read when first needed, and again in another process."""

    id: str
    keywords: EnvConfig
    source: CorpusSource
    tokenizers: tuple[Tokenizer, Tokenizer] | None = None
    """Those of a stored run, which take the place of any that would be learnt."""
    wrapper: gym.Env | None = None
    """The user's own environment, if it wraps or subclasses ours."""
    is_stored: bool = False
    """Whether a run or a study has begun on it, and so must be able to go on."""
    is_imitated: bool = False
    """Whether a chat model is trained on the references, so that its prompts must fit them."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "mdp"}

    @property
    def name(self) -> str:
        """For the names of folders."""
        return parse_env_id(self.id)[1].lower()

    @cached_property
    def mdp(self) -> MDP:
        """As a run plays it: without the training examples of a user's that are far too long."""
        mdp = load_mdp(
            self.keywords, self.source, self.tokenizers, self.is_stored, self.is_imitated
        )
        for split in ("valid", "test"):
            mdp.task.split(split)
        # A wrapper may know the examples by their numbers.
        if (
            self.wrapper
            or not isinstance(self.source, UserData)
            or mdp.task.stopping.has_fixed_length
        ):
            return mdp
        return replace(mdp, task=without_outliers(mdp.task, self.keywords.max_length))

    def pool_size(self, phase: Phase) -> int:
        """How many examples the phase draws its batches from."""
        task, count = self.mdp.task, self.keywords.labelled
        return len(task.labelled_rows(count) if phase.kind.imitates else task.pool)


@dataclass(frozen=True)
class Init:
    """The run whose weights another starts from."""

    run: SavedRun
    table: Mapping[str, Any]
    """What `config.toml` records of it."""


@dataclass(frozen=True)
class RunConfig:
    env: Environment
    architecture: Architecture
    init: Init | None
    warm_start: Phase | None
    agent: Phase
    seed: int
    machine: Machine
    eval_examples: int | None
    eval_head: bool = False
    """Whether those are the first of a split, and no sample of it."""
    batch_limit: int | None = None
    """What a user's corpus lowers the batch size of a recipe to."""
    traits: tuple[str, ...] = ()
    """The names of the recipes' tables that apply, besides the environment's."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "mdp"}

    @cached_property
    def mdp(self) -> MDP:
        """The environment's, with the agent's timing of rewards, with its models on the device."""
        judge = self.env.mdp.judge.on(self.device)
        return replace(
            self.env.mdp,
            reward=self.agent.reward or self.env.keywords.reward,
            metric=judge.metric,
            eval_metric=judge.eval_metric,
            ledger=Ledger(),
        )

    def scored(self, split: SplitName) -> Selection:
        return select(split, self.mdp.task.split(split), self.eval_examples, self.eval_head)

    @property
    def device(self) -> torch.device:
        return self.machine.device
