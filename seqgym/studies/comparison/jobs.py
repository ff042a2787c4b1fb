"""The work of a comparison, and what it measures of trained policies and of agents' gradients."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from seqgym.agents.base import Agent
from seqgym.agents.game_world import GameWorld
from seqgym.agents.rollouts import Rollout
from seqgym.core.devices import seeded
from seqgym.core.distributed import ALONE
from seqgym.decoding.beam import search_name
from seqgym.decoding.policy import Policy
from seqgym.decoding.text import evaluate
from seqgym.rewards.reports import EVAL_MEAN, PAID
from seqgym.runs import folder as files
from seqgym.runs.folder import AGENT
from seqgym.runs.run import Run
from seqgym.studies.jobs import Findings, Job, any_of, load_warm_start
from seqgym.studies.significance import resampling
from seqgym.studies.tuning import Choice
from seqgym.studies.variance import gradients
from seqgym.training.callbacks.base import Callbacks
from seqgym.training.callbacks.checkpoints import Checkpoints
from seqgym.training.callbacks.probe import Probe
from seqgym.training.display import Display
from seqgym.training.runner import Runner
from seqgym.training.setup import TrainingSetup
from seqgym.training.train import claimed

_SPENT = ("update", "episodes", "scored", "training_seconds")
CURVES = (*_SPENT, "reward", "valid_reward", "entropy", "length")

EPISODES, ESTIMATES = 64, 50
"""Gradient variance is that of an estimate from so many episodes, and is taken from so many."""
_MOST_CRITIC_UPDATES = 100
_SOURCES_SHOWN = 12
_MEANS = {PAID: "the mean reward", EVAL_MEAN: "the mean of eval_metric over single outputs"}


class WarmStartJob(Job):
    def __str__(self) -> str:
        return f"{self.label}, seed {self.seed}"

    @property
    def path(self) -> Path:
        return self._starts / f"seed-{self.seed}.json"

    def _find(self, setup: TrainingSetup, display: Display) -> Findings:
        load_warm_start(setup, display)
        valid = setup.validate(setup.warm_policy)[0][f"valid_{setup.validate.criterion}"]
        more = {} if self.is_trial else _of_policy(setup, setup.warm_policy, self.beam)
        return {"valid": valid} | more


class TrialJob(Job):
    """A run for tuning. It has a folder only while it may have to go on from a checkpoint."""

    @property
    def path(self) -> Path:
        return self.root / "tuning" / self.variant.name / f"seed-{self.seed}.json"

    def _find(self, setup: TrainingSetup, display: Display) -> Findings:
        setup.check(setup.config.agent)
        load_warm_start(setup, display)
        with claimed(self.path.with_suffix(""), self.label, setup, resume=True) as folder:
            trainer, checkpoints = setup.trainer(setup.config.agent), Checkpoints(folder, ALONE)
            checkpoints.restore(trainer)
            trainer.run(Callbacks([checkpoints]))
        shutil.rmtree(folder)
        best = next(line for line in trainer.records if line["update"] == trainer.best_update)
        spent = {key: value for key, value in trainer.records[-1].items() if key in _SPENT}
        return {"valid": best[f"valid_{setup.validate.criterion}"], **spent}


class RunJob(Job):
    @property
    def path(self) -> Path:
        return self.root / "runs" / self.variant.name / f"seed-{self.seed}" / "findings.json"

    def _find(self, setup: TrainingSetup, display: Display) -> Findings:
        setup.check(setup.config.agent)
        with claimed(self.path.parent, self.label, setup, resume=True) as folder:
            if not (folder / files.RESULT).is_file():
                Runner(setup, folder, display).run()
        run = Run(
            folder, "final", device=str(setup.config.device), model=setup.config.architecture.own
        )
        criterion = setup.validate.criterion
        lines = map(json.loads, (folder / files.METRICS).read_text("utf-8").splitlines())
        log = [
            {key: line[key] for key in CURVES if key in line}
            | ({"valid": line[f"valid_{criterion}"]} if f"valid_{criterion}" in line else {})
            for line in lines
            if line["phase"] == AGENT
        ]
        valid = run.result["final"]["valid"][criterion]
        return {"valid": valid, "log": log} | _of_policy(setup, run.policy, self.beam)


class GradientJob(Job):
    @classmethod
    def of(cls, root: Path, chosen: Choice, seed: int) -> Job:
        variants = chosen.entry.at_any_rate(chosen.best)
        return any_of([cls(root, chosen.entry.label, variant, seed) for variant in variants])

    def __str__(self) -> str:
        return f"{self.label}, gradient variance"

    @property
    def path(self) -> Path:
        return self.root / "runs" / self.variant.name / f"gradients-{self.seed}.json"

    def _find(self, setup: TrainingSetup, display: Display) -> Findings:
        load_warm_start(setup, display)
        return _of_gradients(setup)


def _of_policy(setup: TrainingSetup, policy: Policy, beam: int | None) -> dict[str, Any]:
    """The test scores under the policy's own search and then any beam, and its entropy."""
    tests = [_test(setup, policy, None)]
    if beam:
        is_same = search_name(policy, beam) == tests[0]["search"]
        tests.append(tests[0] if is_same else _test(setup, policy, beam))
    probe = Probe(replace(policy, global_scores=None), setup.world)
    return {"tests": tests, "entropy": probe()["entropy"], "machine": setup.record["machine"]}


