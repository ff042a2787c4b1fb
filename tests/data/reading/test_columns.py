"""Columns that never change, languages, a source in several columns, and a column of splits."""

import json

import pytest

from seqgym import UsageError
from seqgym.data.examples import SPLITS, columns_of
from seqgym.data.user_data import UserData, UserDataWithColumns
from tests.data.reading.samples import DE_EN, PAIRS, TSV, parquet, workbook, written

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TEXTS = [(f"Satz Nummer {n}.", f"Sentence number {n}.") for n in range(12)]
EXAMPLES = [(source, (target,)) for source, target in TEXTS]


def tsv(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


FORMS = {
    "a.csv": written,
    "a.jsonl": lambda rows: "\n".join(map(json.dumps, records(rows))),
    "a.parquet": lambda rows: parquet(records(rows)),
    "a.xlsx": lambda rows: workbook(Pairs=rows),
}


@pytest.mark.parametrize("options", [{}, {"source": 3, "target": 4}])
@pytest.mark.parametrize("labels", [("deu", "eng"), ("German", "x-pig")])
def test_languages_in_every_row_are_neither_a_header_nor_a_pair(read, labels, options):
    assert read({"a.tsv": tsv((*labels, *pair) for pair in TEXTS)}, **options) == EXAMPLES


def test_languages_that_vary_are_no_header_either(read):
    files = {"a.tsv": tsv((("deu", "fra")[n % 2], "eng", *pair) for n, pair in enumerate(TEXTS))}
    assert read(files, source=3, target=4) == EXAMPLES
    with pytest.raises(UsageError, match=r"4 columns.*as numbers"):
        read(files)


def test_the_head_of_a_translation_memorys_export_needs_the_option(read):
    rows = [("2020", "DE", source, "EN", target) for source, target in TEXTS]
    files = {"a.txt": tsv([("%2021", "%DE", "%Memory", "%EN", "%-"), *rows])}
    with pytest.raises(UsageError, match=r"Line 1 .* a header or an example.* header=1"):
        read(files)
    assert read(files, header=1) == EXAMPLES


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    "names", [("source", "target", "de", "en"), ("instruction", "lang", "input", "output")]
)
def test_a_usual_name_does_not_make_a_constant_the_source(read, name, names):
    assert read({name: FORMS[name]([names, *(("de", "en", *pair) for pair in TEXTS)])}) == EXAMPLES


