"""Each test here that takes `device` runs with the stand-in, and again on a GPU if there is one."""

from collections import Counter

import pytest
import torch

from seqgym.graphs.cache import Graphs
from tests.pretend_gpu import gpu_path
from tests.support import CPU


@pytest.fixture(params=["stand-in", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    if request.param == "cuda":
        yield torch.device("cuda")
    else:
        with gpu_path():
            yield CPU


@pytest.fixture
def replayed(monkeypatch):
    """How many graphs each part has had in use."""
    names, verify = Counter(), Graphs._verify

    def counted(graphs, name, graph, *arguments):
        is_right = verify(graphs, name, graph, *arguments)
        names.update([name] * (is_right and graph.calls == 1))
        return is_right

    monkeypatch.setattr(Graphs, "_verify", counted)
    return names
