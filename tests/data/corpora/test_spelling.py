import gymnasium as gym
import pytest
from rapidfuzz.distance import DamerauLevenshtein

import seqgym  # noqa: F401
from seqgym.data.corpora.spelling import Spelling


def test_the_noise_is_fixed_and_no_word_is_in_two_splits():
    task = gym.make("seqgym/Spelling-v0").unwrapped.task
    words = [{e.references[0] for e in task.split(name)} for name in ("train", "valid", "test")]
    assert [len(part) for part in words] == [113_493, 2000, 2000]
    assert len(set.union(*words)) == 117_493
    assert task.split("test")[2] == ("arbidcging", ("abridging",))
    assert all(example.source for example in task.split("all"))
    pairs = [(e.source, e.references[0]) for e in task.split("valid")]
    errors = sum(DamerauLevenshtein.distance(*pair) for pair in pairs)
    # A swap at the first letter, or of a double one, changes nothing.
    assert 0.125 < errors / sum(len(word) for _, word in pairs) < 0.15


@pytest.mark.slow
def test_no_noise_is_a_copy():
    assert all(e.references == (e.source,) for e in Spelling(noise=0).read().splits["valid"])


@pytest.mark.parametrize(
    ("keywords", "score"),
    [
        ({}, 1 - 1 / 5),
        ({"metric": "edit"}, 1 - 1 / 5),
        ({"metric": "hamming"}, 0),
        ({"metric": "edit:unit=word"}, 0),
        ({"metric": "0.5*edit+0.5*exact"}, 0.4),
    ],
)
def test_distances_count_characters(keywords, score):
    env = gym.make("seqgym/Spelling-v0", split="test", **keywords)
    task = env.unwrapped.task
    assert task.split("test")[0].references == ("abide",)
    env.reset(options={"index": 0})
    steps = [env.step(token) for token in [*task.target_tokenizer.encode("bide"), 2]]
    assert steps[-1][1] == pytest.approx(score)
