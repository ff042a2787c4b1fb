import pytest


@pytest.fixture(scope="package", autouse=True)
def _few_held_out_seeds():
    """Making an environment resets its game once for each."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("seqgym.games.task._TEST", range(40))
        patch.setattr("seqgym.games.task._VALID", range(1480, 1500))
        yield
