"""Corpus BLEU in SB3's log."""

import inspect
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback

from seqgym.core.errors import UsageError
from seqgym.core.settings import Count, checked
from seqgym.data.examples import SplitName, sources_of
from seqgym.data.selection import select
from seqgym.decoding.text import decode_ids
from seqgym.envs.config import parse_keywords
from seqgym.envs.mdp import MDP, load_mdp
from seqgym.envs.views import ObservedEpisodes
from seqgym.envs.wrapped import WrappedEnv
from seqgym.rewards.completions import Completions
from seqgym.sb3.policies import SequencePolicy, SequenceQPolicy
from seqgym.sb3.vec_env import environment_of, wrapped_in

_ROWS = 256


class BleuCallback(BaseCallback):
    """Decodes a split greedily and logs `eval/bleu`, `eval/reward` and the environment's metric.

    It does so when training starts, when it ends, and every `eval_freq` timesteps between.
    """

    def __init__(
        self, eval_freq: int = 10_000, split: SplitName = "valid", eval_examples: int | None = None
    ) -> None:
        super().__init__()
        self._every = checked("eval_freq", eval_freq, Count)
        self._split = checked("split", split, SplitName)
        self._limit = checked("eval_examples", eval_examples, Count | None)
        self.history: list[dict[str, Any]] = []
        """For each evaluation, its `timesteps` and its scores as in `result.json`."""

    def _on_training_start(self) -> None:
        _, keywords = environment_of(self.model.get_env())
        self._mdp = load_mdp(*parse_keywords(keywords | {"split": self._split}))
        self._chosen = select(self._split, self._mdp.examples, self._limit)
        self._judge = replace(self._mdp.judge, knows_reward=False)
        with suppress(UsageError):  # A wrapper that cannot be asked leaves the reward unknown.
            if not (env := wrapped_in(self.training_env)):
                self._judge = self._mdp.judge
            elif self._split != "all":
                self._judge = WrappedEnv(env, self._mdp).judging(self._mdp.judge)
        self._evaluate()

    def _on_step(self) -> bool:
        if self.num_timesteps // self._every > self.history[-1]["timesteps"] // self._every:
            self._evaluate()
        return True

    def _on_training_end(self) -> None:
        self._evaluate()

    def _evaluate(self) -> None:
        (_, places, examples), policy = self._chosen, self.model.policy
        if isinstance(policy, SequencePolicy | SequenceQPolicy):
            reader = policy.reader
            outputs = decode_ids(reader.policy, reader.source_tokenizer, sources_of(examples))
        else:
            batches = np.array_split(np.array(places), -(-len(examples) // _ROWS))
            outputs = [ids for batch in batches for ids in _play(self.model, self._mdp, batch)]
        tokenizer = self._mdp.task.target_tokenizer
        scores = self._judge(Completions.of(self._chosen, outputs, tokenizer)).scores
        self.history.append({"timesteps": self.num_timesteps, **scores})
        for name, value in scores.items():
            if isinstance(value, float):
                self.logger.record(f"eval/{name}", value)
        self.logger.record("time/total_timesteps", self.num_timesteps, exclude="tensorboard")
        self.logger.dump(self.num_timesteps)


def _play(model: BaseAlgorithm, mdp: MDP, indices: np.ndarray) -> list[list[int]]:
    """The outputs of any policy, through its `predict`. A recurrent one is handed its state."""
    episodes, tokenizer = ObservedEpisodes(mdp, len(indices)), mdp.task.target_tokenizer
    episodes.reset(np.arange(len(indices)), indices)
    is_masked = "action_masks" in inspect.signature(model.predict).parameters
    state = None
    while not episodes.over.all():
        # Only the policy knows how its state is laid out, so with one every row stays in the batch.
        rows = np.flatnonzero(~episodes.over | (state is not None))
        observations: Any = {name: array[rows] for name, array in episodes.observe().items()}
        if normalizer := model.get_vec_normalize_env():
            observations = normalizer.normalize_obs(observations)
        more: dict[str, Any] = {} if state is None else {"state": state}
        if is_masked:
            more["action_masks"] = np.tile(tokenizer.allowed, (len(rows), 1))
        actions, state = model.predict(observations, deterministic=True, **more)
        is_live = ~episodes.over[rows]
        episodes.step(rows[is_live], actions[is_live])
    written = zip(episodes.prefixes.tolist(), episodes.lengths, strict=True)
    return [prefix[:length] for prefix, length in written]
