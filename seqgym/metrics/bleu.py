"""BLEU."""

import warnings
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

import regex
import sacrebleu

from seqgym.errors import UsageError, unknown
from seqgym.metrics.base import Detokenizer, PrefixScorer, References
from seqgym.metrics.compiled_bleu import TOKENIZERS, CompiledBleu
from seqgym.metrics.sacre import SacreMetric
from seqgym.settings import Bounds, NonNegative

_UNSEGMENTED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]")


@dataclass(frozen=True)
class Bleu(SacreMetric):
    """BLEU (Papineni et al. 2002), equal to sacrebleu's and compiled.

    The corpus score takes `tokenize` and `lowercase` from here. The other options shape the reward
    only, so that reported BLEU stays comparable.
    """

    name = "bleu"

    tokenize: str = "13a"
    lowercase: bool = False
    smooth_method: Literal["exp", "floor", "add-k", "none"] = "exp"
    smooth_value: NonNegative | None = None
    max_ngram_order: Annotated[int, Bounds(1, 30)] = 4
    effective_order: bool = True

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

    def prefix_scorer(self, references: References, tokenizer: Detokenizer) -> PrefixScorer:
        self.warn_if_unsegmented(references)
        if self.tokenize in TOKENIZERS and tokenizer.surfaces:
            return CompiledBleu(self, references, tokenizer)
        self.score("", [""])  # A tokenizer that cannot load fails now, not at the first reward.
        return super().prefix_scorer(references, tokenizer)

    def warn_if_unsegmented(self, references: References) -> None:
        sample = " ".join(texts[0] for texts in references[:: max(1, len(references) // 200)])
        characters = len(_UNSEGMENTED.findall(sample))
        is_unsegmented = characters > max(len(sample) / 3, 3 * len(sample.split()))
        if is_unsegmented and self.tokenize in ("13a", "intl", "none"):
            warnings.warn(
                f"The references look like Chinese or Japanese, which tokenize={self.tokenize} "
                "does not cut into words, so BLEU will be near 0. Use the metric "
                "bleu:tokenize=zh for Chinese, and bleu:tokenize=ja-mecab or bleu:tokenize=char "
                "for Japanese.",
                stacklevel=2,
            )
