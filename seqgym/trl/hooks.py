"""All that seqgym relies on of TRL's private methods, as they are in TRL 1.20."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import trl
from accelerate.utils import gather_object
from torch import Tensor, nn
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer.grpo_trainer import is_async_callable

from seqgym.core.errors import UsageError
from seqgym.models.layers import length_mask


class Generated(NamedTuple):
    """One of this process's completions. Its lists have an item for each of its ids."""

    prompt: list[int]
    ids: list[int]
    is_written: list[int]
    """0 for the ids of a tool's reply."""
    rewards: list[float]
    log_probs: list[float]
    is_scored: bool
    """False if every reward function returned None."""


Texts = Callable[[], dict[str, list]]
"""Gives the reward functions' lists, of all processes. Every process must call it."""


class Hooked(trl.GRPOTrainer):
    """Takes its advantages from `_advantages`, if it `_is_hooked`. Otherwise it is TRL's."""

    args: Any
    model: Any
    num_generations: Any
    num_generations_eval: Any
    _is_hooked = _needs_log_probs = False

    def _advantages(self, own: list[Generated], texts: Texts) -> list[list[float]]:
        """For each completion of every process in turn, a number for each of its ids."""
        raise NotImplementedError

    def _load_state(self, checkpoint: str) -> None:
        raise NotImplementedError

    @property
    def _samples(self) -> int:
        return self.num_generations if self.model.training else self.num_generations_eval

    def _log_figure(self, name: str, value: float) -> None:
        self._metrics["train" if self.model.training else "eval"][name].append(value)

    def _generate_and_score_completions(self, inputs: list[dict[str, Any]]) -> dict[str, Any]:
        batch = super()._generate_and_score_completions(inputs)
        if not self._is_hooked:
            return batch
        asked, rewards, is_scored = self._rewarded
        every_ids = asked["completion_ids"]
        prompts = zip(batch["prompt_ids"], batch["prompt_mask"].bool(), strict=True)
        log_probs = self._log_probs(batch, [*map(len, every_ids)]).tolist()
        # With mask_truncated_completions, a truncated one has no written id left.
        written = batch.get("tool_mask", torch.ones_like(batch["completion_ids"]))
        written = written.where(
            batch["completion_mask"].bool().any(dim=1, keepdim=True), 1
        ).tolist()
        own = [
            Generated(
                ids[mask].tolist(), every_ids[n], written[n], rewards[n], log_probs[n], is_scored[n]
            )
            for n, (ids, mask) in enumerate(prompts)
        ]
        found = self._advantages(own, lambda: {k: gather_object(v) for k, v in asked.items()})
        table: Any = self._logs["advantages"]  # For log_completions, with one for each row.
        for place, row in zip(range(len(table) - 1, -1, -1), found[::-1], strict=False):
            table[place] = sum(row) / len(row)
        start, width = self.accelerator.process_index * len(own), batch["completion_ids"].shape[1]
        rows = [row + [0] * (width - len(row)) for row in found[start : start + len(own)]]
        return batch | {"advantages": batch["advantages"].new_tensor(rows)}

    def _calculate_rewards(
        self, inputs: Any, prompts: Any, completions: Any, completion_ids_list: Any
    ) -> Tensor:
        """TRL gets the sum of any rewards for single tokens, and they are kept here."""
        arguments = inputs, prompts, completions, completion_ids_list
        if not self._is_hooked:
            return super()._calculate_rewards(*arguments)
        functions: list = self.reward_funcs
        lists: list[dict[int, list[float]]] = [{} for _ in functions]
        self.reward_funcs = [
            each if isinstance(each, nn.Module) else _summing(each, name, kept)
            for each, name, kept in zip(functions, self.reward_func_names, lists, strict=True)
        ]
        try:
            everyones = super()._calculate_rewards(*arguments)
        finally:
            self.reward_funcs = functions
        totals = everyones.split(len(prompts))[self.accelerator.process_index].cpu()
        rewards = [torch.zeros(len(ids), dtype=torch.float64) for ids in completion_ids_list]
        for term, (weight, kept) in enumerate(
            zip(self.reward_weights.tolist(), lists, strict=True)
        ):
            for row, total in enumerate(totals[:, term].nan_to_num(0, torch.inf, -torch.inf)):
                values = total.new_tensor(kept[row]) if row in kept else total[None]
                rewards[row][-len(values) :] += weight * values
        asked = {key: [row[key] for row in inputs] for key in inputs[0] if key != "prompt"}
        asked |= {"prompts": prompts, "completions": completions}
        asked["completion_ids"] = [[*ids] for ids in completion_ids_list]
        is_scored = (~totals.isnan().all(dim=1)).tolist()
        self._rewarded = asked, [row.tolist() for row in rewards], is_scored
        return everyones

    @torch.no_grad()
    def _log_probs(self, batch: dict[str, Any], lengths: Sequence[int]) -> Tensor:
        """Under the policy that sampled. They take a pass, so they are 0 unless they are needed."""
        ids, score = batch["completion_ids"], self._get_per_token_logps_and_entropies
        if not self._needs_log_probs:
            return torch.zeros(ids.shape)
        if "old_per_token_logps" in batch and not self.mask_truncated_completions:
            return batch["old_per_token_logps"]
        mask = length_mask(ids.new_tensor(lengths), ids.shape[1]).long()
        whole = [
            torch.cat(pair, dim=1)
            for pair in [(batch["prompt_ids"], ids), (batch["prompt_mask"], mask)]
        ]
        images = {key: batch[key] for key in inspect.signature(score).parameters if key in batch}
        size = self.args.per_device_train_batch_size
        with disable_gradient_checkpointing(self.model, self.args.gradient_checkpointing_kwargs):
            return score(self.model, *whole, ids.shape[1], batch_size=size, **images)[0]

    def _compute_loss(self, model: Any, inputs: dict[str, Any]) -> Any:
        """TRL cuts the padding off each step's completions, but not off their advantages."""
        if self._is_hooked:
            width = inputs["completion_ids"].shape[1]
            inputs = inputs | {"advantages": inputs["advantages"][:, :width]}
        return super()._compute_loss(model, inputs)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint and self._is_hooked:
            self._load_state(checkpoint)


def _summing(function: Callable, name: str, kept: dict[int, list[float]]) -> Callable:
    """A reward function whose lists are `kept` by their row, and returned as their sums."""

    def summed(values: Any, every_ids: Sequence[Sequence[int]]) -> list:
        values = [each.tolist() if hasattr(each, "tolist") else each for each in values]
        if all(isinstance(each, list) and len(each) == 1 for each in values):  # A model's column.
            return [each[0] for each in values]
        for row, (value, ids) in enumerate(zip(values, every_ids, strict=False)):
            if isinstance(value, list | tuple):
                if len(value) != len(ids) or None in value:
                    raise UsageError(
                        f"The reward {name} returned a list of {len(value)} rewards for an output "
                        f"of {len(ids)} tokens. It needs a number for each of its completion_ids."
                    )
                kept[row], values[row] = [*value], sum(value)
        return values

    async def awaiting(**arguments: Any) -> list:
        return summed(await function(**arguments), arguments["completion_ids"])

    def calling(**arguments: Any) -> list:
        return summed(function(**arguments), arguments["completion_ids"])

    return awaiting if is_async_callable(function) else calling
