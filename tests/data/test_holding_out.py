import random
from itertools import combinations

import pytest

from seqgym import UsageError
from seqgym.data.examples import SPLITS
from seqgym.data.user_data import UserData


def parts(data):
    splits = UserData(data=data, group=False).read().splits
    return [set(splits[name]) for name in SPLITS]


def test_one_file_is_split_by_source_whatever_its_order():
    pairs = [(f"s{number % 100}", f"t{number}") for number in range(300)]
    first = parts(pairs)
    assert [len(part) for part in first] == [240, 30, 30]
    assert [len({e.source for e in part}) for part in first] == [80, 10, 10]
    random.Random(0).shuffle(pairs)
    assert parts(pairs) == first


@pytest.mark.parametrize("seed", range(5))
def test_no_side_of_a_pair_is_in_two_splits(seed):
    draws = random.Random(seed)
    pairs = [(f"s{draws.randrange(700)}", f"t{draws.randrange(700)}") for _ in range(500)]
    split = parts(pairs)
    assert set().union(*split) == {(source, (target,)) for source, target in pairs}
    assert min(map(len, split)) > 30
    for first, second in combinations(split, 2):
        for side in (0, 1):
            assert {e[side] for e in first}.isdisjoint(e[side] for e in second)
    assert parts(pairs[::-1]) == split


def test_labels_are_in_every_split():
    split = parts([(f"s{number}", f"label{number % 50}") for number in range(5000)])
    assert [len({e.references for e in part}) for part in split] == [50, 50, 50]


def test_a_corpus_that_is_one_chain_is_still_split():
    pairs = [(f"s{number // 2}", f"t{(number + 1) // 2}") for number in range(200)]
    assert [len(part) for part in parts(pairs)] == [160, 20, 20]


def test_a_source_of_the_test_file_is_not_cut_for_validation():
    train = [(f"s{number}", f"t{number}") for number in range(50)]
    _, valid, test = parts({"train": train, "test": train[:45]})
    assert len(valid) == 1
    assert valid.isdisjoint(test)


def test_case_punctuation_and_spacing_hide_no_duplicate():
    forms = [
        "the cat number {}",
        "The cat, number {}.",
        "THE  CAT NUMBER {} !",
        "«the cat number {}»",
    ]
    pairs = [(form.format(n), f"t{n}/{form}") for n in range(50) for form in forms]
    numbers = [{e.references[0].partition("/")[0] for e in part} for part in parts(pairs)]
    assert [*map(len, numbers)] == [40, 5, 5]


def is_kept(source, held_out):
    data = {"train": [(source, "x"), ("other", "y")], "valid": [(held_out, "z")]}
    return len(parts(data | {"test": data["valid"]})[0]) == 2


@pytest.mark.parametrize(
    "texts",
    [
        "1-2|1/2|1 2|12|1.2|-12|.12|(())|()()|.-|.-.|...|?",
        "a-b|a/b|a*b|a.b|a b|ab|(a - b) * c|a - (b * c)",
        "5%|5!|5|n!|n|x²|x2|C#|C|f'(x)|f(x)|we'll|well",
        'print("hi")|print(hi)|x = "hi"|x = hi',
    ],
)
def test_a_row_that_differs_in_a_sign_is_no_overlap(texts):
    assert [pair for pair in combinations(texts.split("|"), 2) if not is_kept(*pair)] == []


@pytest.mark.parametrize(
    "texts",
    [
        '"5 cats"|5 cats',
        "¿5 gatos?|5 gatos",
        "他有，5个。|他有5个",
        "Hi, Tom !|hi tom",
        "1+2|1 + 2",
    ],
)
def test_the_punctuation_of_prose_hides_no_overlap(texts):
    assert not is_kept(*texts.split("|"))
    pairs = [
        (text.replace("5", str(n)), f"{n} {text}") for n in range(50) for text in texts.split("|")
    ]
    for first, second in combinations(parts(pairs), 2):
        assert {e.references[0].split()[0] for e in first}.isdisjoint(
            e.references[0].split()[0] for e in second
        )


def test_training_rows_that_are_held_out_are_dropped_unless_kept():
    train = [(f"s{number}", f"t{number}") for number in range(10)]
    data = {"train": train, "valid": train[:2], "test": [("S2.", "other")]}
    assert {e.source for e in parts(data)[0]} == {source for source, _ in train[3:]}
    assert len(UserData(data=data, keep_overlap=True).read().splits["train"]) == 10
    with pytest.raises(UsageError, match="keep_overlap=true"):
        parts(data | {"test": train})
