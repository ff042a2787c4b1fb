"""A graph's rules, which the stand-in must share, and what `Graphs` does about each."""

import inspect
import warnings
from types import SimpleNamespace

import pytest
import torch

from seqgym.graphs import cache
from seqgym.graphs.cache import Graphs, addresses
from seqgym.graphs.card import Card
from tests.pretend_gpu import PretendCuda, gpu_path
from tests.support import CPU

pytestmark = pytest.mark.filterwarnings("error:.*without CUDA graphs")


def captured(function, device):
    card = Card(device)
    with card.on_stream():
        function()
    return card.capture(function)


def test_a_graph_keeps_the_rate_that_it_was_captured_with_unless_that_is_a_tensor(device):
    weights, rates = torch.zeros(2, device=device), [1.0, torch.ones((), device=device)]
    replay, _ = captured(lambda: [weights[i].add_(rates[i]) for i in (0, 1)], device)
    assert weights.tolist() == [1, 1]  # From the call before it, since a capture runs nothing.
    rates[0] = 10.0
    rates[1].fill_(10)
    replay()
    assert weights.tolist() == [2, 11]


def test_a_graph_reads_the_address_that_it_was_captured_with(device):
    old = torch.ones(3, device=device)
    weight = torch.nn.Parameter(old)
    replay, result = captured(lambda: weight.detach().sum(), device)
    weight.data = torch.full_like(old, 5)
    old.fill_(2)
    replay()
    assert result == 6


WAITS = [
    lambda x: x * x.sum().item(),
    lambda x: x[x > 0],
    lambda x: x.nonzero(),
    lambda x: x if x.any() else -x,
    lambda x: x + torch.tensor([1.0, 2.0], device=x.device),
    lambda x: x.cpu().to(x.device),
    lambda x: x * x.tolist()[0],
]


@pytest.mark.parametrize("function", WAITS)
def test_a_hidden_wait_is_found_before_any_capture(device, function):
    graphs, x = Graphs(device), torch.ones(2, device=device)
    call = graphs.bind("scoring", function, 0)
    with pytest.warns(UserWarning, match="Scoring runs without .* since it waits for") as said:
        results = [call(factor * x) for factor in range(1, 5)]
    torch.testing.assert_close(results, [function(factor * x) for factor in range(1, 5)])
    assert (len(said), len(graphs)) == (1, 0)


@pytest.mark.parametrize("function", WAITS[:5])
def test_the_stand_in_would_not_capture_one_either(function):
    with gpu_path(), pytest.raises(RuntimeError, match="not permitted when a stream is capturing"):
        captured(lambda: function(torch.ones(2)), CPU)


def test_the_stand_in_has_the_parameters_of_torchs_own_functions():
    for ours, theirs in [(PretendCuda, torch.cuda), (PretendCuda.CUDAGraph, torch.cuda.CUDAGraph)]:
        for name, function in inspect.getmembers(ours, inspect.isfunction):
            given = [*inspect.signature(function).parameters][ours is PretendCuda :]
            if name not in ("Stream", "device"):
                assert [*inspect.signature(getattr(theirs, name)).parameters][: len(given)] == given


def test_a_replay_runs_no_python_and_its_result_is_the_callers_to_keep(device):
    calls = []
    call = Graphs(device).bind("scoring", lambda x: calls.append(1) or 2 * x, 0)
    results = [call(torch.full((2,), float(n), device=device)) for n in range(9)]
    assert [each.tolist() for each in results] == [[2 * n] * 2 for n in range(9)]
    assert len(calls) <= 4  # To warm up, to look for waits, to capture and to verify.


def test_each_call_counts_once_and_draws_the_eager_random_numbers(device):
    def totals(graphs):
        torch.manual_seed(0)
        total = torch.zeros(3, device=device)
        add = graphs.bind("the loss", lambda: total.add_(torch.rand_like(total)).sum(), 0, [total])
        return [add() for _ in range(6)], total

    torch.testing.assert_close(totals(Graphs(device)), totals(Graphs()))


def test_a_number_that_was_baked_in_is_found_before_it_does_harm(device):
    weight, rates = torch.full((2,), 1000.0, device=device), []
    step = Graphs(device).bind("the optimizer", lambda: weight.add_(rates[-1]), 0, [weight])
    with pytest.warns(UserWarning, match="The optimizer runs without .* gave another result"):
        seen = [rates.append(rate) or step()[0].item() for rate in range(1, 6)]
    assert seen == [1001, 1003, 1006, 1010, 1015]


def test_weights_that_move_get_a_new_graph(device):
    graphs, weights = Graphs(device), [torch.full((2,), n, device=device) for n in (1.0, 2.0)]
    for weight in weights:
        for _ in range(4):
            assert graphs.bind("scoring", weight.sum, addresses([weight]))() == weight.sum()
    assert len(graphs) == 2


def test_an_object_that_may_hide_tensors_gets_no_graph(device):
    call = (graphs := Graphs(device)).bind("the loss", lambda given: given.x.sum(), 0)
    with pytest.warns(UserWarning, match="since a SimpleNamespace is no dataclass"):
        sums = [call(SimpleNamespace(x=torch.ones(n, device=device))) for n in range(4)]
    assert (sums, len(graphs)) == ([0, 1, 2, 3], 0)


def test_random_numbers_from_the_cpu_would_be_baked_in():
    with gpu_path():
        card = Card(torch.device("meta"))
        assert card.rehearse(lambda: torch.rand(()))[1] == "it draws random numbers on the CPU"
        assert card.rehearse(lambda: torch.ones(()))[1] is None


def test_a_capture_that_fails_ends_all_graphs_and_not_the_run(device):
    graphs, calls = Graphs(device), []

    def fails_third(x):
        calls.append(1)
        return x + (x[0].item() if len(calls) == 3 else 1)

    call, x = graphs.bind("decoding", fails_third, 0), torch.ones(2, device=device)
    with pytest.warns(UserWarning, match="without CUDA graphs, since decoding failed in one"):
        assert [call(x).tolist() for _ in range(5)] == [[2, 2]] * 5
    assert len(graphs) == 0
    assert torch.rand(1, device=device) < 1  # A capture that is left open would forbid it.


def test_the_number_of_graphs_is_bounded(device, monkeypatch):
    monkeypatch.setattr(cache, "MOST_GRAPHS", 3)
    call, sizes = (graphs := Graphs(device)).bind("scoring", torch.sum, 0), [*range(1, 7)] * 4
    with pytest.warns(UserWarning, match="a phase has at most 3 of them") as said:
        assert [call(torch.ones(size, device=device)) for size in sizes] == sizes
    assert (len(said), len(graphs)) == (1, 3)


def test_so_is_their_memory_and_no_part_takes_it_all(device, monkeypatch):
    monkeypatch.setattr(cache, "MEMORY_SHARE", 3.5 * 2**26 / Card(device).memory)
    graphs, (small, large) = Graphs(device), (torch.zeros(n, device=device) for n in (4, 2**24))
    with warnings.catch_warnings(record=True, action="always") as said:
        for tensor in [small, large] * 3:
            graphs.bind("the optimizer", tensor.zero_, 0, [tensor])()
        kept = [graphs.keep(part, number, large) for number, part in enumerate("aabcd")]
    assert (len(graphs), kept) == (1, [True, False, True, True, False])
    assert ["of the GPU's memory" in str(each.message) for each in said] == [True] * 3
