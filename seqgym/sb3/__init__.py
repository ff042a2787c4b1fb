"""Policies and a native `VecEnv` for Stable-Baselines3, which itself runs unmodified."""

from seqgym.sb3.buffer import EpisodeBuffer
from seqgym.sb3.callback import BleuCallback
from seqgym.sb3.exporting import export
from seqgym.sb3.policies import SequenceExtractor, SequencePolicy, SequenceQPolicy
from seqgym.sb3.vec_env import make_vec_env

__all__ = [
    "BleuCallback",
    "EpisodeBuffer",
    "SequenceExtractor",
    "SequencePolicy",
    "SequenceQPolicy",
    "export",
    "make_vec_env",
]
