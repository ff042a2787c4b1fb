"""Runs with graphs, against runs that start every operation from Python."""

import itertools
import math
import re
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.nn.utils import parameters_to_vector

import seqgym
from seqgym import UsageError
from seqgym.agents import Loss, Ppo, Reinforce
from seqgym.agents.advantages.builtin_baselines import BASELINES
from seqgym.agents.advantages.builtin_schemes import SCHEMES
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.core.devices import seeded
from seqgym.core.nested import cloned
from seqgym.models import padding
from seqgym.training.setup import TrainingSetup
from tests import own_parts
from tests.runs.folders import assert_same_run
from tests.studies.comparing import compare
from tests.support import QUICK, train_until_interrupted

pytestmark = pytest.mark.filterwarnings("error:.*without CUDA graphs")

STEP = {"the loss", "clipping", "the optimizer"}
MODELS = {
    "lstm": "lstm:width=8,dropout=0.1",
    "transformer": "transformer:width=8,heads=2,encoder_layers=1,decoder_layers=1,dropout=0.1",
}
AGENTS = [
    "mle:accumulate=2",
    "mle:optimizer=muon,weight_decay=0.1",
    "reinforce:credit=sequence,baseline=batch-mean,entropy=0.1,kl=0.1",
    "reinforce:credit=to-go,baseline=running-mean,optimizer=muon",
    "reinforce:credit=immediate,baseline=leave-one-out,reward=delta",
    "reinforce:credit=gae,baseline=privileged",
    "reinforce:credit=monte-carlo,baseline=none,branches=2",
    "reinforce:credit=tree,baseline=none",
    "reinforce:credit=rudder,baseline=optimal-token",
    "reinforce:credit=counterfactual,baseline=none",
    "reinforce:credit=teacher,teacher=warm_start,baseline=sentence",
    "ppo:baseline=greedy,credit=sequence,passes=1,minibatches=2",
    "a2c:baseline=state",
    "grpo:passes=2,minibatches=1,dynamic_sampling=1",
    "actor-critic:pretrain=0.3,critic_width=8",
]
ON_LAKE = [
    "reinforce:credit=oracle",
    "reinforce:credit=pooled,kl=0.1",
    "reinforce:credit=turn,baseline=same-state",
    "a2c:credit=turn-gae",
]
CASES = [*zip(AGENTS, itertools.cycle(MODELS)), *zip(AGENTS[-2:], MODELS, strict=True)]
"""Each scheme and baseline meets one model, and each agent both, here or in the test after it."""
LONG = AGENTS[1], AGENTS[3]
"""These get thirty updates, in which a graph is verified again at its sixteenth replay."""


def setup_for(spec, device, updates=30, **options):
    """The rate rises and then falls, so it differs from each update to the next."""
    keys = {"batch_size": 2, "learning_rate": 3e-3, "warmup": 0.3, "decay": 0.7}
    keys |= {} if spec.startswith("mle") else {"samples": 3}
    given = {"env": "Copy-v0", "env_options": "length=2,vocabulary=3", "max_length": 4}
    given |= {"agent": {"name": spec, **keys}, "updates": updates, "warm_start_updates": 0}
    return TrainingSetup(resolve(TrainOptions(**given | options, device=str(device))))


def learnt(setup, updates, state=None):
    learner = setup.trainer(setup.config.agent).learner
    if state:
        learner.restore(state)
    for update in updates:
        with seeded([update], setup.config.device), setup.in_precision():
            learner.learn(update)
    return learner


def weights_of(learner):
    return parameters_to_vector([*learner.policy.model.parameters(), *learner.agent.parameters()])


def assert_graphs_change_nothing(spec, device, updates=30, resumes=True, **options):
    """A GPU's gradients differ in their last digits from one call to the next."""

    def setup(cuda_graph):
        return setup_for(spec, device, updates, cuda_graph=cuda_graph, **options)

    numbers, cut = range(1, updates + 1), updates - 4 if resumes else updates
    start, eager = (weights_of(learnt(setup(False), each)) for each in ((), numbers))
    learner = learnt(setup(True), numbers[:cut])
    if resumes:
        learner = learnt(setup(True), numbers[cut:], cloned(learner.state()))
    tolerance = 0 if device.type == "cpu" else 0.1
    assert (weights_of(learner) - eager).norm() <= tolerance * (eager - start).norm()
    assert (eager - start).norm() > 0


@pytest.fixture(autouse=True)
def _less_padding(monkeypatch):
    """Every source still gets some, and the LSTM takes a quarter of the steps over it."""
    monkeypatch.setattr(padding, "LENGTH_STEP", 4)


@pytest.fixture
def several_shapes(monkeypatch):
    monkeypatch.setattr(padding, "LENGTH_STEP", 1)


