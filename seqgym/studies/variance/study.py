"""`seqgym variance`: how noisy, and how biased, each agent's gradient is on one model."""

from pathlib import Path
from typing import NamedTuple

from seqgym.agents.advantages.truth import diagnostic_scorer, is_exact
from seqgym.agents.base import Agent
from seqgym.agents.world import World
from seqgym.config.run_config import RunConfig
from seqgym.core.errors import UsageError
from seqgym.core.plugins import explained
from seqgym.core.storage import writing_to
from seqgym.runs import folder as files
from seqgym.studies.jobs import load_warm_start
from seqgym.studies.labels import as_typed
from seqgym.studies.options import Spec, VarianceOptions
from seqgym.studies.resolver import Resolver
from seqgym.studies.variance import gradients
from seqgym.studies.variance.credit_quality import credit_quality
from seqgym.studies.variance.enumeration import Enumeration, is_enumerable
from seqgym.studies.variance.gradients import Moments
from seqgym.studies.variance.recursion import LakeRecursion, Recursion
from seqgym.studies.variance.report import Row, VarianceReport
from seqgym.training.display import Display
from seqgym.training.setup import TrainingSetup

_CLEAR = 3  # A squared distance is shown only from this many times the noise of its estimate.
_ROLLOUTS = 256  # From each prefix, by default, where outputs are so short that they can be listed.


class _Entry(NamedTuple):
    label: str
    config: RunConfig
    world: World
    samples: int


@explained()
def measure_variance(options: VarianceOptions) -> VarianceReport:
    out = None if options.out is None else Path(options.out).expanduser()
    if out:
        files.check_free(out)
    configs = Resolver(options).with_one_start(options.agents)
    first = configs[0]
    setup = TrainingSetup(first)
    display = Display(first, setup.validate, options.quiet)
    entries = [
        _entry(spec, config, setup, options.episodes)
        for spec, config in zip(options.agents, configs, strict=True)
    ]
    folder = files.make_folder(out, f"{first.env.name}-variance")
    load_warm_start(setup, display)

    rows = [_measure(entry, setup, options, display) for entry in entries]
    for row in rows:
        row["relative"] = row["variance"] / rows[0]["variance"] if rows[0]["variance"] else None

    config = {key: value for key, value in setup.record.items() if key != "agent"}
    config |= {key: getattr(options, key) for key in ("episodes", "estimates", "critic_updates")}
    config["init"] = first.init and config["init"] | {"checkpoint": first.init.run.weights}
    report = VarianceReport(rows, config, folder)
    with writing_to(folder, "Choose another --out."):
        report.save()
    for line in str(report).splitlines():
        display.say(line)
    return report


def _entry(spec: Spec, config: RunConfig, setup: TrainingSetup, episodes: int) -> _Entry:
    """Try the agent out, before any time is spent on the model."""
    label = as_typed(spec)
    world = setup.world_for(config)
    setup.check(config.agent, world)
    samples = gradients.samples_of(setup.agent(config.agent, world))
    if episodes % samples:
        raise UsageError(
            f"{label} draws {samples} samples of each source, so --episodes must be a multiple "
            f"of {samples}, not {episodes}. Change that, or the agent's samples."
        )
    return _Entry(label, config, world, samples)


def _measure(
    entry: _Entry, setup: TrainingSetup, options: VarianceOptions, display: Display
) -> Row:
    label, config, world, samples = entry
    agent = setup.agent(config.agent, world)
    schedule, sources = config.agent.schedule, options.episodes // samples
    fitting = options.critic_updates if gradients.has_state(agent) else 0
    with display.bar(label, fitting + options.estimates) as tick:
        if fitting:
            gradients.fit(agent, schedule, fitting, config.seed, tick)
        world.played = world.mdp.ledger.scored = 0
        moments = gradients.measure(
            agent, sources, options.estimates, config.seed, schedule.accumulate, tick
        )
    played = max(options.episodes, world.played / options.estimates)
    figures = {
        "agent": label,
        "sources": sources,
        "samples": samples,
        "variance": moments.variance,
        "variance_error": moments.variance_error,
        "extra_episodes": played - options.episodes,
        "scored": world.mdp.ledger.scored / options.estimates,
        "variance_at_equal_cost": moments.variance * played / options.episodes,
        "explained_variance": moments.explained_variance,
        "seconds": moments.seconds,
    }
    rollouts = _ROLLOUTS * is_enumerable(agent) if options.rollouts is None else options.rollouts
    quality = credit_quality(agent, sources, config.seed, rollouts)
    figures |= {"correlation": quality.correlation, "leakage": quality.leakage}
    settings = config.agent.to_table() | {"reward": config.mdp.reward}
    return figures | _expectation(agent, sources, moments) | {"settings": settings}


def _exact_gradients(agent: Agent) -> Enumeration | Recursion | LakeRecursion | None:
    if (game := agent.world.mdp.game) and is_exact(agent.policy, agent.world):
        return LakeRecursion(agent, game)
    if (scorer := diagnostic_scorer(agent.world)) and is_exact(agent.policy, agent.world):
        return Recursion(agent, scorer)
    return Enumeration(agent) if is_enumerable(agent) else None


def _expectation(agent: Agent, sources: int, moments: Moments) -> Row:
    """The figures that need the expected gradient: exact if it can be, else from the samples."""
    exact = _exact_gradients(agent)
    expected = exact.expected_gradient(sources) if exact else None
    signal = moments.squared_distance(0) if expected is None else expected.square().sum().item()
    # With no formula the signal must stand out from the noise, and with one from the rounding.
    floor = moments.variance * (_CLEAR / moments.count if expected is None else 1e-9)
    figures = dict.fromkeys(["noise_to_signal", "bias", "scale", "cosine"])
    figures["is_exact"] = expected is not None
    figures["noise_to_signal"] = moments.variance / signal if signal > floor else None
    if exact is None:
        return figures
    # Under noisy rewards the truth is an estimate too, and its noise is taken off as the mean's is.
    truth, error = exact.true_gradient, exact.squared_error
    if not (square := truth.square().sum().item() - error) > max(1e-12, _CLEAR * error):
        return figures
    norm = square**0.5
    if expected is None:
        distance = max(0, moments.squared_distance(truth) - error) ** 0.5
        along = moments.mean @ truth
    else:
        distance, along = (expected - truth).norm().item(), expected @ truth
    cosine = max(-1, min(1, along.item() / norm / signal**0.5)) if signal > floor else None
    return figures | {"bias": distance / norm, "scale": along.item() / norm**2, "cosine": cosine}
