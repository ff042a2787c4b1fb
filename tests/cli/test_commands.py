import io
import json
import sys

import pytest

import seqgym
from seqgym.cli.main import main
from tests.support import QUICK, write_jsonl

SHORT = ["--model", QUICK["model"], "--warm-start-updates", "3", "--updates", "2"]


@pytest.mark.parametrize(
    ("kind", "name"), [("envs", "seqgym/Tiny-v0"), ("agents", "reinforce"), ("metrics", "chrf")]
)
def test_list_gives_one_per_line_name_first(command, kind, name):
    names = [line.split()[0] for line in command("list", kind).splitlines()]
    assert names == list(seqgym.available(kind))
    assert name in names


def test_train_takes_a_users_files_and_closes_with_the_table(command, tmp_path):
    for split in ("train", "val", "test"):
        (tmp_path / f"{split}.de").write_text("[red]x[/b]\n\x1b[2J:cat:\n")
        (tmp_path / f"{split}.en").write_text("a b\nb\n")
    shown = command(
        *["train", "--data", tmp_path, "--source", "de", "--target", "en", *SHORT],
        *["--metric", "chrf:beta=1", "--reward", "delta", "--labelled", "1", "--seed", "4"],
        *["--keep-overlap", "--out", tmp_path / "run"],
    )
    result = json.loads((tmp_path / "run" / "result.json").read_text())
    for name in ("warm_start", "final"):
        row = next(r for r in shown.splitlines() if r.startswith(f"  {name.replace('_', ' ')}  "))
        figures = [
            result[name][s][metric] for metric in ("chrf", "bleu") for s in ("valid", "test")
        ]
        assert row.split()[-4:] == [f"{figure:.2f}" for figure in figures]
    assert "2 training examples (1 labelled), 2 valid, 2 test" in shown
    assert "[red]x[/b]" in shown
    assert "\\x1b[2J:cat:" in shown
    assert "\x1b" not in shown


def test_train_takes_a_card_and_shows_a_bar_in_a_terminal(command, tmp_path, monkeypatch):
    write_jsonl(tmp_path / "a.jsonl", zip("abcd", "wxyz", strict=True))
    (tmp_path / "card.toml").write_text('id = "mine/Card-v0"\ndata = "a.jsonl"')
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    shown = command("train", "--env", tmp_path / "card.toml", *SHORT, "--out", tmp_path / "run")
    assert "mine/Card-v0" in shown
    assert "━" in shown


def test_a_terminal_without_unicode_gets_escapes(tmp_path, monkeypatch):
    data = write_jsonl(tmp_path / "a.jsonl", [(f"ü{n}", "x") for n in range(3)])
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    main(["train", "--data", str(data), *SHORT, "--out", str(tmp_path / "run")])
    assert b"\\xfc" in sys.stdout.buffer.getvalue()


def test_evaluate_prints_the_runs_score_with_its_signature(command, finished_run):
    scores = finished_run.result["final"]["valid"]
    shown = command("evaluate", finished_run.folder, "--split", "valid", "--weights", "final")
    assert f"bleu {scores['bleu']:.2f}  {scores['bleu_signature']}" in shown
    shown = command("evaluate", finished_run.folder, "--beam", "2", "--eval-examples", "all")
    assert "test split, 500 examples, beam 2" in shown


@pytest.mark.filterwarnings("ignore:.*never seen")
def test_decode_writes_one_line_for_each_line(command, finished_run, tmp_path, monkeypatch):
    content = "a b\r\n\r\nc\u2028d\r\n?".encode()
    expected = "".join(f"{text}\n" for text in finished_run.decode(["a b", "", "c d", "?"]))
    (tmp_path / "in.txt").write_bytes(content)
    assert command("decode", finished_run.folder, tmp_path / "in.txt") == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert command("decode", finished_run.folder) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --agent reinforse", "Did you mean 'reinforce'"),
        ("train --updats 3", "--updates"),
        ("train --updates 0", "at least 1"),
        ("train --data absent.tsv", "no file or folder"),
        ("train --out RUN", "already exists"),
        ("evaluate absent", "not a run folder"),
        ("evaluate RUN --beam 0", "at least 1"),
        ("decode RUN absent.txt", "Cannot read absent.txt"),
        ("list env", "envs"),
    ],
)
def test_a_mistake_exits_with_status_2(finished_run, capsys, arguments, message):
    with pytest.raises(SystemExit) as raised:
        main([str(finished_run.folder) if word == "RUN" else word for word in arguments.split()])
    assert raised.value.code == 2
    assert message in capsys.readouterr().err
