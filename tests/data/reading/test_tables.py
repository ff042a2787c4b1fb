import csv

import pytest

from seqgym import UsageError
from seqgym.data.examples import Example
from tests.data.reading.samples import DE_EN, PAIRS, TSV, sheet, written

pytestmark = pytest.mark.filterwarnings("error")
NUMBERED = TSV.replace("Grüß", "1\tGrüß").replace('"Ja', '2\t"Ja')
FORMS = {
    "bare quotes": ("a.tsv", TSV, {}),
    "no last line end": ("a.TSV", TSV.rstrip(), {}),
    "blank rows and spaces": ("a.tsv", TSV.replace("\n", "\n\n\t\n").replace("\t", " \t "), {}),
    "decomposed accents": ("a.tsv", TSV.replace("ü", "u\u0308"), {}),
    "roles": ("a.tsv", "source\ttarget\n" + TSV, {}),
    "languages": ("a.tsv", "German\tEnglish\n" + TSV, {}),
    "compound names": ("a.tsv", "Source text\ttarget_text\n" + TSV, {}),
    "a commented header": ("a.tsv", "# source\ttarget\n" + TSV, {}),
    "names with colons": ("a.tsv", "Deutsch:\tEnglisch:\n" + TSV, {}),
    "pandas' numbers": ("a.tsv", "0\t1\n" + TSV, {}),
    "case and spaces": ("a.tsv", " DE \tEn\n" + TSV, DE_EN),
    "an unusual header": ("a.tsv", "Satz\tGloss\n" + TSV, {"source": "satz", "target": "gloss"}),
    "a header by its line": ("a.tsv", "\nSatz 1!\tGloss?\n" + TSV, {"header": 2}),
    "a named extra column": ("a.tsv", "de\ten\tx\n" + TSV.replace("\n", "\t-\n"), DE_EN),
    "an id column": ("a.tsv", "id\tde\ten\n" + NUMBERED, {}),
    "pandas' index": ("a.tsv", "\tsource\ttarget\n" + NUMBERED, {}),
    "numbers": ("a.tsv", NUMBERED, {"source": "2", "target": 3}),
    "numbers under a header": ("a.tsv", "n\tde\ten\n" + NUMBERED, {"source": 2, "target": 3}),
    "Tatoeba's attributions": (
        "deu.txt",
        TSV.replace("\n", "\tCC-BY 2.0 (France) Attribution: tatoeba.org #1 (CM)\n"),
        {},
    ),
    "Tatoeba's ids": ("a.tsv", NUMBERED.replace("!\t", "!\t7\t").replace("er\t", "er\t8\t"), {}),
    "empty columns": ("a.tsv", "\t" + TSV.replace("\n", "\t\t\n\t"), {}),
    "a last column that ends early": ("a.tsv", "de\ten\tnote\n" + TSV, DE_EN),
    "titles": ("a.tsv", "My pairs\t\nexported today\n\nsource\ttarget\n" + TSV, {}),
    "Excel's tabs": ("a.txt", sheet("\t"), {}),
    "all quoted": ("a.tsv", sheet("\t", quoting=csv.QUOTE_ALL), DE_EN),
    "commas": ("a.csv", sheet(), {}),
    "commas and no header": ("a.csv", sheet(header=None), {}),
    "semicolons": ("a.csv", sheet(";"), {}),
    "Excel's declaration": ("a.csv", "sep=;\r\n" + sheet(";"), DE_EN),
    "Excel's padding": ("a.csv", "Pairs;;\r\n;;\r\n" + sheet(";", lineterminator=";\r\n"), {}),
    "spaces around quotes": ("a.csv", sheet().replace('","', '" , "'), {}),
    "tabs in a .csv": ("a.csv", TSV, {}),
    "commas in a .tsv": ("a.tsv", sheet(), {}),
    "no suffix": ("a", sheet(";"), {}),
    "another separator": ("a.txt", TSV.replace("\t", " ||| "), {"separator": "|||"}),
    "bare quotes in a .csv": (
        "a.csv",
        TSV.replace("\t", ";"),
        {"separator": ";", "quotes": "text"},
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(read, form):
    name, content, options = FORMS[form]
    assert read({name: content}, **options) == PAIRS


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
def test_a_quoted_cell_may_hold_anything(read, name, separator):
    rows = [("a,b;c\td.", "one\n\ntwo\rthree."), ("Why?", "So.")]
    assert read({name: written(rows, separator)}) == [Example(s, (t,)) for s, t in rows]


def test_quotes_that_open_in_one_line_and_close_in_another_are_text(read):
    rows = [("Los.", '"Go on.'), ("Stopp.", 'Stop."')]
    files = {"a.tsv": "".join(f"{source}\t{target}\n" for source, target in rows)}
    assert read(files) == [Example(s, (t,)) for s, t in rows]


def test_quotes_that_could_be_either_need_the_option(read):
    files = {"a.tsv": '"Ja, gut"\tYes!\n'}
    with pytest.raises(UsageError, match=r"wrapped in quotes.*quotes=csv"):
        read(files)
    assert read(files, quotes="text") == [Example('"Ja, gut"', ("Yes!",))]
    assert read(files, quotes="csv") == [Example("Ja, gut", ("Yes!",))]


def test_excel_wraps_every_cell_with_a_comma(read):
    assert read({"a.tsv": '"Ja, gut"\tYes!\n' * 3}) == [Example("Ja, gut", ("Yes!",))] * 3


def test_names_decide_the_direction(read):
    swapped = [Example("b", ("a",))]
    assert read({"a.tsv": "target\tsource\na\tb\n"}) == swapped
    assert read({"a.csv": "id,reference,score,input\n1,a,5,b\n"}) == swapped
    assert read({"a.tsv": "de\ten\na\tb\n"}, source="en", target="de") == swapped
    assert read({"a.tsv": "a\tb\n"}, source=2, target=1) == swapped


def test_a_first_row_that_may_be_a_header_needs_the_option(read):
    files = {"a.tsv": "Satz\tSinn\n" + TSV}
    with pytest.raises(UsageError, match=r"Line 1 .* a header or an example.* header=1"):
        read(files)
    assert read(files, header=True) == PAIRS
    assert len(read(files, header=0)) == 3


@pytest.mark.parametrize(
    "rows",
    [
        [("0", "1"), ("1", "2")],
        [("Hi", "Hi"), ("Answer it", "Text me"), ("Go on", "Weiter")],
        [("1", "2"), ("2", "3")],
    ],
)
def test_pairs_that_only_resemble_names_are_all_kept(read, rows):
    assert read({"a.csv": written(rows)}, source=1, target=2) == [(s, (t,)) for s, t in rows]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("Words\tLesson 1\nsource\ttarget\nHund\tdog\nKuh\tcow\n", 2),
        ("word\tAussprache\nHund\thunt\n", 1),
        ("a\t1\nb\t2\nc\t3\nd\t4\nsource\ttarget\n" + TSV, 5),
        ("English words/sentences\tFrench words/sentences\n" + TSV, 1),
    ],
)
def test_a_row_that_could_be_a_header_or_a_pair_names_its_line(read, text, line):
    with pytest.raises(UsageError, match=f"a header or an example.* header={line} "):
        read({"a.tsv": text})
    assert len(read({"a.tsv": text}, header=0)) == text.count("\n")


