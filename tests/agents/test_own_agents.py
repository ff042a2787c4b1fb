"""A user's agent, by dotted path or as a class."""

import json
import sys
from dataclasses import dataclass, replace

import pytest

import seqgym
from seqgym.agents import Agent, Loss, credit, episode_mean
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.decoding.sampling import sample
from tests.support import BRIEF


class Plain(Agent):
    def collect(self, batch):
        return self.sample(batch, 2)

    def loss(self, rollout):
        returns = credit.whole_return(rollout.rewards)
        return -episode_mean(returns * self.score(rollout).log_probs, rollout.mask)


class Keyed(Plain):
    @dataclass(frozen=True)
    class Settings:
        strength: float
        samples: int = 3


class Clashing(Plain):
    @dataclass(frozen=True)
    class Settings:
        clip: float = 0.2


class Stepping(Plain):
    def steps(self, rollout):
        yield rollout, 3

    def loss(self, experience):
        rollout, factor = experience
        return Loss(factor * super().loss(rollout), {"entropy": 77, "reward": 78})


class Returning(Plain):
    def steps(self, rollout):
        return rollout


class Hot(Plain):
    def collect(self, batch):
        return self.world.compute_rewards(
            batch, sample(replace(self.policy, temperature=3), batch.sources)
        )


class Idle(Plain):
    def collect(self, batch):
        return self.sample(batch, 0)


class Unmarked(Plain):
    class Settings:
        samples: int = 3


class Lazy(Agent):
    def collect(self, batch):
        return batch


class Detached(Plain):
    def loss(self, rollout):
        return -episode_mean(rollout.rewards * rollout.log_probs, rollout.mask)


class Unreduced(Plain):
    def loss(self, rollout):
        return self.score(rollout).log_probs


class Peeking(Plain):
    def collect(self, batch):
        return self.world.references(batch)


class Raising(Plain):
    def loss(self, rollout):
        return rollout.absent


class Infinite(Plain):
    def loss(self, rollout):
        return super().loss(rollout) / 0


class Holding(Plain):
    def __init__(self, *given):
        super().__init__(*given)
        self.model = self.policy.model


def phase(agent):
    return resolve(TrainOptions(env="Copy-v0", agent=agent)).agent


def test_a_class_trains_as_its_dotted_path_does_and_its_run_opens_without_it(tmp_path, monkeypatch):
    first, second = (
        seqgym.train(**BRIEF | {"agent": agent}, out=tmp_path / str(number))
        for number, agent in enumerate([Plain, f"{__name__}.Plain"])
    )
    assert first.weights_hash == second.weights_hash
    assert first.config["agent"]["name"] == f"{__name__}.Plain"
    monkeypatch.setitem(sys.modules, __name__, None)
    assert len(seqgym.load(first.folder).decode(["a b"])) == 1


def test_it_takes_the_schedule_of_reinforce_but_keeps_its_own_defaults(tmp_path):
    assert phase(Plain).schedule == phase("reinforce").schedule
    (tmp_path / "mine.toml").write_text(f'agent = "{__name__}.Keyed"\nstrength = 2')
    assert phase(tmp_path / "mine.toml").settings == Keyed.Settings(2, 3)


def test_its_logs_do_not_replace_the_common_ones(tmp_path):
    seqgym.train(**BRIEF | {"agent": Stepping}, out=tmp_path)
    line = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    assert (line["agent_entropy"], line["agent_reward"]) == (77, 78)
    assert max(line["entropy"], line["reward"]) < 3


def test_variance_counts_its_samples_and_takes_its_first_step(tmp_path):
    agents = ["reinforce:baseline=none,samples=2", Plain, Stepping]
    rows = seqgym.variance("Tiny-v0", agents=agents, episodes=8, estimates=5, out=tmp_path).rows
    assert [row["relative"] for row in rows] == pytest.approx([1, 1, 9], rel=1e-3)
    assert {(row["sources"], row["extra_episodes"]) for row in rows} == {(4, 0)}


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("absent.Mine", "no module 'absent'"),
        ("my_agent.py", "write my_agent.Mine"),
        ("./folder/my_agent.Mine", "write my_agent.Mine"),
        (f"{__name__}.Plane", "Did you mean 'Plain'"),
        (f"{__name__}.Keyed:strength=much", "must be a number"),
        (f"{__name__}.Plain:samples=2", "Unknown .* key 'samples'"),
        ("json.loads", "subclass of seqgym.agents.Agent"),
        (Keyed, "needs the key strength"),
        (Unmarked, "must be marked @dataclass"),
        ("my_agent:Mine", "write my_agent.Mine"),
        ("my_agent.py:Mine:a=1", "write my_agent.Mine"),
        (Clashing, "Rename clip"),
        (Returning, "must yield"),
        (Hot, "Sampling and scoring disagree"),
        (Idle, "samples must be a whole number of at least 1"),
        (Lazy, "must define loss"),
        (Detached, "no gradient"),
        (Unreduced, "scalar tensor"),
        (Peeking, "imitates = True"),
        (Holding, "trained twice"),
        (Raising, r"agent .*Raising failed at line \d+ of test_own_agents.*AttributeError"),
        (Infinite, "loss of the agent .*Infinite, its gradient or the step is not finite"),
    ],
)
def test_mistakes_get_a_clear_error(tmp_path, agent, message):
    with pytest.raises(seqgym.UsageError, match=message):
        seqgym.train(**BRIEF | {"agent": agent, "labelled": 1}, out=tmp_path)


def test_what_the_users_module_lacks_is_not_blamed_on_the_path(tmp_path, monkeypatch):
    (tmp_path / "needy.py").write_text("import not_installed")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ModuleNotFoundError, match="not_installed"):
        phase("needy.Mine")
