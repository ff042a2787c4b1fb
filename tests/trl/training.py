"""Short trainings in TRL, which one process or two may run."""

import os

import datasets
import torch
import trl

from seqgym.trl import GRPOTrainer

PROMPTS = datasets.Dataset.from_dict(
    {"prompt": ["a b", "The cat", "c", "f a b"], "level": [*"1234"]}
)


def by_token(completion_ids, **_):
    return [[each % 3 for each in ids] for ids in completion_ids]


def by_length(completions, **_):
    return [len(text) for text in completions]


def trainer_of(model, folder, rewards=by_length, kind=GRPOTrainer, config=(), **more):
    """A source has 4 samples, so with two processes one of a batch's three lies in both."""
    sizes = {"num_generations": 4, "max_completion_length": 6, "gradient_accumulation_steps": 2}
    sizes["per_device_train_batch_size"] = 6 // int(os.environ.get("WORLD_SIZE", 1))
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True, "logging_steps": 1}
    plain = {
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": False,
        "disable_dropout": True,
    }
    steps = {"max_steps": 2, "learning_rate": 0.01}
    arguments = trl.GRPOConfig(str(folder), **sizes | quiet | plain | steps | dict(config))
    torch.manual_seed(0)
    trainer = kind(model.removeprefix("hf:"), rewards, arguments, PROMPTS, **more)
    # Outputs of many lengths, so that TRL cuts some padding off.
    trainer.generation_config.sequence_bias = [[[trainer.processing_class.eos_token_id], 3.0]]
    return trainer


def trained(trainer):
    """The weights, and each completion that the loss saw with its advantages."""
    seen, compute = [], trainer.compute_loss

    def noting(model, inputs, **keywords):
        rows = (
            inputs[key]
            for key in ("prompt_ids", "prompt_mask", "completion_ids", "completion_mask")
        )
        for prompt, is_read, ids, mask, own in zip(*rows, inputs["advantages"], strict=True):
            step, length = trainer.state.global_step, int(mask.sum())
            own = own[:length].tolist() if own.dim() else own.item()
            seen.append((step, prompt[is_read.bool()].tolist(), ids[:length].tolist(), own))
        return compute(model, inputs, **keywords)

    trainer.compute_loss = noting
    trainer.train()
    return trainer.model.state_dict(), seen


def to_go(rollout):
    return rollout.rewards.flip(-1).cumsum(-1).flip(-1)


CASES = {
    "theirs": {"kind": trl.GRPOTrainer},
    "neither": {},
    "credit": {
        "credit": to_go,
        "rewards": [by_token, by_length],
        "config": {"reward_weights": [2, 1]},
    },
    "baseline": {"baseline": "batch-mean"},
}


def every_case(model, folder):
    return {name: trained(trainer_of(model, folder, **case)) for name, case in CASES.items()}
