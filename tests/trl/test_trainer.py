"""`seqgym.trl.GRPOTrainer`, against TRL's own and against `reinforce`."""

from dataclasses import dataclass

import pytest
import torch
from transformers import AutoTokenizer

from seqgym import UsageError
from seqgym.agents import CreditScheme, Rollout
from seqgym.trl.hooks import Generated
from seqgym.trl.rollouts import for_each_id, rollout_of
from tests import own_parts
from tests.support import CPU, agent_of, world_of
from tests.training.test_distributed import on_two_machines
from tests.trl.training import by_length, by_token, every_case, to_go, trained, trainer_of

pytestmark = pytest.mark.filterwarnings("ignore")


def assert_advantages_are_those_of_reinforce(seen, rewards_of, **parts):
    agent = agent_of("reinforce:samples=4", world_of("Tiny-v0"), **parts)
    for step in (0, 1):
        rows = sorted(row[1:] for row in seen if row[0] == step)

        def padded(lists):
            return torch.tensor([[*each, *[0] * (6 - len(each))] for each in lists]).view(3, 4, 6)

        mask = padded([1] * len(ids) for _, ids, _ in rows).bool()
        rewards = padded(rewards_of(ids) for _, ids, _ in rows).float()
        rollout = Rollout(None, padded(ids for _, ids, _ in rows), mask, rewards, rewards)
        wanted = agent.advantages(agent.assign_credit(rollout)) * mask
        assert wanted.any()
        assert not mask.all()
        torch.testing.assert_close(padded(own for *_, own in rows), wanted)


def check(processes, model):
    """What each process found in `every_case`."""
    for found in processes:
        assert found["neither"][1] == found["theirs"][1]
        torch.testing.assert_close(found["neither"][0], found["theirs"][0], atol=0, rtol=0)
    tokenizer = AutoTokenizer.from_pretrained(model.removeprefix("hf:"))

    def at_the_end(ids):
        return [0] * (len(ids) - 1) + by_length([tokenizer.decode(ids, skip_special_tokens=True)])

    def with_tokens(ids):
        return [2 * a + b for a, b in zip(by_token([ids])[0], at_the_end(ids), strict=True)]

    seen = {name: [row for each in processes for row in each[name][1]] for name in processes[0]}
    assert_advantages_are_those_of_reinforce(seen["credit"], with_tokens, credit=to_go)
    assert_advantages_are_those_of_reinforce(seen["baseline"], at_the_end, baseline="batch-mean")


def test_it_is_trls_with_neither_argument_and_has_our_advantages_with_either(pretrained, tmp_path):
    check([every_case(pretrained("gpt2"), tmp_path)], pretrained("gpt2"))


@pytest.mark.slow
def test_the_same_in_two_processes(pretrained, tmp_path):
    code = f"""
import os, torch
os.environ["LOCAL_RANK"] = os.environ["RANK"]
from tests.trl.training import every_case
torch.save(every_case({pretrained("gpt2")!r}, "out"), "found.pt")
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""
    assert on_two_machines(tmp_path, code=code)[0] == [0, 0]
    check([torch.load(tmp_path / rank / "found.pt") for rank in "01"], pretrained("gpt2"))


class Surprise(CreditScheme):
    @dataclass(frozen=True)
    class Settings:
        scale: float = 1.0

    def forward(self, rollout):
        self.log("level", float(max(self.texts(rollout)["level"])))
        return self.settings.scale * rollout.log_probs


def test_a_class_has_its_keys_the_log_probs_the_texts_and_the_log(pretrained, tmp_path):
    credit, config = {"name": Surprise, "scale": 2}, {"max_steps": 1, "learning_rate": 0.0}
    trainer = trainer_of(
        pretrained("llama"), tmp_path, config=config, credit=credit, baseline="none"
    )
    for _, prompt, ids, own in trained(trainer)[1]:
        logits = trainer.model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
        assert own == pytest.approx(
            (2 * logits.log_softmax(-1)[range(len(ids)), ids]).tolist(), abs=1e-4
        )
    assert trainer.state.log_history[0]["level"] >= 3


def test_a_running_mean_is_in_the_checkpoint(pretrained, tmp_path):
    config = {"max_steps": 1, "save_strategy": "steps", "save_steps": 1}
    first, second = (
        trainer_of(
            pretrained("gpt2"), tmp_path, config=config | {"max_steps": n}, baseline="running-mean"
        )
        for n in (1, 2)
    )
    first.train()
    second.train(resume_from_checkpoint=True)
    assert second._estimator.baseline.batches == 2


def test_a_tools_reply_begins_a_turn_and_gets_no_credit():
    replied = Generated([9], [1, 2, 7, 7, 3], [1, 1, 0, 0, 1], [1, 0, 0, 2, 4], [-1] * 5, True)
    other = Generated([9], [4, 7, 7, 5], [1, 0, 0, 1], [0] * 4, [-1] * 4, False)
    rollout = rollout_of([replied, other], 2, CPU)
    assert rollout.tokens.tolist() == [[[1, 2, 3], [4, 5, 0]]]
    assert rollout.rewards[0].tolist() == [[1, 2, 4], [0, 7, 0]]
    assert rollout.turns.tolist() == [[[0, 0, 1], [0, 1, 0]]]
    assert rollout.states[0, 0, 2] == rollout.states[0, 1, 1] != rollout.states[0, 0, 0]
    assert for_each_id(rollout.tokens, [replied, other]) == [[1, 2, 0, 0, 3], [0] * 4]


class Branching(CreditScheme):
    def forward(self, rollout):
        return self.branch(rollout, rollout.mask, 2)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"credit": "counterfactual"}, "asks the reward to score other outputs"),
        ({"credit": "gae"}, "which credit=gae needs, trains a critic"),
        ({"baseline": "greedy"}, "decodes a greedy output"),
        ({"credit": "to-go:gama=1"}, "Did you mean 'gamma'"),
        ({"credit": own_parts.Redistributed}, "parameters or a loss"),
        ({"credit": Branching}, "asks for `branch`"),
        (
            {"credit": "to-go", "rewards": lambda completions, **_: [[1] * 9] * 12},
            "a number for each",
        ),
        (
            {
                "credit": "to-go",
                "rewards": by_token,
                "config": {"importance_sampling_level": "sequence"},
            },
            "would undo",
        ),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(pretrained, tmp_path, keywords, message):
    with pytest.raises(UsageError, match=message):
        trainer_of(pretrained("gpt2"), tmp_path, **keywords).train()
