"""Games as users write them, and what the tests of turns share."""

import random
from types import SimpleNamespace

import gymnasium as gym
import torch

from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.training.setup import TrainingSetup

WORDS = "a b c d e f"
LSTM = "lstm:width=8,dropout=0"


class Echo(gym.Env):
    """Three turns. A reply has a random length, and a turn that repeats its last word earns 1."""

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.turn, self.said = 0, "a b"[: 1 + 2 * (seed % 2)]
        return self.said, {}

    def draw(self, count):
        return int(self.np_random.integers(count))

    def step(self, action):
        reward, self.turn = float(action[:1] == self.said[-1]), self.turn + 1
        self.said = " ".join(WORDS.split()[self.draw(6)] for _ in range(1 + self.draw(3)))
        return self.said, reward, self.turn == 3, False, {}


class GemStyle:
    """No base class, no spaces, the global generator, and a part of the text in `info`."""

    def reset(self, seed=None):
        random.seed(seed)
        self.turn = 0
        return "a", {"suffix": "f"}

    def step(self, action):
        self.turn += 1
        return random.choice("abcde"), 0.5, False, self.turn == 6, {"suffix": "f"}


class OwnGenerator(Echo):
    def reset(self, seed=None, options=None):
        self.rng = random.Random(seed)
        return super().reset(seed=seed)

    def draw(self, count):
        return self.rng.randrange(count)


class Nested(Echo):
    """Its chance is in a space, which a helper holds in a list."""

    def reset(self, seed=None, options=None):
        self.helper = SimpleNamespace(dice=[gym.spaces.Discrete(6, seed=seed)], game=self)
        return super().reset(seed=seed)

    def draw(self, count):
        return int(self.helper.dice[0].sample()) % count


class WithTorch(Echo):
    def reset(self, seed=None, options=None):
        torch.manual_seed(seed)
        return super().reset(seed=seed)

    def draw(self, count):
        return int(torch.randint(count, ()))


WITH_CHANCE = [Echo, GemStyle, OwnGenerator, Nested, WithTorch]


def own(game=Echo, **keywords):
    """The keywords of a small environment on that game."""
    return {"game": game, "words": WORDS, "seeds": 16, "max_length": 3, "max_turns": 6} | keywords


def brief(env="Turns-v0", agent="reinforce", model=LSTM, **keywords):
    """The options of a short run."""
    keywords = own(**keywords) if env == "Turns-v0" else {"seeds": 16} | keywords
    options = {"env": env, "env_options": keywords, "agent": {"name": agent, "batch_size": 3}}
    return options | {"model": model, "updates": 4, "eval_examples": 6, "quiet": True}


def agent_on(*arguments, seed=0, **keywords):
    """With random weights that are far from uniform."""
    setup = TrainingSetup(resolve(TrainOptions(**brief(*arguments, **keywords), device="cpu")))
    torch.manual_seed(seed)
    if setup.config.architecture.name == "table":
        torch.nn.init.normal_(setup.model.source_embedding.weight)
    return setup.agent(setup.config.agent)


def sampled(agent, sources=3, samples=4):
    return agent.sample(agent.world.batch(agent.world.evenly_spaced(sources)), samples)
