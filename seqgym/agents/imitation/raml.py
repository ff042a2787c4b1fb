"""Maximum likelihood on corrupted pairs: RAML and SwitchOut."""

from dataclasses import dataclass, fields, replace

import torch

from seqgym.agents.imitation import corruption
from seqgym.agents.imitation.mle import Mle, SupervisedBatch
from seqgym.agents.rollouts import Batch
from seqgym.agents.world import World
from seqgym.core.errors import UsageError
from seqgym.core.settings import (
    Few,
    NonNegative,
    require_default,
)
from seqgym.decoding.policy import Policy
from seqgym.envs.oracles import Distance, chosen_distance


class Raml(Mle):
    """Norouzi et al. 2016: imitate outputs near the reference, drawn by their payoff."""

    @dataclass(frozen=True)
    class Settings(Mle.Settings):
        temperature: NonNegative = 0.5
        """Of the corruption. 0 draws only the reference, and near 1 little of it is left."""
        distance: Distance | None = None
        """`hamming` draws outputs of the same length, exactly by their payoff. `edit` uses the
        paper's approximate count of outputs. By default as the environment's oracle."""
        samples: Few = 1
        """Outputs for each source."""
        reweight: bool = False
        """Weight a source's samples so that the metric takes the place of the distance."""

        def __post_init__(self) -> None:
            if self.reweight and not (self.samples > 1 and self.temperature):
                raise UsageError(
                    "reweight compares a source's samples, so it needs samples=2 or more, and a "
                    "temperature above 0."
                )

    capturable = True

    def __init__(self, settings: Settings, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        is_edit = chosen_distance(world.mdp, settings.distance) == "edit"
        self._draw = corruption.edited if is_edit else corruption.substituted

    def collect(self, batch: Batch) -> SupervisedBatch:
        settings, ordinary = self.settings, self.policy.tokenizer.ordinary
        if not settings.temperature:
            return super().collect(batch)
        random, references = corruption.new_generator(), self.world.labels(batch)
        drawn, distances = zip(
            *(
                self._draw(reference, ordinary, settings.temperature, random)
                for reference in references
                for _ in range(settings.samples)
            ),
            strict=True,
        )
        outputs = self.world.outputs(drawn, settings.samples)
        supervised = SupervisedBatch.of(batch.sources, outputs)
        if not settings.reweight:
            return supervised
        # Importance weights, towards the payoff of the reference's length times 1 - the score.
        scores = self.world.compute_rewards(batch, outputs).rewards.sum(dim=-1)
        errors = scores.new_tensor(list(map(len, references)))[:, None] * (1 - scores)
        penalty = corruption.edit_penalty(len(ordinary), settings.temperature)
        weights = torch.softmax(
            penalty * (scores.new_tensor(distances).view_as(scores) - errors), 1
        )
        return replace(supervised, weights=settings.samples * weights[..., None])


class SwitchOut(Raml):
    """Wang et al. 2018: replace a few tokens of the source and of the reference at random."""

    @dataclass(frozen=True)
    class Settings(Raml.Settings):
        source_temperature: NonNegative = 0.5
        """0 leaves the source whole, as a `temperature` of 0 does the reference."""
        raml: bool = False
        """Corrupt the reference as `raml` does."""

        def __post_init__(self) -> None:
            for key in () if self.raml else fields(Raml.Settings):
                if key.name not in ("label_smoothing", "temperature"):
                    require_default(self, key.name, "raml=true")
            super().__post_init__()

    capturable = True

    def collect(self, batch: Batch) -> SupervisedBatch:
        is_own = self.settings.temperature and not self.settings.raml
        supervised = self._switched_references(batch) if is_own else super().collect(batch)
        if not (temperature := self.settings.source_temperature):
            return supervised
        random = corruption.new_generator()
        ordinary = self.world.mdp.task.source_tokenizer.ordinary
        sources = self.world.altered_sources(
            batch, lambda tokens: corruption.switched_out(tokens, ordinary, temperature, random)
        )
        return replace(supervised, sources=sources)

    def _switched_references(self, batch: Batch) -> SupervisedBatch:
        random, ordinary = corruption.new_generator(), self.policy.tokenizer.ordinary
        switched = [
            corruption.switched_out(tokens, ordinary, self.settings.temperature, random)
            for tokens in self.world.labels(batch)
        ]
        return SupervisedBatch.of(batch.sources, self.world.outputs(switched))