@pytest.mark.parametrize(
    "names", ["keywords,sentence", "abstract,title", "id,comment,tag,author", "task,answer,source"]
)
def test_a_doubtful_choice_of_columns_is_refused(read, names):
    with pytest.raises(UsageError, match=r"which is a guess.*source="):
        read({"a.csv": f"{names}\n{names.upper()}\n"}, header=1)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    "names", ["word pronunciation", "article highlights", "original corrected", "Incorrect Correct"]
)
def test_the_names_of_a_task_are_a_header_and_tell_the_direction(read, names, order):
    rows = [names.split(), "ax", "by"]
    assert read({"a.csv": written(row[::order] for row in rows)}) == [("a", ("x",)), ("b", ("y",))]


def test_cells_beyond_the_table_are_passed_over_only_for_columns_by_number(read):
    files = {"a.tsv": "de\ten\n" + TSV.replace("\n", "\tchecked\n", 1)}
    with pytest.raises(UsageError, match="source=1 and target=2"):
        read(files, **DE_EN)
    with pytest.warns(UserWarning, match="Line 2 .* further cells"):
        assert read(files, source=1, target=[2]) == PAIRS


def test_a_markdown_table_loses_its_rule(read):
    with pytest.warns(UserWarning, match="1 row for being a rule"):
        assert read({"a.md": "| de | en |\n|---|:---|\n| a | b |\n"}) == [("a", ("b",))]


