"""Gradients on Tiny by brute force, with none of the code of `seqgym variance`."""

import functools
from itertools import combinations_with_replacement, permutations

import numpy as np
import sacrebleu
import torch
from torch.nn.utils import parameters_to_vector

from seqgym.agents.world import World
from seqgym.decoding.policy import Outputs
from tests.support import CPU, agent_of, every_output, mdp_of, policy_for

INDEX = 3  # "a b", whose reference is "b a".


@functools.cache
def _bleu(text, reference):
    return sacrebleu.sentence_bleu(text, [reference]).score / 100


class Tiny:
    """One source, a model, and all its outputs: 40 under a cap of 3, and 13 under 2."""

    task, reference = staticmethod(functools.partial(mdp_of, "Tiny-v0")), "b a"

    def __init__(self, reward="terminal", temperature=1.0, cap=3, **keywords):
        mdp = self.task(reward=reward, max_length=cap, **keywords)
        self.world = World(mdp, np.array([0]), CPU)
        self.policy, self.temperature = policy_for(self.world, decoder_layers=1), temperature
        self.batch, self.outputs = self.world.batch(np.array([INDEX])), every_output(self.policy)
        pairs = zip(self.outputs.tokens[0].tolist(), self.outputs.lengths[0], strict=True)
        self.episodes = [tuple(tokens[:length]) for tokens, length in pairs]

    def probabilities(self):
        """From the model's own steps, with none of the policy's or the agents' code."""
        model, tokens = self.policy.model.eval(), self.outputs.tokens[0]
        hidden, cache = model.start(model.encode(*self.batch.sources))
        rows = torch.zeros(len(tokens), dtype=torch.int64)
        hidden, cache, probabilities = hidden[rows], model.select(cache, rows), 1
        for column, real in zip(tokens.T, self.outputs.mask[0].T, strict=True):
            allowed = (model.logits(hidden)[:, 2:] / self.temperature).softmax(dim=-1)
            probabilities = probabilities * allowed[range(len(tokens)), column - 2].where(real, 1)
            hidden, cache = model.step(cache, column)
        return probabilities

    def bleu(self, tokens):
        return _bleu(self.policy.tokenizer.decode(tokens), self.reference)

    def expected_scores(self):
        """For every prefix, whole episodes included, the mean BLEU of the outputs it leads to."""
        sums = {}
        for episode, chance in zip(self.episodes, self.probabilities().tolist(), strict=True):
            for end in range(len(episode) + 1):
                total, mass = sums.get(episode[:end], (0, 0))
                sums[episode[:end]] = total + chance * self.bleu(episode), mass + chance
        return {prefix: total / mass for prefix, (total, mass) in sums.items()}

    def true_gradient(self):
        return self.gradient(self.probabilities() @ torch.tensor([*map(self.bleu, self.episodes)]))

    def gradient(self, objective):
        return parameters_to_vector(torch.autograd.grad(objective, self.policy.model.parameters()))

    def agent(self, spec):
        """Its critic or running mean is wrong, and varies with the state."""
        agent = agent_of(f"{spec},temperature={self.temperature}", self.world, self.policy)
        for name, tensor in agent.state_dict().items():
            if "critic" in name or "mean" in name:
                torch.nn.init.normal_(tensor, std=0.5)
        return agent

    def rollout(self, drawn):
        """The outputs numbered `drawn`, as if they had just been sampled."""
        outputs = Outputs(*(x[:, drawn] for x in self.outputs))
        with torch.no_grad():
            scored = self.policy.score(self.batch.sources, outputs.tokens, outputs.mask)
            return self.world.compute_rewards(
                self.batch, outputs._replace(log_probs=scored.log_probs)
            )

    def estimate(self, agent, copies=1):
        """From a batch of so many copies of the source."""
        with torch.no_grad():
            experience = agent.collect(self.world.batch(self.batch.indices.repeat(copies)))
        return self.gradient(-agent.loss(experience).value)

    def expected_estimate(self, agent):
        """The agent's gradient on each possible batch of its samples, weighted by its chance."""
        probabilities, total = self.probabilities().detach(), 0
        every = self.outputs._replace(log_probs=self.rollout(slice(None)).log_probs)
        for drawn in combinations_with_replacement(
            range(len(probabilities)), agent.settings.samples
        ):
            outputs = Outputs(*(each[:, list(drawn)] for each in every))
            agent.sample = lambda *_, drawn=outputs: self.world.compute_rewards(self.batch, drawn)
            chance = len(set(permutations(drawn))) * probabilities[list(drawn)].prod()
            total += chance * self.estimate(agent)
        del agent.sample
        return total


class Tinier(Tiny):
    """One word fewer, for tests that go through every batch: 15 outputs, and 7 under a cap of 2."""

    task = staticmethod(functools.partial(mdp_of, "Copy-v0", vocabulary=1, length=2, min_length=2))
    reference = "a a"


def distance(estimate, truth):
    return ((estimate - truth).norm() / truth.norm()).item()


def cosine(first, second):
    return torch.cosine_similarity(first, second, dim=0).item()
