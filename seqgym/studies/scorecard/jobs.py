"""The work of a scorecard. A run is short, so only what it found is kept."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from seqgym.agents.advantages.truth import is_exact, lake_values
from seqgym.agents.base import Agent
from seqgym.agents.game_world import GameWorld
from seqgym.decoding.beam import search
from seqgym.decoding.policy import Policy, gather_sources
from seqgym.decoding.sampling import greedy
from seqgym.decoding.turns import play_split
from seqgym.envs.diagnostics.base import Diagnostic, choices_of, symbols_of, walk
from seqgym.studies.jobs import Findings, Job, load_warm_start
from seqgym.studies.variance import gradients
from seqgym.studies.variance.credit_quality import Credited, CreditQuality, credit_quality
from seqgym.training.agent_learner import AgentLearner
from seqgym.training.callbacks.base import Callback, Callbacks, Record
from seqgym.training.display import Display
from seqgym.training.setup import TrainingSetup
from seqgym.training.trainer import Trainer

CURVES = ("update", "episodes", "reward", "valid")
HALFWAY = ("correlation_halfway", "leakage_halfway")
_GREEDY = 1e-9  # A temperature.
_ROLLOUTS, _MOST_TOKENS = 16, 32  # For a model whose true advantages are not exact.


@dataclass(frozen=True)
class _CellJob(Job):
    cell: str = field(kw_only=True)

    @property
    def _folder(self) -> Path:
        return self.root / "runs" / self.cell / self.variant.name

    @property
    def _starts(self) -> Path:
        return self.root / self.variant.start / self.cell


@dataclass(frozen=True)
class ScoreJob(_CellJob):
    """One run, scored at its end on the validation split and on the test split."""

    measures: bool = field(default=False, kw_only=True)
    """Whether its credit is measured halfway."""

    @property
    def path(self) -> Path:
        return self._folder / f"seed-{self.seed}.json"

    def _find(self, setup: TrainingSetup, display: Display) -> Findings:
        def validate(policy: Policy) -> tuple[dict[str, float], tuple[float, float]]:
            return {"valid": (valid := _mean_return(setup, policy, "valid"))}, (valid, valid)

        load_warm_start(setup, display)
        setup.validate = validate  # type: ignore[assignment]
        trainer, halfway = setup.trainer(setup.config.agent), _Halfway(setup)
        trainer.run(Callbacks([halfway] * self.measures))
        found = {key: trainer.records[-1][key] for key in ("valid", "update", "episodes", "scored")}
        if self.is_trial:
            return found
        diagnostic: Any = setup.config.env.source
        test = _mean_return(setup, trainer.learner.policy, "test")
        least, most = diagnostic.random_return, diagnostic.best_return
        return found | {
            "score": float(np.clip((test - least) / (most - least), 0, 1)),
            "return": test,
            "log": [{key: line.get(key) for key in CURVES} for line in trainer.records],
            **halfway.found,
        }


class _Halfway(Callback):
    """Measures the agent's credit once, between two updates, so that its budget does not pay."""

    def __init__(self, setup: TrainingSetup) -> None:
        self._setup, self.found = setup, Findings()

    def on_update(self, trainer: Trainer, record: Record | None) -> None:
        learner = trainer.learner
        is_due = not self.found and 2 * trainer.update >= learner.schedule.updates
        if is_due and isinstance(learner, AgentLearner):
            quality = _quality(self._setup, learner.agent)
            self.found = dict(zip(HALFWAY, quality[:2], strict=True))


def _quality(setup: TrainingSetup, agent: Agent) -> CreditQuality:
    config = setup.config
    rollouts = _ROLLOUTS if config.mdp.limits.max() <= _MOST_TOKENS else 0
    return credit_quality(agent, config.agent.schedule.batch_size, config.seed, rollouts)


def _mean_return(setup: TrainingSetup, policy: Policy, split: Any) -> float:
    """Of the policy's greedy outputs, or those of its own search, with no noise."""
    if game := setup.config.mdp.game:
        if is_exact(policy, setup.world):
            with torch.no_grad():
                return lake_values(replace(policy, temperature=_GREEDY), game)[0][0, 0].item()
        matches = play_split(policy, game, setup.config.scored(split))
        return float(np.mean([sum(match.rewards) for match in matches]))
    task, diagnostic = setup.config.mdp.task, cast(Diagnostic, setup.config.mdp.diagnostic)
    examples = task.split(split)
    sources = gather_sources(task.sources(split), np.arange(len(examples)), policy.device)
    outputs = (
        search(policy, sources, policy.beam) if policy.global_scores else greedy(policy, sources)
    )
    tokens = choices_of(diagnostic, outputs.tokens[:, 0].cpu().numpy())
    return float(walk(diagnostic, symbols_of(examples), tokens)[1].sum(axis=1).mean())


class CreditJob(_CellJob):
    """The agent's credit under the first weights, after a run's worth of updates of any critic."""

    @property
    def path(self) -> Path:
        return self._folder / f"credit-{self.seed}.json"

    def _find(self, setup: TrainingSetup, display: Display) -> Findings:
        load_warm_start(setup, display)
        agent, schedule = setup.agent(setup.config.agent), setup.config.agent.schedule
        if gradients.has_state(agent) and not agent.imitates:
            size = gradients.samples_of(agent) * schedule.batch_size
            updates = -(-schedule.episodes // size) if schedule.episodes else schedule.updates
            gradients.fit(agent, schedule, updates, self.seed)
        quality = _quality(setup, agent)
        episode = quality.first_batch and _best_episode(setup, quality.first_batch)
        return {"correlation": quality.correlation, "leakage": quality.leakage, "episode": episode}


def _best_episode(setup: TrainingSetup, batch: Credited) -> Findings | None:
    """Agents that sample alike get the same one."""
    if (truth := batch.truth) is None:
        return None
    returns, mdp = truth.rewards.sum(dim=-1).round(decimals=9), setup.config.mdp
    at = divmod(int(returns.argmax()), returns.shape[1])
    rollout, real = batch.rollout, (*at, slice(int(batch.rollout.mask[at].sum())))
    source = mdp.examples[rollout.batch.indices[at[0]]].source
    symbols = source.split()
    if isinstance(setup.world, GameWorld):  # What each token answers.
        symbols = [source, *setup.world.replies(rollout, *at)[:-1]]
    return {
        "symbols": symbols,
        "tokens": [
            setup.policy.tokenizer.tokens[each].strip() for each in rollout.tokens[real].tolist()
        ],
        "rewards": truth.rewards[real].tolist(),
        "advantages": truth.advantages[real].tolist(),
        "error": truth.errors[real].max().item(),
        "credit": batch.credit[real].tolist(),
    }