def test_a_key_that_changes_late_is_not_passed_over():
    rows = [{"instruction": n // 300, "input": f"a {n}", "output": f"b {n}"} for n in range(301)]
    with pytest.raises(UsageError, match=r"3 keys.*commas between"):
        UserData(data=rows).read()


@pytest.mark.parametrize(("side", "row"), [("source", "deu,{},-{}"), ("reference", "{},eng,-{}")])
def test_a_constant_with_nothing_in_its_place_is_reported(read, side, row):
    lines = ["source,target,note", *(row.format(*pair) for pair in TEXTS)]
    with pytest.warns(
        UserWarning, match=f"the {side} never changes|source -> target are read"
    ) as warned:
        assert len(read({"a.csv": "\n".join(lines)})) == 12
    assert len(warned) == 2


@pytest.mark.parametrize(
    ("text", "message"), [("Sen@@ tence", "'@@ '"), ("▁Sen ten ce", "'▁'"), ("#N/A", "error value")]
)
def test_what_other_tools_left_in_the_text_is_refused(read, text, message):
    with pytest.raises(UsageError, match=message):
        read({"a.tsv": tsv([*TEXTS, ("Satz", text)])})


def test_markup_may_be_the_task_and_is_reported(read):
    with pytest.warns(UserWarning, match="markup"):
        assert len(read({"a.tsv": tsv([*TEXTS, ("Satz", "<url>a.org</url>")])})) == 13


@pytest.mark.parametrize("name", FORMS)
def test_a_rejected_reply_is_no_reference(read, name):
    rows = [("rejected", "prompt", "chosen"), ("No.", "Why?", "Because.")]
    assert read({name: FORMS[name](rows)}) == [("Why?", ("Because.",))]
    for names in ("chosen rejected", "prompt rejected", "prompt response_0 response_1 better_id"):
        with pytest.raises(UsageError, match="holds preferences"):
            read({name: FORMS[name]([names.split(), [f"{n}!" for n in names.split()]])})


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("names", ["prompt completion label", "prompt answer1 answer2 best"])
def test_nor_is_one_that_another_column_may_reject(read, name, names):
    with pytest.raises(UsageError, match="rejected reply"):
        read({name: FORMS[name]([names.split(), [f"{n}!" for n in names.split()]])})


@pytest.mark.parametrize(("of_row", "of_reply"), [({"label": False}, {}), ({}, {"weight": 0})])
def test_nor_is_a_chats_reply_that_is_marked(of_row, of_reply):
    turns = [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "No.", **of_reply}]
    with pytest.raises(UsageError, match="rejected reply"):
        UserData(data=[{"conversations": turns, **of_row}]).read()


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize(
    "names",
    [
        "original better_version",
        "dialogue summary topic",
        "prompt chosen_response rejected_response",
    ],
)
def test_names_that_leave_no_doubt_are_read(read, name, names, recwarn):
    row = ["Why is it so?", "It is so.", "It is not."][: len(names.split())]
    assert read({name: FORMS[name]([names.split(), row])}) == [(row[0], (row[1],))]


@pytest.mark.parametrize("name", FORMS)
def test_a_target_alone_needs_one_usual_source(read, name):
    row = ["Books.", "Why?", "Because."]
    files = {name: FORMS[name]([["data_source", "question", "gold"], row])}
    assert read(files, target="gold") == [("Why?", ("Because.",))]
    with pytest.raises(UsageError, match="Give both"):
        read({name: FORMS[name]([["context", "question", "gold"], row])}, target="gold")


def test_a_diff_is_not_taken_for_subwords(read):
    assert len(read({"a.tsv": tsv([*TEXTS, ("@@ -1 +1 @@ def f():", "Use <b>f</b>.")])})) == 13


@pytest.mark.parametrize(
    ("names", "options"),
    [
        ("DE-de\ten_US", DE_EN),
        ("de\ten", {"source": "de-AT", "target": "EN_gb"}),
        ("deu_Latn\teng_Latn", {"source": "deu", "target": "eng"}),
        ("pt_BR\tpt", {"source": "pt-br", "target": "pt"}),
        ("pt-BR\tpt-PT", {"source": "pt-BR", "target": "pt"}),
    ],
)
def test_a_language_matches_by_its_primary_subtag(read, names, options):
    assert read({"a.tsv": f"{names}\n{TSV}"}, **options) == PAIRS
    rows = [names.split("\t"), *(line.split("\t") for line in TSV.splitlines())]
    assert read({"a.jsonl": FORMS["a.jsonl"](rows)}, **options) == PAIRS


@pytest.mark.parametrize("data", ["", "train", "train.de-DE"])
def test_so_does_a_file_suffix(read, data):
    files = {"train.de-DE": "a", "train.en_US": "x"}
    assert read(files, data=data, **DE_EN) == [("a", ("x",))]


def test_a_later_file_may_tag_the_languages_otherwise(read):
    files = {"train.jsonl": '{"sw": "a", "th": "x"}', "test.jsonl": '{"th-TH": "y", "SW_ke": "b"}'}
    assert read(files, data="") == [("a", ("x",)), ("b", ("y",))]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("de,en-US,en-GB", "'en' could be en-us or en-gb"),
        ("de,en_id,x", "Unknown column 'en'"),
        ("de,en_gloss,x", "Unknown column 'en'"),
    ],
)
def test_an_unclear_language_is_refused(read, names, message):
    with pytest.raises(UsageError, match=message):
        read({"a.csv": f"{names}\na,b,c\n"}, **DE_EN)


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("source", ["task, text", ["task", "text"]])
def test_a_source_in_several_columns(read, name, source):
    rows = [("text", "out", "task"), ("Hund", "dog", "Translate: "), ("", "Hi", "Greet.")]
    expected = [("Translate: Hund", ("dog",)), ("Greet.", ("Hi",))]
    files = {name: FORMS[name](rows)}
    assert read(files, source=source, target="out") == expected
    assert read(files, source=source, target="none") == [(text, ()) for text, _ in expected]


