"""The metrics of text against references, by name."""

from seqgym.metrics.base import Metric
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.distances import Edit, Exact, Hamming
from seqgym.metrics.from_nltk import Meteor, Nist
from seqgym.metrics.rouge import Rouge
from seqgym.metrics.sacre import Chrf, Ter

METRICS: dict[str, type[Metric]] = {
    each.name: each for each in (Bleu, Chrf, Ter, Meteor, Nist, Rouge, Edit, Hamming, Exact)
}
