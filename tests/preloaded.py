"""What the fork server loads once, so that each process forked from it starts at once."""

import gymnasium as gym
import torch

from tests import shortcuts

torch.set_num_threads(1)
torch.optim.AdamW([torch.zeros(1)])  # The first optimizer imports torch's compiler.
env = gym.make("seqgym/Tiny-v0", reward="delta")  # Its first step loads the compiled kernels.
env.reset(seed=0)
env.step(4)
shortcuts.take()
