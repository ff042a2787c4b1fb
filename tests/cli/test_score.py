"""`seqgym score`, for outputs from anywhere."""

import gymnasium as gym
import pytest
import sacrebleu

OUTPUTS = ["the cat sat on a mat", "", "dogs bark at night ."]
REFERENCES = ["the cat sat on the mat", "hello there", "dogs bark at night !"]


@pytest.fixture
def data(tmp_path):
    rows = "".join(f"s{n}\t{text}\n" for n, text in enumerate(REFERENCES))
    (tmp_path / "pairs.tsv").write_text(f"source\ttarget\n{rows}")
    return tmp_path / "pairs.tsv"


@pytest.mark.parametrize(("ending", "encoding"), [("", "utf-8"), ("\r\n\r\n", "utf-16")])
def test_it_prints_sacrebleus_scores(command, data, tmp_path, ending, encoding):
    (tmp_path / "out.txt").write_bytes(("\r\n".join(OUTPUTS) + ending).encode(encoding))
    lines = command("score", tmp_path / "out.txt", "--data", data, "--metric", "chrf").splitlines()
    assert lines[0] == "all splits, 3 examples"
    for line, score in zip(lines[1:], [sacrebleu.corpus_bleu, sacrebleu.corpus_chrf], strict=False):
        assert line.split()[1] == f"{score(OUTPUTS, [REFERENCES]).score:.2f}"


def test_a_runs_own_outputs_get_its_own_scores(command, finished_run, tmp_path):
    flags = ["--env", "Copy-v0", "--env-options", "length=5,vocabulary=4", "--eval-examples", 40]
    scored = command("score", finished_run.folder / "test_hypotheses.txt", *flags)
    evaluated = command("evaluate", finished_run.folder, "--weights", "final")
    assert scored == evaluated.replace(", greedy", "")
    examples = gym.make("seqgym/Copy-v0", length=5, vocabulary=4).unwrapped.task.split("test")
    whole = finished_run.decode([example.source for example in examples])
    (tmp_path / "whole.txt").write_text("".join(f"{line}\n" for line in whole))
    assert command("score", tmp_path / "whole.txt", *flags) == scored


def test_a_batched_function_scores_outputs_for_prompts_alone(command, data, tmp_path):
    (tmp_path / "out.txt").write_text("a\nbc\ndef\n")
    flags = ["--data", data, "--target", "none", "--metric", "tests.own_parts.lengths"]
    assert "function 2.0000" in command("score", tmp_path / "out.txt", *flags)


def test_another_number_of_lines_is_refused(command, data, tmp_path, capsys):
    (tmp_path / "out.txt").write_text("a\nb\n")
    with pytest.raises(SystemExit, match="2"):
        command("score", tmp_path / "out.txt", "--data", data)
    assert (
        "2 lines of outputs, but the examples number 1 in test and 3 in all"
        in capsys.readouterr().err
    )
