"""A run that was stored before the readers changed gets the examples that it had."""

import json
import shutil

import pytest

import seqgym
from seqgym.runs import migrate
from tests.data.reading.samples import DE_EN, parquet, sgml, tmx
from tests.support import ROOT

pytestmark = pytest.mark.filterwarnings("ignore")
LABELLED = "".join(f"deu\teng\tSatz {n}.\tSentence {n}.\n" for n in range(4))
MARKED = sgml([("d", "", ["a"])])


@pytest.mark.parametrize(
    ("files", "options", "sources"),
    [
        ({"a.tsv": LABELLED}, {}, ["deu"] * 3),
        ({"a.tsv": LABELLED}, {"source": 3, "target": 4}, ["Satz 1.", "Satz 2.", "Satz 3."]),
        ({"a.csv": "text,split\na,test\nb,train\n"}, {"header": 1}, ["a", "b"]),
        ({"a.csv": "de,en,split\na,x,test\nb,y,train\n"}, {}, ["a", "b"]),
        ({"c.de": "Ja, gut.\n", "c.en": "Yes."}, {}, ["Ja"]),
        ({"c.de": MARKED, "c.en": MARKED}, DE_EN, MARKED.splitlines()),
        ({"train.tsv": "a\tx", "test.parquet": None}, {"data": ""}, ["a"]),
        (
            {"train-0.tsv": "a\tx", "test-0.tsv": "b\ty", "test-1.tsv": "c\tz"},
            {"data": ""},
            [*"ab"],
        ),
        ({"a.json": json.dumps({"de": "a", "en": "x", "notes": [{}]})}, DE_EN, ["a"]),
    ],
)
def test_version_1_keeps_the_released_readings(read, files, options, sources):
    files = {name: content or parquet([{"de": "b", "en": "y"}]) for name, content in files.items()}
    assert [example.source for example in read(files, reader_version=1, **options)] == sources


@pytest.mark.parametrize(
    ("files", "options", "sources"),
    [
        ({"a.tsv": "Привет\tHello".encode("cp1251")}, {}, ["Ïðèâåò"]),
        ({"a.csv": "corrected,original\na,x"}, {}, ["corrected", "a"]),
        ({"a.jsonl": '{"rejected": "a", "chosen": "x"}'}, {}, ["a"]),
        ({"train-0-of-2.tsv": "a\tx"}, {"data": ""}, ["a"]),
        ({"a.tmx": tmx([[("de", 'a<ph type="lb"/>b'), ("en", "x")]], spelt=str)}, {}, ["ab"]),
        ({"c.de": "<talkid>1</talkid>", "c.en": "x"}, DE_EN, ["<talkid>1</talkid>"]),
    ],
)
def test_version_2_keeps_its_readings_and_is_not_refused(read, files, options, sources):
    assert [example.source for example in read(files, reader_version=2, **options)] == sources


def test_a_stored_treebank_has_version_2():
    assert migrate.config({"env": {"corpus": "treebank"}})["env"]["reader_version"] == 2


@pytest.fixture
def stored(tmp_path):
    """The released runs, and their pairs with a column of splits that was not read then."""
    for name in ("finished", "interrupted"):
        shutil.copytree(ROOT / "tests" / "fixtures" / "format-1" / name, tmp_path / name)
    lines = (ROOT / "tests" / "fixtures" / "format-1" / "pairs.tsv").read_text("utf-8").splitlines()
    rows = [f"{line}\t{('train', 'dev', 'test')[n % 3]}" for n, line in enumerate(lines)]
    (tmp_path / "pairs.tsv").write_text("\n".join(["de\ten\tsplit", *rows]), "utf-8")
    return tmp_path


def test_a_released_run_is_evaluated_and_resumed_on_its_own_splits(stored):
    data = stored / "pairs.tsv"
    run = seqgym.load(stored / "finished", device="cpu")
    with pytest.warns(UserWarning, match="'split' .* not used.*reader_version=1"):
        reward = run.evaluate("valid", data=data)["reward"]
    assert reward == pytest.approx(run.result["final"]["valid"]["reward"])
    resumed = seqgym.train(out=stored / "interrupted", resume=True, data=data, quiet=True)
    assert resumed.config["hashes"] == run.config["hashes"]


def test_a_new_run_keeps_the_splits_of_its_column(stored):
    options = {"tokenizer": "word", "warm_start_updates": 0, "updates": 1, "quiet": True}
    model, agent = "transformer:width=16", "mle:evaluations=1"
    run = seqgym.train(
        data=stored / "pairs.tsv", model=model, agent=agent, **options, out=stored / "new"
    )
    marked = (stored / "pairs.tsv").read_text("utf-8").count("\ttest")
    assert seqgym.load(run.folder).evaluate()["examples"] == marked
