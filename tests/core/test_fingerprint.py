"""Which edits of a user's code are noticed."""

import sys

import gymnasium as gym
import pytest

from seqgym.core.fingerprint import fingerprint

SOURCE = """
import argparse, functools, re, torch
SCALE, WEIGHTS, WORD, TABLE = 2, {"a": 1}, re.compile("x+"), torch.tensor([0.5])
args = argparse.Namespace(alpha=0.1, gamma=0.9, resume=False)
cache, seen, calls = {}, [], 0

def unused(): return 7

@functools.lru_cache
def helper(text, power=3): return len(WORD.findall(text)) ** power

def discount(given): return given.gamma

class Base:
    floor = 0.25
    def __init__(self, sign): self.sign, self.count = sign, 0

class Scheme(Base):
    def __call__(self, text):
        self.count += 1
        return max(self.floor, self.sign * helper(text))

def make(offset, scheme):
    def reward(text, column=None):  # A comment.
        global calls
        calls += 1
        seen.append(text)
        cache[text] = SCALE * WEIGHTS["a"] * args.alpha + TABLE[0] + scheme(text) + offset
        return cache[text] * discount(args)
    return reward

part = make(10, Scheme(-1))
"""


def part_of(source):
    exec(source, space := {"__name__": "mine"})
    return space["part"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("= 2,", "= 4,"),
        ('"a": 1', '"a": 5'),
        ("x+", "x*"),
        ("[0.5]", "[0.6]"),
        ("alpha=0.1", "alpha=0.2"),
        ("power=3", "power=2"),
        ("** power", "* power"),
        ("0.25", "0.75"),
        ("max(", "min("),
        ("make(10", "make(11"),
        ("Scheme(-1)", "Scheme(1)"),
        ("+ offset", "- offset"),
        ("gamma=0.9", "gamma=0.8"),
        ("column=None", "other=None"),
    ],
)
def test_an_edit_of_anything_that_it_uses_is_noticed(old, new):
    assert fingerprint(part_of(SOURCE.replace(old, new))) != fingerprint(part_of(SOURCE))


def test_other_code_comments_and_its_own_state_do_not_count():
    other = SOURCE.replace("return 7", "return 8").replace("resume=False", "resume=True")
    part = part_of("\n\n" + other.replace("A comment", "Another"))
    part("xx")
    assert fingerprint(part) == fingerprint(part_of(SOURCE))


def test_a_module_that_is_imported_within_the_function_counts(tmp_path, monkeypatch):
    def reward(text):
        from helpers_of_mine import weight

        return weight(text)

    monkeypatch.syspath_prepend(tmp_path)
    marks = set()
    for body in ("1", "len(text)"):
        (tmp_path / "helpers_of_mine.py").write_text(f"def weight(text): return {body}")
        marks.add(fingerprint(reward))
        del sys.modules["helpers_of_mine"]
    assert len(marks) == 2


def test_the_arguments_of_a_wrapper_count_and_its_use_does_not():
    low, high = (gym.wrappers.ClipReward(gym.make("seqgym/Tiny-v0"), 0, top) for top in (0.5, 1))
    before = fingerprint(low)
    low.reset()
    assert before == fingerprint(low) != fingerprint(high)
