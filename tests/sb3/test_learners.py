"""SB3's algorithms under `seqgym train`."""

import json

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

import seqgym
from seqgym import UsageError, sb3
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.runs.folder import AGENT
from seqgym.runs.tensors import read_tensors
from seqgym.training.callbacks.base import Callback, Callbacks
from seqgym.training.setup import TrainingSetup
from tests.studies.comparing import ALONE, compare
from tests.support import BRIEF, QUICK, train_until_interrupted

NAMES = ["sb3-ppo", "sb3-a2c", "sb3-dqn"]
KEYS = "n_envs=8,n_steps=8,evaluations=2"


def last_weights(run):
    return read_tensors(run.folder / "last.safetensors")[0]


def records(run):
    lines = map(json.loads, (run.folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["phase"] == AGENT]


def trainer_of(spec, **options):
    setup = TrainingSetup(resolve(TrainOptions(**BRIEF | {"agent": spec} | options)))
    return setup.trainer(setup.config.agent)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_the_run_folder_is_like_any_other(tmp_path, finished_run, name):
    options = QUICK | {"agent": f"{name}:{KEYS}", "warm_start_updates": 120, "max_length": None}
    run = seqgym.train(**options, out=tmp_path)
    ours, theirs = (
        {path.name[:12] for path in each.folder.iterdir()} for each in (run, finished_run)
    )
    assert ours == theirs
    assert run.result.keys() == finished_run.result.keys()
    assert run.result["warm_start"] == finished_run.result["warm_start"]
    assert seqgym.load(tmp_path, weights="final").evaluate() == run.result["final"]["test"]
    assert [record["update"] for record in records(run)] == [0, 2, 4]
    assert {"reward", "length", "greedy_reward", "entropy", "valid_bleu"} <= records(run)[-1].keys()
    assert records(run)[-1]["kl"] > 0
    assert (run.config["agent"]["n_envs"], "accumulate" in run.config["agent"]) == (8, False)
    assert "stable-baselines3" in run.config["versions"]


@pytest.mark.parametrize("name", NAMES)
def test_the_seed_decides_and_numpys_generator_is_left_alone(name):
    def weights(numpy_seed):
        np.random.seed(numpy_seed)  # noqa: NPY002
        trainer = trainer_of(f"{name}:{KEYS}", updates=2)
        trainer.run(Callbacks())
        assert np.random.rand() == np.random.RandomState(numpy_seed).rand()  # noqa: NPY002
        return trainer.best

    torch.testing.assert_close(weights(1), weights(2), atol=0, rtol=0)


def test_the_keys_reach_sb3():
    keys = "batch_size=16,n_epochs=3,gamma=0.9,clip=0.3,learning_rate=0.01,decay=1,warmup=0"
    keys += ",weight_decay=0.2"
    trainer, rates = trainer_of(f"sb3-ppo:{KEYS},{keys}"), []
    ppo = trainer.learner._algorithm
    watch = Callback()
    watch.on_update = lambda *_: rates.append(ppo.policy.optimizer.param_groups[0]["lr"])
    trainer.run(Callbacks([watch]))
    assert rates == pytest.approx([0.01, 0.0075, 0.005, 0.0025])
    assert (ppo.batch_size, ppo.n_epochs, ppo.gamma, ppo.max_grad_norm) == (16, 3, 0.9, 0.3)
    assert (ppo.num_timesteps, ppo.policy.optimizer.defaults["weight_decay"]) == (4 * 64, 0.2)
    assert isinstance(ppo.rollout_buffer, sb3.EpisodeBuffer)
    assert not ppo.ep_info_buffer  # Or the next update would log these episodes again.
    dqn = trainer_of(f"sb3-dqn:{KEYS},gradient_steps=3,exploration_rate=0.25,scale=0.7")
    assert dqn.learner._algorithm.q_net._scale == 0.7
    dqn.run(Callbacks())
    assert (dqn.learner._algorithm._n_updates, dqn.learner._algorithm.exploration_rate) == (
        12,
        0.25,
    )


@pytest.mark.parametrize("name", ["sb3-ppo", "sb3-dqn"])
def test_a_checkpoint_holds_the_networks_and_the_optimizer(name):
    first, second = trainer_of(f"{name}:{KEYS}"), trainer_of(f"{name}:{KEYS}")
    first.run(Callbacks())
    second.restore(*first.state())
    policies = [trainer.learner._algorithm.policy for trainer in (first, second)]
    torch.testing.assert_close(*(policy.state_dict() for policy in policies))
    torch.testing.assert_close(*(policy.optimizer.state_dict()["state"] for policy in policies))
    assert policies[1].optimizer.state


def test_it_resumes_from_its_last_checkpoint(tmp_path, capsys):
    options = BRIEF | {"agent": f"sb3-ppo:{KEYS}", "out": tmp_path}
    train_until_interrupted(4, **options)
    run = seqgym.train(out=tmp_path, resume=True, device="cpu")
    assert "Resuming after update 2" in capsys.readouterr().out
    assert [record["update"] for record in records(run)] == [0, 2, 4]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_they_train_pretrained_models(tmp_path, pretrained, name):
    options = {"model": f"{pretrained('gpt2')}:lora=2", "max_length": 5, "metric": "chrf"}
    options |= {"agent": f"{name}:{KEYS},learning_rate=0.01", "warm_start_updates": 0}
    run = seqgym.train(**QUICK | options, out=tmp_path)
    assert all(weight.any() for weight in last_weights(run).values())  # Half of them start at 0.


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("sb3-po", "Did you mean 'sb3-ppo'"),
        ("sb3-ppo:samples=4", "has no key samples"),
        ("sb3-a2c:batch_size=4", "n_envs times n_steps"),
        ("sb3-ppo:n_envs=1,n_steps=1", "at least 2"),
        ("sb3-dqn:n_env=4", "Did you mean 'n_envs'"),
        (f"sb3-a2c:{KEYS},learning_rate=1e30", "not finite"),
    ],
)
def test_mistakes(tmp_path, spec, message):
    with pytest.raises(UsageError, match=message):
        seqgym.train(**BRIEF | {"agent": spec}, out=tmp_path)


