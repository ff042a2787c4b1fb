"""The module that all our SB3 policies are built on."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from seqgym.core.errors import UsageError
from seqgym.decoding.policy import Policy
from seqgym.models.base import Model
from seqgym.models.hf.files import weights_hash
from seqgym.sb3.follower import Follower
from seqgym.sb3.origins import Origin, build_model, tokenizers_of
from seqgym.sb3.steps import Steps, hidden_states

Init = str | os.PathLike | Model | None
"""A run folder or a Hugging Face model. Our own agents pass the model that is to be trained."""


class Reader(nn.Module):
    """A model that reads SB3's observations.

    Dropout is never on: SB3 collects in one mode and updates in the other, and the two must agree.
    """

    def __init__(self, space: Any, init: Init, model: Any) -> None:
        super().__init__()
        self.origin: Origin | None = None
        self.source_tokenizer, target = tokenizers_of(space)
        if not isinstance(init, Model):
            init, self.origin = build_model(space, init, model)
        self.model = init.eval()
        source_length, max_length = space["source"].shape[0], space["prefix"].shape[0]
        self.model.require_room(source_length, max_length)
        self._policy = Policy(self.model, target, max_length)
        self._follower = Follower(self.model)
        self._awaits_weights = bool(self.origin and self.origin.is_gone)
        # Frozen weights are not saved, so their hash is.
        frozen = [weight for weight in self.model.parameters() if not weight.requires_grad]
        self.register_buffer("fixed_hash", torch.tensor([*bytes.fromhex(weights_hash(frozen))]))
        self.register_load_state_dict_pre_hook(_before_loading)

    @property
    def policy(self) -> Policy:
        """The model's distribution, with the same tokens banned as for every other agent."""
        if self._policy.allowed.device != self._policy.device:
            self._policy = replace(self._policy)
        return self._policy

    def train(self, mode: bool = True) -> Self:
        if mode:
            self._follower.forget()  # Not every optimizer bumps its weights' version counters.
        self.training = mode
        self._policy.use_dropout(False)
        return self

    def forward(self, observations: Mapping[str, Tensor], is_rollout: bool = False) -> Tensor:
        """The hidden states `[steps, width]`. In a rollout, each row goes on from the last call."""
        if self.origin and self._awaits_weights:
            raise UsageError(f"There is no run folder {self.origin.run} to start from.")
        steps = Steps.of(observations)
        if torch.is_grad_enabled():
            self._follower.forget()
        elif is_rollout:
            return self._follower(steps)
        return hidden_states(self.model, steps, self._policy.device)


def _before_loading(reader: Reader, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    own = reader.get_buffer("fixed_hash").cpu()
    if not torch.equal(state.get(f"{prefix}fixed_hash", own).cpu(), own):
        raise UsageError(
            "The frozen weights of init are not those that this policy was saved with. "
            "It needs the same pretrained model, and the same lora."
        )
    reader._awaits_weights = False
