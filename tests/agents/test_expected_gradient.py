"""REINFORCE against the true gradient of the expected reward, by enumeration on Tiny."""

from dataclasses import replace

import numpy as np
import pytest
import sacrebleu
import torch
from torch.nn.utils import parameters_to_vector

from seqgym.agents.reinforce import ConstantReward, Reinforce
from seqgym.decoding.policy import Outputs
from tests.support import every_output, policy_for, world_of

INDEX = 3  # "a b", whose reference is "b a".


class Enumeration:
    """One source, a model, and all 40 outputs of up to three steps."""

    def __init__(self, reward="terminal", temperature=1.0):
        self.world = world_of("Tiny-v0", reward=reward, max_length=3)
        self.policy = policy_for(self.world, temperature=temperature, decoder_layers=1)
        self.batch, self.outputs = self.world.batch(np.array([INDEX])), every_output(self.policy)

    def probabilities(self):
        """From the model's own steps, with none of the policy's or the agents' code."""
        model, tokens = self.policy.model.eval(), self.outputs.tokens[0]
        hidden, cache = model.start(model.encode(*self.batch.sources))
        rows = torch.zeros(len(tokens), dtype=torch.int64)
        hidden, cache, probabilities = hidden[rows], model.select(cache, rows), 1
        for column, real in zip(tokens.T, self.outputs.mask[0].T, strict=True):
            allowed = (model.logits(hidden)[:, 2:] / self.policy.temperature).softmax(dim=-1)
            probabilities = probabilities * allowed[range(len(tokens)), column - 2].where(real, 1)
            hidden, cache = model.step(cache, column)
        return probabilities

    def true_gradient(self):
        pairs = zip(self.outputs.tokens[0].tolist(), self.outputs.lengths[0], strict=True)
        texts = [self.policy.tokenizer.decode(tokens[:length]) for tokens, length in pairs]
        scores = [sacrebleu.sentence_bleu(text, ["b a"]).score / 100 for text in texts]
        return self.gradient(self.probabilities() @ torch.tensor(scores))

    def gradient(self, objective):
        return parameters_to_vector(torch.autograd.grad(objective, self.policy.model.parameters()))

    def agent(self, kind=Reinforce, **keys):
        settings = kind.Settings(temperature=self.policy.temperature, **keys)
        agent = kind(settings, replace(self.policy, temperature=1.0), self.world)
        for parameter in agent.parameters():  # A baseline that is wrong and varies with the state.
            torch.nn.init.normal_(parameter, std=0.5)
        return agent

    def expected_estimate(self, agent):
        """The agent's gradient on each possible batch of its samples, weighted by its chance."""
        probabilities, total = self.probabilities().detach(), 0
        choices = [torch.arange(len(probabilities))] * agent.settings.samples
        for drawn in torch.cartesian_prod(*choices).view(-1, len(choices)):
            rollout = self.world.play(self.batch, Outputs(*(x[:, drawn] for x in self.outputs)))
            total += probabilities[drawn].prod() * self.gradient(-agent.loss(rollout).value)
        return total


def distance(estimate, truth):
    return ((estimate - truth).norm() / truth.norm()).item()


@pytest.mark.parametrize("baseline", ["none", "sentence", "state"])
@pytest.mark.parametrize("credit", ["sequence", "to-go"])
@pytest.mark.parametrize("reward", ["terminal", "delta"])
def test_one_sample_is_unbiased(reward, credit, baseline):
    tiny = Enumeration(reward)
    agent = tiny.agent(baseline=baseline, credit=credit, samples=1)
    assert distance(tiny.expected_estimate(agent), tiny.true_gradient()) < 1e-4


@pytest.mark.parametrize(("baseline", "scale"), [("leave-one-out", 1), ("batch-mean", 1 / 2)])
@pytest.mark.parametrize(("reward", "credit"), [("terminal", "sequence"), ("delta", "to-go")])
def test_mean_baselines_over_every_pair_of_samples(reward, credit, baseline, scale):
    tiny = Enumeration(reward)
    agent = tiny.agent(baseline=baseline, credit=credit, samples=2)
    assert distance(tiny.expected_estimate(agent), scale * tiny.true_gradient()) < 1e-4


def test_a_temperature_is_part_of_the_policy():
    tiny = Enumeration(temperature=0.6)
    agent = tiny.agent(baseline="none", samples=1)
    assert distance(tiny.expected_estimate(agent), tiny.true_gradient()) < 1e-4


def test_a_discount_is_biased():
    tiny = Enumeration("delta")
    agent = tiny.agent(baseline="none", credit="to-go", gamma=0.5, samples=1)
    assert distance(tiny.expected_estimate(agent), tiny.true_gradient()) > 0.05


def test_a_constant_reward_has_no_expected_gradient():
    tiny = Enumeration()
    estimate = tiny.expected_estimate(tiny.agent(ConstantReward, samples=1))
    assert estimate.norm() < 1e-4 * tiny.true_gradient().norm()


def test_the_agents_own_samples_average_to_the_true_gradient():
    """End to end, through `collect`. The sampling error of 100,000 episodes is about 0.01."""
    tiny = Enumeration("delta")
    agent = tiny.agent(credit="to-go", samples=100_000)
    estimate = tiny.gradient(-agent.loss(agent.collect(tiny.batch)).value)
    assert distance(estimate, tiny.true_gradient()) < 0.04
