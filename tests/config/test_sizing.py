import pytest

import seqgym
from seqgym import UsageError
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from tests.support import QUICK, train_until_interrupted, write_treebank


def pairs(count, words=4):
    return [(f"s{n} a", " ".join([f"t{n % 90}", *["b"] * (words - 1)])) for n in range(count)]


def plan_of(train, test=(("a", "b"),), **options):
    data = {"train": train, "valid": [("a", "b")], "test": test}
    return resolve(TrainOptions(data=data, tokenizer="word", **options))


def test_the_model_and_the_warm_start_follow_the_corpus():
    small, large, wordy = (plan_of(pairs(*size)) for size in [(900,), (30_000, 9), (900, 120)])
    assert small.architecture.settings.dropout > large.architecture.settings.dropout
    assert small.warm_start.schedule.updates < large.warm_start.schedule.updates
    assert [p.warm_start.schedule.batch_size for p in (small, large, wordy)] == [128, 128, 8]
    assert [p.agent.schedule.batch_size for p in (small, wordy)] == [64, 8]
    assert plan_of(pairs(30_000, 9), labelled=500).warm_start.schedule.updates <= 500


def test_a_users_keys_and_recipe_overrule_them(tmp_path):
    (tmp_path / "a.toml").write_text('agent = "mle"\nwarm_start = { batch_size = 3 }')
    plan = plan_of(
        pairs(900),
        agent=tmp_path / "a.toml",
        model="transformer:dropout=0",
        warm_start_updates=9999,
    )
    schedule = plan.warm_start.schedule
    assert (schedule.batch_size, schedule.updates) == (3, 9999)
    assert plan.architecture.settings.dropout == 0


def test_outliers_are_left_out_of_training_unless_max_length_admits_them():
    train = [*pairs(300), ("long " * 400, "b"), ("c", "long " * 500)]
    with pytest.warns(UserWarning, match="leaves out 2 of 302 .* 256 .*--max-length"):
        plan = plan_of(train)
    assert [len(plan.mdp.examples), plan.mdp.task.max_length] == [300, 21]
    assert len(plan_of(train, max_length=501).mdp.examples) == 302


def test_examples_that_are_all_long_are_no_outliers():
    assert len(plan_of(pairs(20, 600)).mdp.examples) == 20


def test_a_test_source_past_the_limit_is_refused_before_training():
    with pytest.raises(UsageError, match=r"test split has 40,000 tokens.* 32,768"):
        plan_of(pairs(9), test=[("a " * 40_000, "b")])


@pytest.mark.filterwarnings("ignore:Training leaves out")
@pytest.mark.slow
def test_evaluation_keeps_what_training_leaves_out(tmp_path):
    long = ("a " * 400, "b " * 500 + "end")
    data = {"train": [*pairs(300), long], "valid": pairs(2), "test": [long, ("a", "b")]}
    seen = set()

    def metric(_, references):
        seen.update(references)
        return 0

    options = QUICK | {"env": None, "env_options": None, "tokenizer": "word", "keep_overlap": True}
    train_until_interrupted(4, **options, data=data, metric=metric, out=tmp_path)
    assert long[1] not in seen
    run = seqgym.train(data=data, metric=metric, out=tmp_path, resume=True, quiet=True)
    assert (run.result["final"]["test"]["examples"], long[1] in seen) == (2, True)
    assert run.evaluate("train", eval_examples="all", data=data, metric="exact")["examples"] == 301


@pytest.mark.parametrize("name", ["a.conllu", "a.txt"])
def test_conllu_is_trained_as_tagging(tmp_path, name):
    plan = resolve(TrainOptions(data=write_treebank(tmp_path).rename(tmp_path / name)))
    assert (plan.env.id, plan.architecture.name) == ("seqgym/PosTagging-v0", "crf")


@pytest.mark.slow
def test_chinese_references_get_their_bleu_under_any_metric(tmp_path):
    data = [(f"Day {n}", f"今天天气很好，我们去公园吧{n}。") for n in range(20)]
    options = QUICK | {"env": None, "env_options": None, "agent": "mle", "metric": "chrf"}
    run = seqgym.train(**options | {"max_length": None}, data=data, out=tmp_path)
    assert run.config["env"]["bleu_tokenize"] == "zh"
    for scores in (run.result["final"]["test"], run.evaluate(data=data)):
        assert "tok:zh" in scores["bleu_signature"]
