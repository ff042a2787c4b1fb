"""Policies for SB3's algorithms, and a features extractor for its own policies."""

import copy
from typing import Any, cast

import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import CategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from seqgym.agents.advantages.critics import value_head
from seqgym.core.errors import UsageError
from seqgym.core.settings import Positive, checked
from seqgym.decoding.chunks import in_chunks
from seqgym.decoding.likelihood import log_likelihood_and_entropy
from seqgym.decoding.sampling import draw
from seqgym.sb3.reader import Init, Reader
from seqgym.training.stepping import trainable


class SequencePolicy(ActorCriticPolicy):
    """For PPO, A2C and TRPO: a decoder's own logits, and a value head on its hidden state.

    `init` is a run folder or a Hugging Face model; without it `model`, a spec such as
    `"transformer:width=64"` or your own class, starts from random weights. A run of your own model
    needs both. The value loss trains only its head.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        use_sde: bool = False,
        init: Init = None,
        model: Any = None,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        ortho_init: bool = False,
    ) -> None:
        if use_sde:
            raise UsageError("use_sde is for continuous actions, and tokens are not.")
        if ortho_init:
            raise UsageError("ortho_init would overwrite the model's weights: leave it out.")
        self._model_arguments: dict[str, Any] = {"init": init, "model": model}
        optimizer: Any = {"optimizer_class": optimizer_class, "optimizer_kwargs": optimizer_kwargs}
        super().__init__(observation_space, action_space, lr_schedule, **optimizer)

    def __getattr__(self, name: str) -> Any:
        if name == "q_net":
            raise AttributeError("SequencePolicy has no q_net. DQN takes sb3.SequenceQPolicy.")
        return super().__getattr__(name)

    def _build(self, lr_schedule: Schedule) -> None:
        """In place of SB3's, which would make a new action head and overwrite the weights."""
        self.reader = Reader(self.observation_space, **self._model_arguments)
        self.value_net: Any = value_head(self.reader.model.width, self.reader.model.critic_width)
        self.optimizer = _optimizer(self, self, lr_schedule)

    def forward(self, obs: Any, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        hidden = self.reader(obs, is_rollout=True)
        log_probs = self.reader.policy.distributions(hidden)
        actions = log_probs.argmax(dim=-1) if deterministic else draw(log_probs)
        return actions, self.value_net(hidden.detach()), log_probs.gather(1, actions[:, None])[:, 0]

    def _predict(self, observation: Any, deterministic: bool = False) -> Tensor:
        return self(observation, deterministic)[0]

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden = self.reader(obs)
        policy = self.reader.policy

        def both(hidden: Tensor, tokens: Tensor) -> Tensor:
            return torch.stack(log_likelihood_and_entropy(policy.logits(hidden), tokens), dim=1)

        scores = in_chunks(both, len(policy.tokenizer), hidden, actions.long().flatten())
        return self.value_net(hidden.detach()), scores[:, 0], scores[:, 1]

    def get_distribution(self, obs: Any) -> CategoricalDistribution:
        logits = self.reader.policy.logits(_twice_differentiable(self.reader, obs))
        return CategoricalDistribution(logits.shape[1]).proba_distribution(logits)

    def predict_values(self, obs: Any) -> Tensor:
        with torch.no_grad():
            hidden = self.reader(obs)
        return self.value_net(hidden)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return _constructor_parameters(self) | self._model_arguments


class SequenceQPolicy(DQNPolicy):
    """For DQN: Q is a value head's, less `scale` times a token's gap to the best logit.

    So the greedy token is the decoder's, and a warm start keeps its outputs while its logits, which
    are far larger than rewards, are brought down to them. `init` and `model` are as above.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        init: Init = None,
        model: Any = None,
        scale: float = 0.05,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        use_sde: bool | None = None,
    ) -> None:
        if use_sde is not None:  # Only the actor-critics pass it.
            raise UsageError("SequenceQPolicy is for DQN. PPO and A2C take sb3.SequencePolicy.")
        self._model_arguments: dict[str, Any] = {"init": init, "model": model}
        self._scale = checked("scale", scale, Positive)
        optimizer: Any = {"optimizer_class": optimizer_class, "optimizer_kwargs": optimizer_kwargs}
        super().__init__(observation_space, action_space, lr_schedule, **optimizer)

    def _build(self, lr_schedule: Schedule) -> None:
        network: Any = _QNetwork(
            Reader(self.observation_space, **self._model_arguments), self._scale
        )
        self.q_net = network
        self.q_net_target = copy.deepcopy(network)  # A shared weight would be zeroed by SB3.
        self.optimizer = _optimizer(self, network, lr_schedule)

    @property
    def reader(self) -> Reader:
        return cast(Reader, self.q_net.reader)

    def _predict(self, obs: Any, deterministic: bool = True) -> Tensor:
        return self.reader.policy.logits(self.reader(obs, is_rollout=True)).argmax(dim=-1)

    def set_training_mode(self, mode: bool) -> None:
        self.train(mode)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return _constructor_parameters(self) | self._model_arguments | {"scale": self._scale}


class _QNetwork(nn.Module):
    def __init__(self, reader: Reader, scale: float) -> None:
        super().__init__()
        self.reader, self._scale = reader, scale
        self.value_net = value_head(reader.model.width, reader.model.critic_width)

    def forward(self, observations: Any) -> Tensor:
        hidden, policy = self.reader(observations), self.reader.policy
        logits = policy.logits(hidden)
        q = self.value_net(hidden) + self._scale * (logits - logits.amax(dim=-1, keepdim=True))
        # DQN explores with any id. A banned one gets a Q below all others, and no gradient.
        floor = q.detach().where(policy.allowed, torch.inf).amin(dim=-1, keepdim=True)
        return q.where(policy.allowed, floor - self._scale)


class SequenceExtractor(BaseFeaturesExtractor):
    """For `MultiInputPolicy`: the hidden state of a `model` that starts from random weights."""

    def __init__(self, observation_space: spaces.Space, model: Any = None) -> None:
        reader = Reader(observation_space, None, model)
        if reader.origin and reader.origin.architecture.is_pretrained:
            raise UsageError(
                "SB3's own policies overwrite pretrained weights and replace the output layer. "
                f"Use SequencePolicy or SequenceQPolicy, with init={model!r}."
            )
        super().__init__(observation_space, reader.model.width)
        self.reader = reader

    def forward(self, observations: Any) -> Tensor:
        return _twice_differentiable(self.reader, observations)


def _twice_differentiable(reader: Reader, observations: Any) -> Tensor:
    """TRPO takes second derivatives, which torch's fused attention lacks."""
    with sdpa_kernel(SDPBackend.MATH):
        return reader(observations)


def _optimizer(policy: BasePolicy, trained: nn.Module, lr_schedule: Schedule) -> Any:
    make: Any = policy.optimizer_class
    is_fusable = make in (torch.optim.Adam, torch.optim.AdamW)
    options = {"fused": True} if is_fusable and "foreach" not in policy.optimizer_kwargs else {}
    return make(trainable(trained), lr=lr_schedule(1), **options | policy.optimizer_kwargs)


def _constructor_parameters(policy: BasePolicy) -> dict[str, Any]:
    names = ("observation_space", "action_space", "optimizer_class", "optimizer_kwargs")
    return {name: getattr(policy, name) for name in names} | {"lr_schedule": policy._dummy_schedule}
