"""The report's formats, each read back by something that is not ours."""

import csv
import re

import pytest
from markdown_it import MarkdownIt

from seqgym.studies.comparison import plots
from seqgym.studies.comparison.summary import Series
from seqgym.studies.report import formats
from seqgym.studies.report.formats import Table
from seqgym.studies.report.plots import style_of
from tests.studies.comparing import ALONE, compare, hidden_by_scrollbars
from tests.support import write_jsonl

NASTY = [
    "=1+1", "+a", "-2+3", "@SUM(A1)", " =x", "a;=b", "<script>alert(1)</script>", "a|b",
    "*a* _b_ c_d", "[a](b) ![c](d)", "`a` \\ &amp; ~~b~~", '"a", b',
]  # fmt: skip
SCRIPT = "<img/src=x/onerror=document.title=1>"


def table_of(texts):
    return Table("t", ["a", "b"], [[text, "-1.5 ± 2"] for text in texts], [False, True])


def test_no_cell_of_a_spreadsheet_starts_a_formula():
    text = formats.as_csv([{"a": each, "b": -1.5} for each in [*NASTY, "\t=a", "\r=a", "a\n=b"]])
    rows = list(csv.reader(text.splitlines()))[1:]
    assert [row[0].replace("'", "") for row in rows[: len(NASTY)]] == NASTY
    assert {row[1] for row in rows} == {"-1.5"}
    for separator in ",;":
        cells = [cell for row in csv.reader(text.splitlines(), delimiter=separator) for cell in row]
        assert [c for c in cells if c.strip().startswith(tuple("=+-@")) and c != "-1.5"] == []


def test_markdown_shows_text_as_it_is():
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(formats.as_markdown(table_of(NASTY)))
    )
    cells = [token.children for token in tokens if token.type == "inline"][2::2]
    assert [[(part.type, part.content) for part in cell] for cell in cells] == [
        [("text", text.strip())] for text in NASTY
    ]


def test_latex_and_the_terminal_obey_nothing():
    latex = formats.as_latex(table_of(["\\input{a} 5% & $_#", "[a]"]), "c_d")
    assert r"\textbackslash{}input\{a\} 5\% \& \$\_\# & $-$1.5 $\pm$ 2 \\" in latex
    assert "\n{[}a] &" in latex
    assert r"\caption{t. c\_d}" in latex
    assert formats.as_text(table_of(["\x1b[2J", "日本"])).splitlines()[2:] == [
        "\\x1b[2J  -1.5 ± 2",
        "日本     -1.5 ± 2",
    ]


@pytest.mark.slow
def test_the_page_in_chromium(tmp_path, monkeypatch, open_page):
    monkeypatch.chdir(tmp_path)
    data = write_jsonl(
        tmp_path / "a.jsonl", [(f"{SCRIPT} {n}", f"{SCRIPT} a b </td> {n % 3}") for n in range(40)]
    )
    (tmp_path / (recipe := "_<i>$\\x$.toml")).write_text('agent = "reinforce"\ncredit = "to-go"')
    options = {"env": None, "data": data, "tokenizer": "word", "warm_start_updates": 60}
    options["warm_start"] = "learning_rate=0.01,evaluations=1"
    agents = ["mle", "reinforce", f"{recipe}:reward=delta"]
    compare("out", **ALONE | options, agents=agents, plots=True)

    page = open_page("out/report.html")
    assert page.title() == "seqgym/Text-v1: 2 seeds, 2 updates for each agent, 4 test examples"
    assert page.locator("table").first.locator("td:first-child").all_inner_texts()[1:] == agents
    assert page.locator("img, i, script").evaluate_all(
        "all => all.map(each => [each.parentNode.id, each.naturalWidth > 300])"
    ) == [[name, True] for name in ("differences", "curves", "behaviour", "variance")]
    assert SCRIPT in page.locator(".token bdi").all_inner_texts()
    shades = page.locator(".token").evaluate_all(
        "all => all.map(e => [e.lastChild.innerText, getComputedStyle(e).backgroundColor])"
    )
    signs = {(text[0], colour[:8]) for text, colour in shades if float(text)}
    assert signs == {("+", "rgba(30,"), ("-", "rgba(245")}
    assert hidden_by_scrollbars(page) == 0
    for name in ("differences", "curves", "behaviour", "variance"):
        pdf = (tmp_path / "out" / f"{name}.pdf").read_bytes()
        assert re.search(rb"/MediaBox \[ 0 0 237.6 ", pdf)  # 3.3 inches
        assert b"/Type3" not in pdf
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 380


def test_eight_lines_differ_without_their_colours():
    styles = [style_of(place) for place in range(8)]
    assert len({(style["linestyle"], style["marker"]) for style in styles}) == 8


def test_long_specs_that_differ_at_the_end_each_have_a_line_in_the_legend():
    found = {0: {"log": [{"episodes": 0, "valid": 1}, {"episodes": 9, "valid": 2}]}}
    agents = [Series(f"reinforce:{'key=value,' * 9}kl={kl}", found) for kl in (1, 2)]
    (legend,) = plots._curves(agents, [("episodes", "valid", "bleu")]).legends
    assert [text.get_text()[-4:] for text in legend.get_texts()] == ["kl=1", "kl=2"]
