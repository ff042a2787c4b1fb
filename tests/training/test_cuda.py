"""On a real GPU: `make test ARGS="-m gpu"`, which also runs those of `tests/graphs` there."""

import warnings

import numpy as np
import pytest
import torch

import seqgym
from seqgym.core.nested import map_arrays
from seqgym.decoding.sampling import sample
from seqgym.studies.variance.gradients import gradient_of
from tests.every_agent import CASES, TAGS, make_agent, on_device
from tests.pretend_gpu import syncing_every
from tests.support import QUICK
from tests.tiny_models import FAMILIES

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


@pytest.mark.parametrize(("spec", "tagger"), CASES)
def test_the_gradient_is_the_cpus_on_the_same_experience(spec, tagger):
    agent = make_agent(spec.replace("peer=conv", "peer=conv,peer_dropout=0"), tagger, dropout=0)
    twin = on_device(agent, CUDA)
    with torch.no_grad():
        experience = agent.collect(agent.world.batch(np.arange(7)))
    moved = map_arrays(experience, lambda x: x.to(CUDA), torch.Tensor)
    gradients = []
    for each, given in [(agent, experience), (twin, moved)]:
        torch.manual_seed(0)  # For the examples of mle_weight, which the CPU draws.
        gradients.append(gradient_of(each, given)[0].cpu())
    assert (gradients[0] - gradients[1]).norm() <= 2e-3 * gradients[0].norm()


@pytest.mark.parametrize(("spec", "tagger"), CASES)
def test_a_run_learns_and_decodes_alike_on_the_cpu(tmp_path, spec, tagger):
    options = {"agent": spec, "device": "auto", "warm_start_updates": 200}
    options |= TAGS | {"model": tagger} if tagger else {}
    run = seqgym.train(**QUICK | options, out=tmp_path)
    assert run.config["machine"]["device"] == "cuda"
    assert run.result["warm_start"]["valid"]["bleu"] > 20
    sources, on_cpu = ["a b c", "d a", "b b a c"], seqgym.load(tmp_path, device="cpu")
    for beam in (1, 3):
        assert run.decode(sources, beam) == on_cpu.decode(sources, beam)


@pytest.mark.parametrize("precision", ["float32", "bf16"])
@pytest.mark.parametrize("cuda_graph", [False, True])
def test_rewards_teach(tmp_path, precision, cuda_graph):
    options = {"device": "cuda", "precision": precision, "cuda_graph": cuda_graph}
    options |= {"agent": "reinforce:learning_rate=1e-3", "warm_start_updates": 60, "updates": 200}
    result = seqgym.train(**QUICK | options, out=tmp_path).result
    assert result["last"]["valid"]["reward"] > result["warm_start"]["valid"]["reward"] + 0.05


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_a_pretrained_model_trains(tmp_path, pretrained, family, precision):
    options = {"model": pretrained(family), "device": "cuda", "precision": precision}
    run = seqgym.train(**QUICK | options, out=tmp_path)
    before = seqgym.load(tmp_path, weights="warm_start").model.state_dict()
    assert any(not torch.equal(v, before[k]) for k, v in run.model.state_dict().items())


def test_cuda_itself_reports_no_wait_for_each_token():
    def waits(length):
        agent = on_device(make_agent("reinforce", length=length), CUDA)
        sources = agent.world.batch(np.arange(4)).sources
        with warnings.catch_warnings(record=True) as caught, syncing_every(1000, "cuda"):
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                sample(agent.policy, sources, 2)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(each.message) for each in caught)

    assert 0 < waits(20) <= waits(4)


def test_the_exact_bias(tmp_path):
    agents = ["reinforce:baseline=none,credit=monte-carlo", "reinforce:baseline=batch-mean", "grpo"]
    report = seqgym.variance("Tiny-v0", agents=agents, estimates=5, device="cuda", out=tmp_path)
    assert [row["bias"] for row in report.rows[:2]] == pytest.approx([0, 1 / 64], abs=1e-3)
    assert report.rows[2]["is_exact"]