def test_the_cases_hold_every_scheme_and_baseline():
    for key, names in [("credit", SCHEMES), ("baseline", BASELINES)]:
        assert set(re.findall(rf"{key}=([\w-]+)", " ".join(AGENTS + ON_LAKE))) == set(names)


@pytest.mark.usefixtures("several_shapes")
@pytest.mark.parametrize(
    ("spec", "model"), [*zip(ON_LAKE, ["table", "table", *MODELS.values()], strict=True)]
)
def test_the_step_on_a_game_gives_the_eager_weights(device, replayed, spec, model):
    lake = {"env": "Lake-v0", "env_options": "size=2,max_turns=3,seeds=8", "model": model}
    assert_graphs_change_nothing(spec, device, 12, **lake)
    assert set(replayed) >= STEP


@pytest.mark.usefixtures("several_shapes")
@pytest.mark.parametrize(("spec", "model"), CASES)
def test_updates_with_a_resume_give_the_eager_weights(device, replayed, spec, model):
    assert_graphs_change_nothing(spec, device, 30 if spec in LONG else 14, model=MODELS[model])
    assert set(replayed) >= STEP | (set() if spec.startswith("mle") else {"sampling"})
    assert "counterfactual" not in spec or replayed["scoring"]
    assert replayed["the loss"] > 2  # So one part of the run had batches of two shapes.


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        ("mle:optimizer=muon", {"model": MODELS["transformer"], "precision": "bf16"}),
        ("a2c:accumulate=2", {"model": MODELS["transformer"], "precision": "bf16"}),
        ("reinforce", {"model": MODELS["lstm"], "precision": "bf16"}),
        ("reinforce:replay=1,mle_weight=0.1", {"model": MODELS["lstm"]}),
        ("ppo", {"model": MODELS["lstm"]}),
        ("mixer", {"model": MODELS["transformer"] + ",positions=rotary"}),
        ("dpo", {"model": "conv:width=8", "tokenizer": "tag", "metric": "hamming"}),
        ("reinforce", {"model": "crf:width=8", "tokenizer": "tag", "metric": "hamming"}),
    ],
)
def test_so_do_other_models_and_bfloat16(device, replayed, spec, options):
    assert_graphs_change_nothing(spec, device, 6, resumes=False, **options)
    assert set(replayed) >= STEP


@pytest.mark.parametrize(("family", "keys"), [("gpt2", ":lora=2"), ("t5", "")])
def test_so_does_a_pretrained_model(device, replayed, pretrained, family, keys):
    options = {"model": pretrained(family) + keys, "metric": own_parts.length}
    options |= {"env": "Tiny-v0", "env_options": None, "max_length": 5}
    assert_graphs_change_nothing("reinforce:kl=0.1", device, 5, resumes=False, **options)
    assert set(replayed) >= STEP | {"sampling"}


class Branching(Reinforce):
    """It reads a number, and counts on a row for each real token."""

    def loss(self, rollout):
        scored = self.score(rollout)
        assert len(scored.hidden) == int(rollout.mask.sum())
        return super().loss(rollout)


class Annealed(Reinforce):
    capturable = True

    def loss(self, rollout):
        share = 1 - self.update / (self.updates + 1)
        return Loss(super().loss(rollout).value * share, {"share": share, "constant": 3})


@pytest.mark.parametrize(
    ("spec", "model", "eager"),
    [
        (f"{__name__}.Branching", MODELS["lstm"], {"the loss"}),
        (f"{__name__}.Annealed", None, set()),
        ("reinforce:credit=tests.own_parts.to_go,baseline=tests.own_parts.median", None, set()),
        ("reinforce:credit=tests.own_parts.Redistributed", None, {"the loss"}),
        ("reinforce:baseline=tests.own_parts.Critic", None, {"the loss"}),
        ("reinforce", "tests.own_parts.Decoder", {"the loss", "sampling"}),
        ("mrt", None, {"the loss"}),
    ],
)
def test_a_users_loss_is_captured_only_if_it_asks_and_the_rest_is_anyway(
    device, replayed, spec, model, eager
):
    assert_graphs_change_nothing(
        spec, device, 5, resumes=False, model=model or MODELS["transformer"]
    )
    assert set(replayed) - {"scoring"} == (STEP | {"sampling"}) - eager


class Waiting(Reinforce):
    capturable = True

    def loss(self, rollout):
        return super().loss(rollout).value * rollout.rewards.sum().item()


class Counting(Ppo):
    """Its capture and its first replay are in one update, and so have the same weight."""

    capturable, weight = True, 0

    def steps(self, rollout):
        self.weight += 1
        yield from super().steps(rollout)

    def loss(self, rollout):
        return -self.score(rollout).log_probs.mean() * self.weight


