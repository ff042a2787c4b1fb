"""Agents by name. Each has a recipe of the same name."""

from seqgym.agents.base import Agent
from seqgym.agents.mle import Mle
from seqgym.agents.reinforce import ConstantReward, Reinforce

AGENTS: dict[str, type[Agent]] = {
    "mle": Mle,
    "reinforce": Reinforce,
    "constant-reward": ConstantReward,
}
