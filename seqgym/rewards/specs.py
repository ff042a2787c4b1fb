"""From the keyword `metric` to what an episode is paid."""

import re

from seqgym.core.errors import UsageError
from seqgym.core.plugins import find, is_path
from seqgym.core.settings import build, checked, parse_spec
from seqgym.metrics.base import Metric
from seqgym.metrics.costs import Costs
from seqgym.metrics.distances import CostedHamming, Distance, Hamming
from seqgym.metrics.registry import METRICS
from seqgym.rewards.function import FunctionMetric, MetricFunction
from seqgym.rewards.sums import WeightedSum


def make_metric(
    spec: str | MetricFunction, unit: str = "word", costs: Costs | None = None
) -> Metric:
    """From `bleu:tokenize=zh`, a sum such as `0.7*bleu+0.3*chrf`, a function or its dotted path.

    `unit` is the default of the distances, and `costs` are for `hamming`.
    """
    terms: list[tuple[float, Metric]]
    terms = [(1.0, FunctionMetric(spec))] if callable(spec) else _terms(spec, unit)
    if costs is not None:
        if not any(isinstance(metric, Hamming) for _, metric in terms):
            raise UsageError("costs would have no effect: they need the metric hamming.")
        if any(isinstance(metric, Hamming) and metric.unit != "word" for _, metric in terms):
            raise UsageError("costs are between tags, so hamming needs unit=word.")
        cells = tuple((right, *cell) for right, row in costs.items() for cell in row.items())
        terms = [
            (weight, CostedHamming(metric.unit, cells) if isinstance(metric, Hamming) else metric)
            for weight, metric in terms
        ]
    return terms[0][1] if len(terms) == 1 and terms[0][0] == 1 else WeightedSum(tuple(terms))


def metric_names(spec: object) -> list[str]:
    """Those of a spec's terms, read without importing any. A function has none."""
    return [name for _, name, _ in _parsed(spec)] if isinstance(spec, str) else []


def _parsed(spec: str) -> list[tuple[str, str, dict[str, str]]]:
    """Each term's weight, name and options."""
    if "++" in spec:
        raise UsageError(f"Cannot read the metric {spec!r}. For chrF++, write chrf:word_order=2.")
    terms = []
    for term in re.split(r"(?<![\d.][eE])\+", spec):
        weight, times, rest = term.rpartition("*")
        name, options = parse_spec(rest)
        if times and name not in METRICS and parse_spec(weight)[0] in METRICS:
            raise UsageError(f"Put the weight first in {term.strip()!r}, as in 0.7*bleu+0.3*chrf.")
        terms.append((weight if times else "1", name, options))
    return terms


def _terms(spec: str, unit: str) -> list[tuple[float, Metric]]:
    return [
        (checked(f"The weight of {name}", weight, float), _term(name, options, unit))
        for weight, name, options in _parsed(spec)
    ]


def _term(name: str, options: dict[str, str], unit: str) -> Metric:
    name, code = find("metric", name, METRICS)
    if not is_path(name):
        return build(code, ({"unit": unit} if issubclass(code, Distance) else {}) | options, name)
    if options:
        raise UsageError(f"The metric {name} is a function, and takes no keys.")
    return FunctionMetric(code)
