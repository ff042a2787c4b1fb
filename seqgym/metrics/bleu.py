"""BLEU."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

import sacrebleu

from seqgym.core.errors import UsageError, unknown
from seqgym.core.settings import Bounds, NonNegative
from seqgym.metrics import score_kernels
from seqgym.metrics.base import Detokenizer, PrefixScorer, References
from seqgym.metrics.compiled import TOKENIZERS, CompiledScorer, KernelSpec, Tokenization
from seqgym.metrics.sacre import SacreMetric


@dataclass(frozen=True)
class Bleu(SacreMetric):
    """BLEU (Papineni et al. 2002), equal to sacrebleu's and compiled.

    The corpus score takes `tokenize` and `lowercase` from here. The other options shape the reward
    only, so that reported BLEU stays comparable.
    """

    name = "bleu"

    tokenize: str = "13a"
    """The sacrebleu tokenizer. By default the environment's `bleu_tokenize`."""
    lowercase: bool = False
    """Ignore case."""
    smooth_method: Literal["exp", "floor", "add-k", "none"] = "exp"
    """sacrebleu's smoothing. It shapes the reward, and not corpus BLEU."""
    smooth_value: NonNegative | None = None
    """The constant of `floor` or `add-k` smoothing. By default sacrebleu's."""
    max_ngram_order: Annotated[int, Bounds(1, score_kernels.MOST_ORDERS)] = 4
    """The longest n-grams in the reward. Corpus BLEU keeps 4."""
    effective_order: bool = True
    """Leave out of the reward the orders that the output is too short for."""

    def __post_init__(self) -> None:
        if self.tokenize not in sacrebleu.BLEU.TOKENIZERS:
            raise unknown("BLEU tokenizer", self.tokenize, sacrebleu.BLEU.TOKENIZERS)
        if self.smooth_value is not None and self.smooth_method not in ("floor", "add-k"):
            raise UsageError("smooth_value needs smooth_method=floor or smooth_method=add-k.")
        if self.smooth_method == "floor" and (self.smooth_value or 0) > 1:
            raise UsageError("With smooth_method=floor, smooth_value must be at most 1.")

    def _new_scorer(self, *, corpus: bool) -> Any:
        options = asdict(self)
        if corpus:
            options = {"tokenize": self.tokenize, "lowercase": self.lowercase}
        try:
            return sacrebleu.BLEU(force=True, **options)
        except (ImportError, OSError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise UsageError(f"sacrebleu cannot load tokenize={self.tokenize}: {reason}") from error

    @property
    def _counting_scorer(self) -> Any:
        return self._corpus_scorer if self.max_ngram_order == 4 else self._scorer

    def prefix_scorer(self, references: References, tokenizer: Detokenizer) -> PrefixScorer:
        if self.tokenize in TOKENIZERS and tokenizer.surfaces:
            tokenization = Tokenization(self.tokenize, self.lowercase)
            return CompiledScorer(self, references, tokenizer, tokenization, self._kernel_spec())
        self.score("", [""])  # A tokenizer that cannot load fails now, not at the first reward.
        return super().prefix_scorer(references, tokenizer)

    def _kernel_spec(self) -> KernelSpec:
        value, order = self.smooth_value, self.max_ngram_order
        if value is None:
            value = sacrebleu.BLEU.SMOOTH_DEFAULTS[self.smooth_method] or 0
        smoothing = score_kernels.SMOOTHING.index(self.smooth_method)
        options = (order, smoothing, float(value), self.effective_order)
        return KernelSpec(score_kernels.bleu, options, 1 + order, 0, 2 * order)