def test_their_gradients_are_not_measured(tmp_path):
    with pytest.raises(UsageError, match="inside stable-baselines3"):
        seqgym.variance("Tiny-v0", agents=["sb3-ppo"], out=tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["ours", "t5", "gpt2"])
@pytest.mark.parametrize("agent", [*(f"{name}:{KEYS}" for name in NAMES), QUICK["agent"]])
def test_on_cuda(tmp_path, pretrained, agent, model):
    options = {"agent": agent, "device": "cuda", "max_length": 8, "metric": "chrf"}
    options["model"] = QUICK["model"] if model == "ours" else pretrained(model)
    run = seqgym.train(**QUICK | options, out=tmp_path)
    assert run.config["machine"]["device"] == "cuda"
    assert records(run)[-1]["kl"] > 0


class Scaled(PPO):
    def __init__(self, *arguments, factor: float = 1.0, **keywords):
        super().__init__(*arguments, **keywords)
        self.factor = factor

    def train(self):
        self.rollout_buffer.advantages *= 1 / self.factor
        super().train()


class Closed(PPO):
    def __init__(self, policy, env, n_steps=8):
        super().__init__(policy, env, n_steps=n_steps)


def test_a_subclass_runs_with_the_recipe_and_its_own_keys():
    def weights(keys):
        trainer = trainer_of(f"sb3-ppo:{KEYS},{keys}", updates=2)
        trainer.run(Callbacks())
        return torch.cat([each.flatten() for each in trainer.best.values()])

    own = f"algorithm={__name__}.Scaled"
    assert torch.equal(weights(""), weights(own))
    assert not torch.equal(weights(""), weights(f"{own},factor=-1"))


def test_trpo_takes_the_keys_that_it_has_and_is_given_again(tmp_path):
    from sb3_contrib import TRPO  # The gpu tests of this file do without it.

    spec = f"sb3-ppo:{KEYS},algorithm=sb3_contrib.TRPO,cg_max_steps=1,n_critic_updates=1"
    with pytest.raises(UsageError, match="takes no clip_range"):
        trainer_of(f"{spec},clip_range=0.1")
    trpo = trainer_of(f"{spec},gamma=0.9").learner._algorithm
    assert (type(trpo), trpo.cg_max_steps, trpo.gamma, trpo.target_kl) == (TRPO, 1, 0.9, 0.01)
    train_until_interrupted(2, **BRIEF | {"agent": spec, "updates": 2}, out=tmp_path)
    with pytest.raises(UsageError, match=r"--agent sb3-ppo:algorithm=sb3_contrib\.TRPO"):
        seqgym.train(out=tmp_path, resume=True)
    run = seqgym.train(out=tmp_path, resume=True, agent={"algorithm": TRPO}, device="cpu")
    assert records(run)[-1]["kl"] > 0


def test_another_algorithm_is_compared(tmp_path):
    agents = [{"name": "sb3-ppo", "n_envs": 4, "algorithm": each} for each in (PPO, Scaled)]
    assert compare(tmp_path, **ALONE | {"agents": agents, "seeds": 1}).rows[2]["difference"] == 0


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("sb3-ppo:algorithm=json.loads", "must be a class of Stable-Baselines3"),
        ("sb3-ppo:algorithm=sb3_contrib.MaskablePPO", "algorithm sb3_contrib.MaskablePPO failed"),
        ("sb3-dqn:algorithm=sb3_contrib.TRPO", "SequenceQPolicy is for DQN"),
        (f"sb3-ppo:algorithm={__name__}.Scaled,factor=0", "Scaled failed at line.*ZeroDivision"),
        (f"sb3-ppo:algorithm={__name__}.Closed", "would not train the run's model"),
        ("sb3_contrib.TRPO", "write sb3-ppo:algorithm=sb3_contrib.TRPO"),
    ],
)
def test_an_algorithm_that_cannot_serve_is_named(tmp_path, agent, message):
    with pytest.raises(UsageError, match=message):
        seqgym.train(**BRIEF | {"agent": agent}, out=tmp_path)
