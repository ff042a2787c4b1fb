"""The trainer, and what stands for the policy and the world that a scheme is made with."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import torch
from accelerate.utils import gather_object
from torch import Tensor
from transformers import TrainerCallback

from seqgym.agents.advantages.estimator import AdvantageEstimator, AdvantageKeys
from seqgym.agents.rollouts import Rollout
from seqgym.core.distributed import ALONE
from seqgym.core.errors import UsageError
from seqgym.core.parts import build_with_parts, parts_of
from seqgym.core.plugins import explained, is_path
from seqgym.core.settings import parse_spec
from seqgym.core.storage import write_atomically
from seqgym.runs.tensors import read_tensors, serialize
from seqgym.training.learner import own_name
from seqgym.trl.hooks import Generated, Hooked, Texts
from seqgym.trl.rollouts import for_each_id, rollout_of

_STATE = "seqgym.safetensors"
_ONLY_THE_ROLLOUT = "In TRL a credit scheme or baseline may read only the rollout"


class GRPOTrainer(Hooked):
    """TRL's own, unless it is given a `credit` or a `baseline`.

    Each is a name, a function or a class, as in an agent's spec. Keys follow a name, as in
    `"to-go:gamma=0.9"`, or go in a dictionary: `{"name": Mine, "power": 2}`.
    """

    def __init__(self, *args: Any, credit: Any = None, baseline: Any = None, **kwargs: Any) -> None:
        given = _keys("credit", credit) | _keys("baseline", baseline)
        keys = build_with_parts(AdvantageKeys, given, "credit and baseline")
        for kind, part in {"credit": keys.credit, "baseline": keys.baseline}.items():
            if need := getattr(part.code, "_needs", None):
                made_of = f", which credit={keys.credit.name} needs," * (kind not in given)
                raise UsageError(f"{_ONLY_THE_ROLLOUT}, and {kind}={part.name}{made_of} {need}.")
        super().__init__(*args, **kwargs)
        if not given:
            return
        if self.args.multi_objective_aggregation != "sum_then_normalize":
            raise UsageError(
                "credit and baseline take the weighted sum of the rewards, and scale nothing: "
                "leave out multi_objective_aggregation."
            )
        keys.check_parts(self.num_generations)
        self._is_hooked, self._needs_log_probs = True, any(is_path(p.name) for p in parts_of(keys))
        self._stand_in = stand_in = _StandIn(self)
        with explained():
            parts: Any = keys.credit, keys.baseline, stand_in, stand_in
            self._estimator = AdvantageEstimator(*parts).to(self.accelerator.device)
        if self._estimator.has_loss or any(x.requires_grad for x in self._estimator.parameters()):
            raise UsageError(f"{_ONLY_THE_ROLLOUT}, and yours has parameters or a loss to train.")
        self.add_callback(_Saving(self._estimator))

    def _advantages(self, own: list[Generated], texts: Texts) -> list[list[float]]:
        """A source's samples may lie in several processes, so each credits the whole batch."""
        every, estimator = gather_object(own), self._estimator
        if self._samples < max(estimator.scheme.needs_samples, estimator.baseline.needs_samples):
            return [[0.0] * len(each.ids) for each in every]  # An evaluation with one sample.
        rollout = rollout_of(every, self._samples, self.accelerator.device)
        if not rollout.rewards.isfinite().all():
            raise UsageError("A reward function returned a number that is not finite.")
        self._stand_in.gather_texts = texts
        self._stand_in.has_turns = bool(rollout.turns.any())
        with explained(), torch.no_grad():
            credited = estimator.estimate(rollout)
            if self.model.training:
                estimator.observe(credited)
        advantages = credited.advantages
        differ = (advantages - advantages[..., :1]).where(rollout.mask, 0).any()
        if self.args.importance_sampling_level == "sequence" and differ:
            raise UsageError(
                "importance_sampling_level='sequence' gives all tokens of a completion one "
                "gradient, which would undo their own advantages. Use 'token'."
            )
        return for_each_id(advantages, every)

    def _load_state(self, checkpoint: str) -> None:
        if (path := Path(checkpoint, _STATE)).is_file():
            self._estimator.load_state_dict(read_tensors(path)[0])


def _keys(key: str, given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        if "name" not in given:
            raise UsageError(f'A dictionary for {key} needs a "name", beside its keys.')
        return _keys(key, given["name"]) | {k: v for k, v in given.items() if k != "name"}
    name, keys = parse_spec(given) if isinstance(given, str) else (given, {})
    return {} if given is None else {key: name, **keys}


class _StandIn:
    """As much of a `Policy` and a `World` as TRL's rollouts can answer for."""

    ranks, may_reward_tokens, has_turns = ALONE, True, False
    gather_texts: Texts

    def __init__(self, trainer: GRPOTrainer) -> None:
        self.log_figure, self.max_length = trainer._log_figure, trainer.max_completion_length
        self.tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)

    def whole_batch(self, tensor: Tensor) -> Tensor:
        return tensor

    def texts(self, rollout: Rollout) -> dict[str, list]:
        return self.gather_texts()

    def log(self, name: str, value: Tensor | float) -> None:
        self.log_figure(own_name(name), torch.as_tensor(value).float().mean().item())

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        asked = {"branch_returns": "branch", "open_model": "score", "frozen": "score"}.get(
            name, name
        )
        raise UsageError(f"{_ONLY_THE_ROLLOUT}, and yours asks for `{asked}`.")


class _Saving(TrainerCallback):
    """Puts the buffers of the scheme and the baseline in each of TRL's checkpoints."""

    def __init__(self, estimator: AdvantageEstimator) -> None:
        self._estimator = estimator

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if args.should_save and (tensors := self._estimator.state_dict()):
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            write_atomically(folder / _STATE, serialize(tensors))
