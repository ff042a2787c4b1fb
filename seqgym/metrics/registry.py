"""The built-in metrics by name."""

from seqgym.metrics.base import Metric
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.distances import Edit, Exact, Hamming
from seqgym.metrics.from_nltk import Meteor, Nist
from seqgym.metrics.sacre import Chrf, Ter

METRICS: dict[str, type[Metric]] = {
    "bleu": Bleu,
    "chrf": Chrf,
    "ter": Ter,
    "meteor": Meteor,
    "nist": Nist,
    "edit": Edit,
    "hamming": Hamming,
    "exact": Exact,
}
