from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest

from seqgym import UsageError
from seqgym.core.settings import Count, Positive, Share, build, parse_spec


@dataclass(frozen=True)
class Settings:
    size: Count | Literal["all"] = 1
    rate: Positive = 1.0
    share: Share | None = None
    on: bool = False


def test_text_and_typed_values_give_the_same_settings():
    name, keys = parse_spec(" x : size=3, rate=1e-2,share=1,on=True,")
    typed = {"size": np.int64(3), "rate": 0.01, "share": 1, "on": True}
    assert name == "x"
    assert build(Settings, keys, "x") == build(Settings, typed, "x") == Settings(3, 0.01, 1.0, True)
    assert type(build(Settings, typed, "x").size) is int


@pytest.mark.parametrize(
    ("key", "value", "wanted"),
    [
        *[("size", value, "at least 1 or 'all'") for value in (0, 1.5, "1.5", True, "", None)],
        *[("rate", value, "above 0") for value in (0, "nan", "inf", 10**400, [1])],
        ("share", 1.1, "from 0 to 1"),
        ("on", 1, "true or false"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_value_is_told_what_is_wanted(key, value, wanted):
    with pytest.raises(UsageError, match=f"{key} must be .*{wanted}"):
        build(Settings, {key: value}, "x")


def test_a_key_given_twice_is_refused():
    with pytest.raises(UsageError, match="twice"):
        parse_spec("x:size=1,size=2")
