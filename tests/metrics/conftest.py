import pytest

from seqgym.metrics.base import PrefixScorer


@pytest.fixture
def kernel_only(monkeypatch):
    def refuse(*_):
        raise AssertionError("the kernel gave a row up")

    monkeypatch.setattr(PrefixScorer, "scores", refuse)