def test_a_loss_that_asks_but_waits_runs_eagerly_with_one_line(device, replayed):
    with pytest.warns(UserWarning, match="The loss runs without CUDA graphs, since it") as said:
        assert_graphs_change_nothing(f"{__name__}.Waiting", device, 5, False, model=MODELS["lstm"])
    assert len(said) == 1
    assert set(replayed) == {"sampling", "clipping", "the optimizer"}


def test_so_does_one_whose_replay_differs(device):
    with pytest.warns(UserWarning, match="The loss runs without .* its replay gave another result"):
        learnt(setup_for(f"{__name__}.Counting", device, model=MODELS["lstm"]), range(1, 7))


class Imitating(Reinforce):
    capturable = True

    def loss(self, rollout):
        return -self.score(self.world.references(rollout.batch)).log_probs.mean()


def test_one_that_asks_the_host_for_references_is_told_where_to(device):
    with pytest.raises(UsageError, match="get them in `collect`"):
        learnt(setup_for(f"{__name__}.Imitating", device, model=MODELS["lstm"]), [1])


class Spoilt(Reinforce):
    capturable = True

    def loss(self, rollout):
        value = super().loss(rollout).value
        return value * torch.where(torch.as_tensor(self.update == 6), math.nan, 1.0)


def test_a_replayed_gradient_that_is_not_finite_harms_no_weight_and_no_moment(device, replayed):
    learner = learnt(setup_for(f"{__name__}.Spoilt", device, model=MODELS["lstm"]), range(1, 6))
    before = cloned(learner.state())
    with pytest.raises(UsageError, match="not finite at update 6, on every example"):
        learner.learn(6)
    torch.testing.assert_close(learner.state(), before, atol=0, rtol=0)
    assert set(replayed) >= STEP


def test_a_whole_run_has_graphs_by_default_and_resumes(device, replayed, tmp_path, fresh_cache):
    options = QUICK | {"device": str(device), "model": MODELS["lstm"], "updates": 10}
    options |= {"env_options": "length=2,vocabulary=3", "max_length": 4}
    eager = seqgym.train(**options, cuda_graph=False, out=tmp_path / "eager")
    assert not replayed
    train_until_interrupted(10, **options, out=tmp_path / "cut")
    run = seqgym.train(out=tmp_path / "cut", resume=True, quiet=True, device=str(device))
    assert set(replayed) == STEP | {"sampling", "greedy decoding"}
    assert [each.config["machine"]["cuda_graph"] for each in (eager, run)] == [False, True]
    assert eager.config | {"machine": None} == run.config | {"machine": None}
    if device.type == "cpu":
        assert_same_run(eager.folder, run.folder)


class Greedy(Reinforce):
    def collect(self, batch):
        if self.update == 5:
            torch.empty(2**60, dtype=torch.uint8, device=self.policy.device)
        return super().collect(batch)


def test_running_out_of_memory_gets_its_message_and_a_checkpoint(device, tmp_path):
    options = {"agent": f"{__name__}.Greedy:batch_size=2,evaluations=1", "updates": 6}
    options |= {"device": str(device), "model": MODELS["lstm"], "warm_start_updates": 0}
    with pytest.raises(UsageError, match=r"Update 5 of the agent ran out of .* --no-cuda-graph"):
        seqgym.train(**QUICK | options, out=tmp_path)
    assert (tmp_path / "checkpoint.safetensors").is_file()


@pytest.mark.parametrize("study", ["compare", "scorecard"])
def test_a_study_has_graphs_and_one_precision(device, replayed, monkeypatch, tmp_path, study):
    machines, trainer = [], TrainingSetup.trainer

    def noted(setup, phase):
        machines.append((setup.config.machine.precision, setup.config.machine.cuda_graph))
        return trainer(setup, phase)

    monkeypatch.setattr(TrainingSetup, "trainer", noted)
    monkeypatch.setattr("seqgym.studies.scorecard.report.figures", lambda rows: [])
    run = {
        "compare": partial(compare, env="Tiny-v0", warm_start_updates=0, no_controls=True),
        "scorecard": partial(seqgym.scorecard, tasks=["Trap"], lengths=[8], learning_rates=[0.1]),
    }[study]
    options = {"agents": ["reinforce:batch_size=2"], "updates": 4, "jobs": 1, "out": tmp_path}
    options |= {"device": str(device), "model": MODELS["lstm"], "quiet": True}
    run(**options, seeds=2, precision="bf16")
    assert set(replayed) >= STEP | {"sampling"}
    run(**options, seeds=3, cuda_graph=False)
    assert machines == [("bf16", True), ("bf16", True), ("bf16", False)]
    with pytest.raises(UsageError, match="precision") if study == "compare" else nullcontext():
        run(**options, precision="float32")
    assert study == "compare" or machines[3:] == [("float32", False)] * 3