def _test(setup: TrainingSetup, policy: Policy, beam: int | None) -> dict[str, Any]:
    task, criterion = setup.config.mdp.task, setup.validate.criterion
    examples = (chosen := setup.config.scored("test")).examples
    report = evaluate(policy, task.source_tokenizer, chosen, setup.validate.judge, beam)
    length = len if setup.config.env.keywords.unit == "char" else lambda text: len(text.split())
    has_all = all(example.references for example in examples)
    wanted = sum(length(text) for example in examples for text in example.references[:1])
    return {
        "search": search_name(policy, beam),
        "score": report.scores[criterion],
        "signature": report.scores.get(f"{criterion}_signature", _MEANS.get(criterion)),
        "resampled": report.resampled(criterion, resampling(len(examples))).round(6).tolist(),
        "reward": report.scores.get(PAID),
        "length_ratio": sum(map(length, report.hypotheses)) / wanted if has_all else None,
    }


def _of_gradients(setup: TrainingSetup) -> dict[str, Any]:
    """As `seqgym variance` measures, but at equal cost: extra episodes count too."""
    phase, world, seed = setup.config.agent, setup.world, setup.config.seed
    agent, schedule = setup.agent(phase), phase.schedule
    samples = gradients.samples_of(agent)
    if gradients.has_state(agent):  # For about half of a run.
        whole = (schedule.episodes or 0) // (samples * schedule.batch_size)
        updates = (whole if schedule.episodes else schedule.updates) // 2 + 1
        gradients.fit(agent, schedule, min(updates, _MOST_CRITIC_UPDATES), seed)
    sources, world.played = max(1, min(schedule.batch_size, EPISODES // samples)), 0
    moments = gradients.measure(agent, sources, ESTIMATES, seed, schedule.accumulate)
    scale = max(sources, world.played / ESTIMATES) / EPISODES
    return {
        "variance": scale * moments.variance,
        "variance_error": scale * moments.variance_error,
        "samples": _credited_samples(agent),
    }


@torch.no_grad()
def _credited_samples(agent: Agent) -> list[dict[str, Any]]:
    """One episode of each of a few sources. Agents that sample alike get the same ones."""
    world, tokens = agent.world, agent.policy.tokenizer.tokens
    if agent.imitates:
        return []
    if getattr(agent.settings, "dynamic_sampling", None):  # It would replace the sources.
        agent.settings = replace(agent.settings, dynamic_sampling=None)
    batch = world.batch(world.evenly_spaced(_SOURCES_SHOWN))
    with seeded([0], world.device):
        rollout = agent.collect(batch)
        if not isinstance(rollout, Rollout) or (advantages := agent.advantages(rollout)) is None:
            return []
    samples = []
    for row, index in enumerate(batch.indices):
        example, mask = world.mdp.examples[index], rollout.mask[row, 0]
        samples.append(
            {
                "source": example.source,
                "reference": "".join(example.references[:1]),
                "tokens": [tokens[token] for token in rollout.tokens[row, 0][mask].tolist()],
                "credit": advantages[row, 0][mask].tolist(),
                "reward": rollout.rewards[row, 0].sum().item(),
                "replies": world.replies(rollout, row, 0) if isinstance(world, GameWorld) else [],
            }
        )
    return samples
