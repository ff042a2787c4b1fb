import json

import pytest

from seqgym.cli.main import main
from tests.support import write_jsonl


@pytest.fixture
def data(capsys):
    def run(*arguments):
        main(["data", *map(str, arguments)])
        return capsys.readouterr()

    return run


def test_it_shows_counts_lengths_drops_overlap_and_samples(data, tmp_path):
    (tmp_path / "train.csv").write_text(
        "de;en\nein Hund;a dog\n;none\nein Hund;one big dog\nzu;shut"
    )
    (tmp_path / "dev.tsv").write_text("zu\tclosed\n")
    (tmp_path / "test.tsv").write_text("der Köter\ta dog\n")
    assert "Training rows left out as their source is held out: 1." in data(tmp_path).out
    shown = data(tmp_path, "--no-group", "--keep-overlap").out
    for expected in [
        "train.csv: 3 kept, 1 dropped",
        "separator=semicolon, quotes=csv, header=1, de -> en",
        "dropped 1 row for a blank source, at 3",
        "train 3 examples, 2 distinct sources of 2 / 2 / 2, 3 references of 2 / 3 / 3",
        "valid with train: 1 share a source, 0 a reference",
        "test with train: 0 share a source, 1 a reference",
        "source     ein Hund\n  reference  a dog",
    ]:
        assert expected in shown
    assert data(tmp_path, "--jsonl", "--split", "test").out == (
        '{"source": "der Köter", "references": ["a dog"]}\n'
    )


def test_text_stays_text_and_json_lines_read_back_the_same(data, tmp_path):
    pairs = [("[red]x[/b] \x1b[2J\x9b0m :cat:", ["a\u2028b\nc", "\u202e=1+1"]), ("b", ["c"])]
    path = write_jsonl(tmp_path / "\x1b[1m.jsonl", [*pairs, ("dropped", "")])
    shown, lines = data(path), data(path, "--jsonl")
    assert r"[red]x[/b] \x1b[2J\x9b0m :cat:" in shown.out
    assert "dropped 1 row" in lines.err
    assert "".join([*shown, *lines]).replace("\n", "").isprintable()
    expected = [{"source": source, "references": references} for source, references in pairs]
    assert list(map(json.loads, lines.out.splitlines())) == expected
    (tmp_path / "again").write_text(lines.out, encoding="utf-8")
    assert data(tmp_path / "again", "--jsonl").out == lines.out


def test_every_reading_option_is_a_flag(data, tmp_path):
    (tmp_path / "a").write_bytes('x\nя~б\n"да~нет\n'.encode("cp1251"))
    flags = "--encoding cp1251 --separator ~ --header 2 --quotes text --source б --target 1"
    with pytest.raises(SystemExit, match="2"):
        data(tmp_path / "a", *flags.split())
    shown = data(tmp_path / "a", "--jsonl", *flags.split()[:-1], "я").out
    assert json.loads(shown) == {"source": "нет", "references": ['"да']}