def test_rows_that_span_lines_are_counted(corpus):
    reading = corpus({"a.csv": 'de,en\n"c,d\ne",f'}).readings["train"]
    assert "span lines: 1, the first at 2" in reading.form


def test_each_dropped_row_is_counted_with_its_reason(corpus):
    text = "Made by\tus, today.\nde\ten\n\tNo source.\nKein Ziel.\t \n" + TSV + "de\ten\n2 rows\n"
    with pytest.warns(UserWarning, match="dropped 1 row") as warned:
        reading = corpus({"a.tsv": text}).readings["train"]
    assert list(reading.examples) == PAIRS
    assert reading.dropped == {
        "standing above the header (see header=)": [1],
        "a blank source": [3],
        "a blank reference": [4],
        "repeating the header": [7],
        "having one cell": [8],
    }
    assert len(warned) == 5


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.tsv", "", {}, "no examples"),
        ("a.csv", "de,en\n", {}, "no examples"),
        ("a.txt", "One, two.\nThree.\nFour.\n", {}, "Cannot tell.*separator=.*source=de"),
        ("a.csv", "Ja, gut;Yes\nNein, nie;No\n", {}, "comma or a semicolon.*separator="),
        ("a.tsv", "a\tb\tc\n", {}, "3 columns.*source=.*as numbers"),
        ("a.csv", "instruction,input,output\na,b,c\n", {}, r"3 columns \(instruction, input"),
        ("a.csv", "id,text\n1,a\n", {}, r"2 columns \(id, text"),
        ("a.csv", "comment,response,score\na,b,1\n", {}, "3 columns"),
        ("a.csv", "de,en,fr\na,b,c\n", {}, "3 columns"),
        ("a.tsv", "a\tb\nc\td\te\nf\tg\n", {}, "Line 2 .* 3 cells"),
        ("a.csv", "de,en\nJa, gut,Yes\nSo,So\n", DE_EN, "Line 2 .* 3 cells.*comma"),
        ("a.csv", "de,en\nJa, gut,Yes\nSo,So\n", {"source": 2, "target": 1}, "Line 2 .* 3 cells"),
        ("a.csv", 'de,en\na,b\n"c,d\ne,f\n', {}, "quotes in line 3 .*quotes=text"),
        ("a.tsv", "de\teng\na\tb\n", DE_EN, "Did you mean 'eng'"),
        ("a.tsv", TSV, DE_EN, "numbers, from 1 to 2"),
        ("a.tsv", "de\ten\ten\na\tb\tc\n", DE_EN, "2 columns named 'en'"),
        ("a.tsv", "de\ten\na\tb\n", {"source": "de"}, "both source= and target="),
        ("a.tsv", "de\ten\na\tb\n", {"source": "de", "target": "en,en2"}, "Unknown column 'en2'"),
    ],
)
def test_an_unclear_table_is_refused_with_what_settles_it(read, name, content, options, message):
    with pytest.raises(UsageError, match=message):
        read({name: content}, **options)
