"""What each of two processes runs for `test_distributed`. It saves what it found."""

from contextlib import ExitStack
from unittest import mock

import torch
from torch.nn.functional import pad

from seqgym import UsageError
from seqgym.agents import Reinforce
from seqgym.core.devices import seeded
from seqgym.core.distributed import Ranks
from seqgym.decoding import sampling, text
from seqgym.decoding.policy import Outputs, Sources
from seqgym.training import pooling
from tests.every_agent import learn, make_agent
from tests.support import CPU

# All but those whose loss draws random numbers: the examples of mle_weight, or a minibatch.
SPECS = [
    *("mle:label_smoothing=0.1", "constant-reward", "reinforce:entropy=0.1,kl=0.1"),
    *("reinforce:baseline=batch-mean", "reinforce:baseline=batch-mean,credit=to-go,gamma=0.9"),
    *("reinforce:baseline=batch-mean,replay=2,replay_steps=3", "reinforce:baseline=running-mean"),
    *("mixer:baseline=batch-mean", "a2c", "actor-critic:pretrain=0.5,replay=1"),
    *("ppo:minibatches=1,baseline=batch-mean,credit=to-go", "grpo:minibatches=1"),
    "reinforce:credit=tests.own_parts.front_loaded,baseline=batch-mean",
    "reinforce:credit=tests.own_parts.front_loaded,baseline=running-mean",
    "a2c:credit=tests.own_parts.Redistributed,baseline=tests.own_parts.Critic",
    "ppo:minibatches=1,credit=tests.own_parts.to_go,baseline=tests.own_parts.median",
    *("mrt", "sequence-nll", "cost-hinge", "bso", "self-training"),
]


def sample_apart(policy, sources, samples, prefixes=None):
    """Each source's episodes follow from the source alone, whichever batch it is in."""
    parts, shift = [], int(torch.randint(1000, ()))
    for row, length in enumerate(sources.lengths.tolist()):
        source = Sources(sources.tokens[row, None, :length], sources.lengths[row, None])
        prefix = prefixes and sampling.Prefixes(*(each[row, None] for each in prefixes))
        with seeded([shift, *source.tokens[0].tolist()], CPU):
            parts.append(sampling.sample(policy, source, samples, prefix))
    tokens, lengths, log_probs = zip(*parts, strict=True)
    time = max(each.shape[-1] for each in tokens)

    def joined(rows):
        return torch.cat([pad(each, (0, time - each.shape[-1])) for each in rows])

    return Outputs(joined(tokens), torch.cat(lengths), joined(log_probs))


def agent_in(ranks, spec):
    length = 12 if "-mean" in spec else 4  # Means over processes must pad episodes that end early.
    agent = make_agent(spec, length=length, vocabulary=2, dropout=0, decoder_layers=1)
    agent.world.ranks = ranks
    agent.policy.model.prepare_to_explore()  # So episodes end, at times that differ by process.
    return agent


def refusal(agent):
    try:
        learn(agent)
    except UsageError as error:
        return str(error)
    return ""


def with_more_steps_in_one(ranks):
    agent = agent_in(ranks, "reinforce")
    agent.steps = lambda rollout: [rollout] * (1 + ranks.rank)
    return agent


def with_a_fault_in_the_second(ranks):
    agent = agent_in(ranks, "reinforce")
    faulty = agent.world.evenly_spaced(7)[3]
    agent.loss = lambda rollout: (
        Reinforce.loss(agent, rollout).value / (faulty not in rollout.batch.indices)
    )
    return faulty, refusal(agent)


def main():
    ranks = Ranks.from_environment()
    ranks.connect(CPU)
    found = {}
    with ExitStack() as patches:
        for module in ("world", "candidates"):
            patches.enter_context(mock.patch(f"seqgym.agents.{module}.sample", sample_apart))
        patches.enter_context(mock.patch.object(pooling, "_BUCKET", 1000))
        for spec in SPECS:
            found[spec] = learn(agent_in(ranks, spec), (1, 2, 3))
        for spec in SPECS[ranks.rank :: 2]:
            found[f"{spec} alone"] = learn(agent_in(Ranks(), spec), (1, 2, 3))
    found["minibatches"] = learn(agent_in(ranks, "ppo:minibatches=4,passes=1"), [1])
    found["steps"] = refusal(with_more_steps_in_one(ranks))
    faulty, message = with_a_fault_in_the_second(ranks)
    found["fault"] = int(faulty), message

    agent = make_agent("reinforce", length=30, dropout=0)
    agent.policy.model.prepare_to_explore()
    given = (
        agent.policy,
        agent.policy.tokenizer,
        [e.source for e in agent.world.mdp.examples[:9]],
    )
    with mock.patch.object(text, "_MOST_ROWS", 2):
        found["texts"] = text.decode_ids(*given, ranks=ranks), text.decode_ids(*given)
    torch.save(found, "found.pt")
