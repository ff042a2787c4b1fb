from itertools import islice

import numpy as np
import pytest

from seqgym.config.schedule import Schedule, batches


def test_the_rate_rises_holds_and_falls():
    schedule = Schedule(updates=10, warmup=0.2, decay=0.4)
    factors = [schedule.rate_factor(update) for update in range(1, 11)]
    assert factors == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]


@pytest.mark.parametrize(("updates", "expected"), [(1, [1]), (2, [1, 2]), (10, [4, 7, 10])])
def test_evaluations_are_spread_and_include_the_last_update(updates, expected):
    schedule = Schedule(updates=updates, evaluations=3)
    due = schedule.evaluations_due
    assert [n for n in range(1, updates + 1) if due(n) > due(n - 1)] == expected


def test_each_epoch_has_each_example_once_and_any_place_can_be_skipped_to():
    examples, lengths = np.arange(5, 108), np.arange(108) % 7

    def take(count, skip=0):
        return [b.tolist() for b in islice(batches(examples, lengths, 10, [0], skip), count)]

    first, second = take(22)[:11], take(22)[11:]
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == examples.tolist()
    assert sorted(first) != sorted(second)
    assert max(map(len, first)) == 10
    assert take(20, skip=14) == take(34)[14:]
