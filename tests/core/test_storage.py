import pytest

from seqgym.core.storage import digest, digest_of_list


@pytest.mark.parametrize("count", [0, 1, 10_000, 20_001])
def test_a_list_has_the_same_digest_in_parts(count):
    items = [(f"ä{n}", ["b"]) for n in range(count)]
    assert digest_of_list(items) == digest(items)
