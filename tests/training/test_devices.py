"""What a CPU can show of the GPU's path. `test_cuda` and `tests/graphs` have the rest."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.agents.registry import AGENTS
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.core.devices import choose_device
from seqgym.core.distributed import Ranks
from seqgym.decoding.beam import beam_search
from seqgym.models.precision import bfloat16
from seqgym.runs.folder import read_config
from seqgym.training.callbacks.probe import Probe
from seqgym.training.checks.agreement import check_agreement
from seqgym.training.meter import Meter
from tests.every_agent import CASES, learn, make_agent, pretrained_agent
from tests.pretend_gpu import gpu_path, pretend_gpu
from tests.runs.folders import assert_same_run, weights
from tests.support import BRIEF, CPU, QUICK, train_until_interrupted
from tests.tiny_models import FAMILIES

NEVER = 1000
TINY = ["--env", "Tiny-v0", "--device", "cpu", "--warm-start-updates", 0, "--updates", 1]


def waits_of(agent):
    with pretend_gpu(NEVER) as waits:
        learn(agent, [3])
    return waits


def test_the_cases_hold_every_agent():
    assert {spec.partition(":")[0] for spec, _ in CASES} == set(AGENTS)


@pytest.mark.parametrize(("spec", "tagger"), CASES)
@pytest.mark.slow
def test_no_tensor_is_made_on_the_wrong_device(spec, tagger):
    agent = make_agent(spec, tagger, 3)
    with pretend_gpu(2):
        check_agreement(agent)
        _, gradients = learn(agent, accumulate=2)
    assert all(each.isfinite().all() for each in gradients[-1] if each is not None)


def test_nor_is_one_by_the_probe_or_a_beam():
    agent = make_agent("reinforce")
    with pretend_gpu():
        assert np.isfinite(Probe(agent.policy, agent.world)()["kl"])
        assert beam_search(agent.policy, agent.world.batch(np.arange(4)).sources, 3).lengths.all()


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x + torch.ones(3),
        lambda x: x * torch.from_numpy(np.ones(3)),
        lambda x: x.gather(0, torch.arange(3)),
        lambda x: torch.ones(3)[x.long()],
        lambda x: x.numpy(),
    ],
)
def test_the_pretence_catches_what_a_gpu_would_refuse(fault):
    with pretend_gpu(), pytest.raises(AssertionError, match="device"):
        fault(torch.ones(3, device=CPU))


@pytest.mark.slow
@pytest.mark.parametrize(("spec", "tagger"), [case for case in CASES if "monte" not in case[0]])
def test_the_host_waits_no_more_often_for_longer_outputs(spec, tagger):
    """`monte-carlo` is left out: its extra rollouts are more batches, one for each 1,024."""
    short, long = (waits_of(make_agent(spec, tagger, length)) for length in (2, 5))
    assert long <= short


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_nor_does_it_for_a_pretrained_model(pretrained, family):
    """Scoring runs once for each group of like lengths, so only sampling is compared."""
    counts = []
    for max_length in (6, 12):
        agent = pretrained_agent(pretrained(family), max_length)
        with pretend_gpu(NEVER) as waits:
            agent.collect(agent.world.batch(np.arange(4)))
        counts.append(waits)
    assert counts[1] <= counts[0]


def test_rewards_take_at_most_one_wait_and_a_look_is_taken_every_few_steps():
    agent = make_agent("reinforce:samples=64", length=16)
    batch, counts = agent.world.batch(np.arange(4)), []
    agent.collect(batch)  # Which sends the bans to the device.
    for steps in (8, NEVER):
        with pretend_gpu(steps) as waits:
            agent.collect(batch)
        counts.append(waits)
    assert 0 < counts[0].total() - counts[1].total() <= 16 // 8
    assert counts[0]["to the host"] + counts[0]["to the device"] <= 1


@pytest.mark.parametrize(("spec", "tagger"), CASES)
def test_every_agent_learns_in_bfloat16_with_a_float32_loss(spec, tagger, with_onednn):
    with bfloat16():
        logs, gradients = learn(make_agent(spec, tagger), [3])
    assert logs[0][-1]["loss"].dtype == torch.float32
    assert 0 < logs[0][-1]["gradient_norm"] < torch.inf
    assert {each.dtype for each in gradients[0] if each is not None} == {torch.float32}


@pytest.mark.parametrize("model", ["transformer", "lstm", "conv", "crf", *FAMILIES])
@pytest.mark.slow
def test_bfloat16_rounds_log_probabilities_a_little_and_leaves_them_float32(pretrained, model):
    if model in FAMILIES:
        agent = pretrained_agent(pretrained(model), 12)
    else:
        agent = make_agent("reinforce", model)
    with bfloat16():
        rollout = agent.collect(agent.world.batch(np.arange(6)))
        low = agent.score(rollout)
    assert low.hidden.dtype == low.log_probs.dtype == rollout.log_probs.dtype == torch.float32
    exact = agent.score(rollout).log_probs
    if model != "crf":  # All its layers are recurrent.
        assert (low.log_probs - exact).abs().max() > 1e-4
    for rounded in (low.log_probs, rollout.log_probs):
        torch.testing.assert_close(rounded, exact, atol=0.15, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("agent", [QUICK["agent"], "sb3-a2c:n_envs=4,evaluations=2"])
def test_a_run_in_bfloat16_is_validated_as_it_is_later_decoded(tmp_path, agent):
    options = QUICK | {"agent": agent}
    run = seqgym.train(**options, precision="bf16", out=tmp_path / "low")
    assert run.config["machine"]["precision"] == "bf16"
    assert run.evaluate("valid") == run.result["final"]["valid"]
    exact = seqgym.train(**options, out=tmp_path / "exact")
    low, high = (weights(each.folder)[0]["embedding.weight"] for each in (run, exact))
    assert not torch.equal(low, high)


def test_a_resumed_run_keeps_its_precision(tmp_path):
    seqgym.train(**BRIEF, precision="bf16", out=tmp_path / "whole")
    train_until_interrupted(4, **BRIEF, precision="bf16", out=tmp_path / "broken")
    seqgym.train(out=tmp_path / "broken", resume=True, device="cpu", quiet=True)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_the_flags_for_graphs_change_neither_the_model_nor_the_recipe(tmp_path, command):
    def configs():
        return [resolve(TrainOptions(device="cpu", cuda_graph=x)) for x in (None, True, False)]

    with gpu_path():
        found = configs()
    assert [each.machine.cuda_graph for each in found + configs()] == [True, True, *[False] * 4]
    assert all((x.architecture, x.agent) == (found[0].architecture, found[0].agent) for x in found)
    with gpu_path():
        command("train", *TINY, "--no-cuda-graph", "--out", tmp_path)
    assert not read_config(tmp_path)["machine"]["cuda_graph"]


def test_seconds_on_a_gpu_are_those_between_its_own_events(monkeypatch):
    class Event:
        def __init__(self, enable_timing):
            self.milliseconds, self.is_done = next(clock), False

        def synchronize(self):
            self.is_done = True

        def elapsed_time(self, end):
            assert end.is_done
            return end.milliseconds - self.milliseconds

    clock, world = iter([0, 1500, 9000, 9250]), make_agent("mle").world
    stream = SimpleNamespace(record_event=lambda event: event)
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    monkeypatch.setattr(world, "device", torch.device("cuda"))
    meter = Meter(world, {})
    for _ in range(2):
        with meter.running():
            pass
    assert meter.reading().training_seconds == 1.75


def test_each_process_takes_the_gpu_of_its_number(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert choose_device("auto", Ranks(rank=3, world_size=4, local_rank=1)) == torch.device(
        "cuda:1"
    )
    with pytest.raises(UsageError, match="one process for each GPU"):
        choose_device("cuda", Ranks(rank=2, world_size=4, local_rank=2))
    with pytest.raises(UsageError, match="CUDA_VISIBLE_DEVICES"):
        choose_device("cuda:0", Ranks(rank=1, world_size=2, local_rank=1))


def test_half_precision_leaves_cudnns_attention_out():
    with bfloat16():
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()
