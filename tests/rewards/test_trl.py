"""A reward function is given here what TRL's own trainer gives it."""

import datasets
import gymnasium as gym
import pytest
import trl

from tests.support import play


def chat(*contents):
    roles = ["system", "user"][-len(contents) :]
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=True)]


@pytest.mark.parametrize(
    ("family", "prompts"), [("gpt2", ["The cat ", "a b"]), ("chat", [chat("f", "a b"), chat("c")])]
)
def test_the_arguments_and_the_values_are_trls(pretrained, tmp_path, family, prompts):
    columns = {"prompt": prompts, "level": [1, 2], "tests": [["x"], []]}
    rows, calls = datasets.Dataset.from_dict(columns), []

    def reward(completions, level, **others):
        calls.append({"completions": completions, "level": level, **others})
        return [len(str(text)) * n for text, n in zip(completions, level, strict=True)]

    sizes = {"per_device_train_batch_size": 8, "num_generations": 4, "max_completion_length": 6}
    config = trl.GRPOConfig(tmp_path, use_cpu=True, bf16=False, report_to="none", **sizes)
    trainer = trl.GRPOTrainer(pretrained(family).removeprefix("hf:"), reward, config, rows)
    trainer._generate_and_score_completions([rows[row // 4] for row in range(8)])
    theirs, values = calls.pop(), list(trainer._logs["rewards"]["reward"])

    keywords = {"target": "none", "split": "all", "max_length": 6, "tokenizer": pretrained(family)}
    env = gym.make("seqgym/Text-v0", data=rows, metric=reward, **keywords)
    for row, ids in enumerate(theirs["completion_ids"]):
        assert sum(play(env, ids, row // 4)) == values[row]
        assert calls[-1].keys() == theirs.keys() | {"references", "finished"}
        for key in [key for key, value in theirs.items() if isinstance(value, list)]:
            assert calls[-1][key] == [theirs[key][row]]
    read = trainer._tokenize_prompts([prompts[1]])[0]
    assert [env.unwrapped.task.sources("all")[1].tolist()] == read
