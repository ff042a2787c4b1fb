"""From the keyword `metric` to the reward of an episode."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.core.plugins import find, is_path
from seqgym.core.settings import build, checked, parse_spec
from seqgym.metrics.base import Metric
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.costs import Costs
from seqgym.metrics.distances import CostedHamming, Distance, Hamming
from seqgym.metrics.registry import METRICS
from seqgym.rewards.checker import Checker
from seqgym.rewards.diagnostic import Return
from seqgym.rewards.function import as_metric
from seqgym.rewards.models import Classifier, Embedding
from seqgym.rewards.pass_at import PREFIX, PassAt
from seqgym.rewards.sums import summed

BUILT_IN: dict[str, type[Metric]] = METRICS | {
    each.name: each for each in (Classifier, Embedding, Checker, Return)
}
_Defaults = dict[type, dict[str, str]]
Spec = str | Callable | Sequence
"""In a list, each item is a string or a function, or a pair of a weight and one of those."""


def make_metric(
    spec: Spec, unit: str = "word", costs: Costs | None = None, tokenize: str = "13a"
) -> Metric:
    """From `bleu:tokenize=zh`, `0.7*bleu+0.3*chrf`, a function, its dotted path, or a list to sum.

    `unit` is the default of the distances, `tokenize` that of BLEU, and `costs` are for `hamming`.
    """
    defaults: _Defaults = {Distance: {"unit": unit}, Bleu: {"tokenize": tokenize}}
    terms = [
        (outer * weight, metric)
        for outer, item in _items(spec)
        for weight, metric in (
            [(1.0, as_metric(item))] if callable(item) else _terms(item, defaults)
        )
    ]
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
    return summed(terms)


def metric_names(spec: object) -> list[str]:
    """Those of a spec's terms, read without importing any. A function has none."""
    texts = [] if spec is None else [item for _, item in _items(spec) if isinstance(item, str)]
    return [name for text in texts for _, name, _ in _parsed(text)]


def as_text(spec: Spec) -> str:
    """For a run's record. Unless it has a function in it, it reads back as the same metric."""
    if isinstance(spec, str):
        return spec
    terms = []
    for outer, item in _items(spec):
        if callable(item):
            terms.append((outer, as_metric(item).display_name))
            continue
        for weight, name, options in _parsed(item):
            keys = ",".join(f"{key}={value}" for key, value in options.items())
            terms.append((outer * float(weight), f"{name}:{keys}".rstrip(":")))
    return "+".join(text if weight == 1 else f"{weight!r}*{text}" for weight, text in terms)


def _items(spec: Any) -> list[tuple[float, str | Callable]]:
    items = []
    for item in spec if isinstance(spec, list | tuple) else [spec]:
        is_pair = isinstance(item, list | tuple) and len(item) == 2
        weight, term = item if is_pair else (1.0, item)
        if not (isinstance(term, str) or callable(term)):
            raise UsageError(
                f"Cannot read {item!r} as a term of the metric. Write a list such as "
                '[my_function, (0.5, "chrf")], with each weight first.'
            )
        items.append((checked("A term's weight", weight, float), term))
    if not items:
        raise UsageError("The list of metrics is empty.")
    return items


def _parsed(spec: str) -> list[tuple[str, str, dict[str, str]]]:
    """Each term's weight, name and options."""
    if "++" in spec:
        raise UsageError(f"Cannot read the metric {spec!r}. For chrF++, write chrf:word_order=2.")
    if re.search(r"\w\s+-\s*[\d.]+\s*\*", spec):
        raise UsageError(f"Cannot read the metric {spec!r}. To subtract, write bleu + -0.1*exact.")
    terms = []
    for term in re.split(r"(?<![\d.][eE])\+", spec):
        weight, times, rest = term.rpartition("*")
        name, options = parse_spec(rest)
        if times and name not in BUILT_IN and parse_spec(weight)[0] in BUILT_IN:
            raise UsageError(f"Put the weight first in {term.strip()!r}, as in 0.7*bleu+0.3*chrf.")
        terms.append((weight if times else "1", name, options))
    return terms


def _terms(spec: str, defaults: _Defaults) -> list[tuple[float, Metric]]:
    return [
        (checked(f"The weight of {name}", weight, float), _term(name, options, defaults))
        for weight, name, options in _parsed(spec)
    ]


def _term(name: str, options: dict[str, str], defaults: _Defaults) -> Metric:
    if re.fullmatch(r"[\w.-]+/[\w.-]+", name):
        raise UsageError(f"For a reward model, write the metric classifier:model={name}.")
    if name.startswith(PREFIX):
        if "k" in options:
            raise UsageError(f"{name} has its k in its name: leave out the key.")
        return build(PassAt, options | {"k": name.removeprefix(PREFIX)}, name)
    name, code = find("metric", name, BUILT_IN)
    if not is_path(name):
        usual = next((keys for kind, keys in defaults.items() if issubclass(code, kind)), {})
        return build(code, usual | options, name)
    if options:
        raise UsageError(f"The metric {name} is a function, and takes no keys.")
    return as_metric(code)