def test_or_in_several_files_or_by_number(read):
    files = {"c.lemma": "go", "c.tags": "V;PST", "c.form": "went"}
    expected = [("go V;PST", ("went",))]
    assert read(files, data="c", source="lemma,tags", target="form") == expected
    assert read({"a.tsv": "go\twent\tV;PST\n"}, source="1,3", target=2) == expected


def test_a_reward_is_given_the_parts_of_such_a_source():
    data = UserDataWithColumns(data=[{"a": "x", "b": "y"}], source="a,b", target="none")
    assert columns_of(data.read().splits["all"][0]) == {"a": "x", "b": "y", "prompt": "x y"}


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_name_may_hold_a_comma(read, name):
    files = {name: FORMS[name]([("Text, German", "en"), ("a", "x")])}
    assert read(files, source="Text, German", target="en") == [("a", ("x",))]


def sources(corpus):
    return ["".join(example.source for example in corpus.splits[split]) for split in SPLITS]


SPLIT_ROWS = [("Satz", "Split", "Gloss"), ("a", "test", "w"), ("b", "TRAIN ", "x")]
SPLIT_ROWS += [("c", "dev", "y"), ("d", "train", "z")]


@pytest.mark.parametrize("name", FORMS)
def test_a_split_column_deals_the_rows(corpus, name):
    assert sources(corpus({name: FORMS[name](SPLIT_ROWS)})) == ["bd", "c", "a"]


def test_so_it_does_in_memory_beside_a_translation_and_so_do_the_keys_of_json(corpus):
    rows = [{"split": split, "translation": {"de": a, "en": b}} for a, split, b in SPLIT_ROWS[1:]]
    assert sources(UserData(data=rows).read()) == ["bd", "c", "a"]
    document = {"test": [["a", "x"]], "train": [["b", "y"]], "dev": [["c", "z"]]}
    assert sources(corpus({"a.json": json.dumps(document)})) == ["b", "c", "a"]


def test_a_split_that_the_column_lacks_is_a_file_or_is_cut(corpus):
    files = {"train.csv": written(row for row in SPLIT_ROWS if row[0] != "a")}
    assert sorted(sources(corpus(files))) == ["b", "c", "d"]
    files["test.csv"] = "Satz,split,Gloss\ne,test,v\n"
    assert sources(corpus(files, data="")) == ["bd", "c", "e"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train.csv": written([*SPLIT_ROWS, ("e", "eval", "v")])}, "the split 'eval'.*at 6"),
        ({"train.csv": "de,en,split\na,b,train\nc,d,eval"}, "its values are not"),
        ({"train.csv": "de,en,split\na,b,train\nc,d,dev", "dev.csv": "e,f"}, "the valid split is"),
    ],
)
def test_rows_that_are_held_out_are_neither_lost_nor_trained_on(corpus, files, message):
    with pytest.raises(UsageError, match=message):
        corpus(files, data="")


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"train.csv": "de,en,split\na,b,test\n"}, "no row is marked train"),
        ({"train.csv": "de,en,split\na,b,3\n"}, "its values are not"),
        ({"train.csv": "de,en\na,b", "dev.csv": "de,en,split\nc,d,train"}, "the whole file is"),
    ],
)
def test_a_split_column_that_cannot_serve_is_reported(corpus, files, reason):
    with pytest.warns(UserWarning, match=f"'split' .* is not used, since {reason}"):
        assert corpus(files, data="").splits["all"][0] == ("a", ("b",))


def test_a_column_of_split_sentences_is_text(read):
    assert read({"a.csv": "whole,split\na b,a. b.\n"}, header=1) == [("a b", ("a. b.",))]
