"""A spec for every agent, with the keys that take it down other paths."""

import copy

import torch

from seqgym.agents.world import World
from seqgym.config.schedule import Schedule
from seqgym.decoding.policy import Policy
from seqgym.models.registry import Architecture
from seqgym.training.agent_learner import AgentLearner
from seqgym.training.stepping import trainable
from tests.support import agent_of, policy_for, world_of

SPECS = [
    "mle:label_smoothing=0.1",
    "constant-reward:samples=2",
    "reinforce:baseline=batch-mean",
    "reinforce:baseline=leave-one-out,replay=2,entropy=0.1,kl=0.1,mle_weight=0.1",
    "reinforce:baseline=running-mean,credit=to-go,gamma=0.9",
    "reinforce:baseline=none,credit=monte-carlo",
    "reinforce:credit=counterfactual,samples=2",
    "reinforce:credit=rudder,baseline=optimal-token,entropy_quantile=0.5,samples=3",
    "ppo:credit=tree,loss=dapo,samples=3",
    "ppo:baseline=privileged,gae_lambda=adaptive,loss=gspo,samples=2",
    "dpo:samples=3",
    "mixer:baseline=greedy",
    "a2c:replay=2",
    "actor-critic:replay=2",
    "ppo",
    "grpo",
    "mrt:add_reference=true,mle_weight=0.1",
    "mrt:candidates=beam",
    "sequence-nll",
    "perceptron",
    "hinge",
    *(f"cost-hinge:cost={cost}" for cost in ("hamming", "edit", "metric")),
    "bso",
    "word-dropout",
    "scheduled-sampling",
    "dagger",
    "raml:samples=2,reweight=true",
    "switchout",
    "self-training:noise=0.1",
    "co-training:pretrain=0.3,peer=conv,peer_width=8",
]
TAGGERS = [
    *((spec, "crf") for spec in ("crf", "cost-hinge", "soft-beam")),
    *((spec, "lstm") for spec in ("reinforce", "soft-beam", "bso")),
    ("soft-beam", "conv"),
    ("actor-critic", "transformer"),
]
CASES = [*((spec, None) for spec in SPECS), *TAGGERS]
TAGS = {"tokenizer": "tag", "metric": "hamming"}


def make_agent(spec, tagger=None, length=4, vocabulary=6, **model_keys):
    """On outputs of at most `length` words. Its `world` is at hand."""
    tags = TAGS | {"costs": {"a": {"b": 0.5}}} if tagger else {}
    world = world_of("Copy-v0", length=length, vocabulary=vocabulary, max_length=length + 1, **tags)
    model_keys = {"name": tagger or "transformer"} | model_keys
    agent = agent_of(spec, world, policy_for(world, **model_keys))
    for weight in trainable(agent):  # A critic starts at 0, and would give no gradient.
        torch.nn.init.normal_(weight, std=0.1)
    return agent


def pretrained_agent(spec, max_length, agent="reinforce:samples=2"):
    world = world_of("Tiny-v0", tokenizer=spec, max_length=max_length)
    source, target = world.mdp.task.source_tokenizer, world.mdp.task.target_tokenizer
    model = Architecture.from_table({"name": spec}).make(source, target)
    return agent_of(agent, world, Policy(model, target, max_length))


def on_device(agent, device):
    """A copy of it and of its model."""
    world, policy = agent.world, agent.policy
    policy = Policy(copy.deepcopy(policy.model).to(device), policy.tokenizer, policy.max_length)
    twin = type(agent)(agent.settings, policy, World(world.mdp, world.labelled, device)).to(device)
    twin.load_state_dict(agent.state_dict())
    return twin


def learn(agent, updates=(1, 3), accumulate=1):
    """Those of three updates, with no step taken. Returns the logs and each step's gradient."""
    learner, gradients = AgentLearner(agent, Schedule(updates=3, accumulate=accumulate)), []
    weights = [*agent.policy.model.parameters(), *agent.parameters()]
    learner._optimizer.step = lambda: gradients.append([weight.grad for weight in weights])
    indices = agent.world.ranks.shard(agent.world.evenly_spaced(7))
    logs = []
    for update in updates:
        torch.manual_seed(update)
        logs.append(learner.learn_from(agent.world.batch(indices), update))
    return logs, gradients
