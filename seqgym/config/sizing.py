"""Defaults that follow from a user's corpus: the model, the warm start, and what is too long."""

import math
import warnings
from dataclasses import replace
from itertools import compress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.data.task import Task, with_margin
from seqgym.data.tokenizers import CharTokenizer
from seqgym.data.word_lists import word_list_sides
from seqgym.decoding.text import LONGEST_SOURCE

_NEVER_TOO_LONG = 256
_TOKENS_IN_BATCH = 1000
_SHARE_OF_UPDATES = 0.45
_MODELS = {  # For at least so many tokens of references.
    0: {"width": 128, "dropout": 0.3},
    200_000: {"width": 128, "dropout": 0.1},
    4_000_000: {"width": 256, "decoder_layers": 3, "dropout": 0.1},
}
_WORD_LISTS = {  # For at least so many words: an LSTM's width and dropout, the rate, weight decay.
    0: (64, 0.3, 2e-2, 0.5),
    3000: (96, 0.2, 1.5e-2, 0.25),
}


def sized_recipe(task: Task, labelled: int | str) -> dict[str, Any]:
    """The table that is laid over the model and the warm start of `mle`'s recipe."""
    places = task.labelled_rows(labelled)
    lengths = task.targets("train").lengths[places].clip(max=task.max_length)
    tokens = int(lengths.sum())
    # Long sources with short outputs, as in summaries, must fit in memory too.
    length = max(lengths.mean(), task.sources("train").lengths[places].mean() / 4)
    model = _MODELS[max(least for least in _MODELS if least <= tokens)]
    warm_start = {
        "updates": 100 * math.ceil(0.07 * math.sqrt(tokens)),
        "max_epochs": 100,
        "batch_size": 2 ** min(7, max(2, round(math.log2(_TOKENS_IN_BATCH / length)))),
        "learning_rate": 3e-3 * 128 / model["width"],
    }
    tokenizers = task.source_tokenizer, task.target_tokenizer
    is_spelt = any(isinstance(each, CharTokenizer) for each in tokenizers)
    is_word_list = is_spelt and word_list_sides(task.corpus)
    start = _word_list_start(len(places)) if is_word_list else _text_start(model, warm_start)
    return {"model": model, "warm_start": warm_start, "default_start": start}


def _text_start(model: dict[str, Any], general: dict[str, Any]) -> dict[str, Any]:
    """A lighter transformer, which Muon trains in fewer updates than the `general` warm start."""
    width, updates = model["width"], 10 * math.ceil(_SHARE_OF_UPDATES * general["updates"] / 10)
    lighter = {"positions": "rotary", "encoder_layers": 2, "feedforward": 2 * width}
    warm_start = {
        "updates": updates,
        "batch_size": general["batch_size"],
        "optimizer": "muon",
        "learning_rate": 8e-3 * 128 / width,
        "decay": 0.9,
        "weight_decay": min(0.45, round(600 / updates, 2)),
        "evaluations": 4,
    }
    return {
        "model": lighter | {"dropout": round(model["dropout"] - 0.1, 1)},
        "warm_start": warm_start,
    }


def _word_list_start(words: int) -> dict[str, Any]:
    width, dropout, rate, decay = _WORD_LISTS[max(least for least in _WORD_LISTS if least <= words)]
    warm_start = {
        "updates": 100 * round(1.3 * words ** (1 / 3)),
        "batch_size": 32,
        "optimizer": "muon",
        "learning_rate": rate,
        "weight_decay": decay,
        "evaluations": 5,
    }
    return {"model": {"name": "lstm", "width": width, "dropout": dropout}, "warm_start": warm_start}


def without_outliers(task: Task, max_length: int | None) -> Task:
    """The task less the training examples that would cost more than all the rest of a batch.

    `max_length` is the user's, and nothing within it is left out. Given the resulting one, this
    leaves out the same examples, which a resumed run relies on.
    """
    for split in ("valid", "test"):
        lengths = task.sources(split).lengths
        if lengths.max() > LONGEST_SOURCE:
            raise UsageError(
                f"A source in the {split} split has {lengths.max():,} tokens, and the limit is "
                f"{LONGEST_SOURCE:,}. Evaluation drops nothing, so shorten or remove it: "
                f"{task.split(split)[lengths.argmax()].source[:80]!r}."
            )
    sources, targets = task.sources("train").lengths, task.targets("train").lengths
    needed = max_length or min(task.max_length, _held_out_cap(task))
    most = max(_bound(targets), needed)
    cap = task.max_length
    if cap > most:
        cap = min(most, max(needed, with_margin(int(targets[targets <= most].max()))))
    most_read = min(LONGEST_SOURCE, max(_bound(sources), cap))
    is_kept = (targets <= most) & (sources <= most_read)
    if is_kept.all():
        return task if cap == task.max_length else replace(task, max_length=cap)
    if not is_kept.any():
        raise UsageError(f"Every training source has more than {LONGEST_SOURCE:,} tokens.")
    warnings.warn(
        f"Training leaves out {np.count_nonzero(~is_kept):,} of {len(is_kept):,} examples for "
        f"their length: over {most_read:,} tokens in the source or {most:,} in the reference. "
        f"Raise max_length (--max-length) to keep them. The first is "
        f"{task.split('train')[is_kept.argmin()].source[:60]!r}.",
        stacklevel=2,
    )
    return task.training_on(compress(task.split("train"), is_kept), cap)


def _held_out_cap(task: Task) -> int:
    """The cap that valid and test need. One in a hundred of their references may be an outlier."""
    splits = (task.row_targets(split).lengths for split in ("valid", "test"))
    return with_margin(max(int(each[each <= _bound(each, "higher")].max()) for each in splits))


def _bound(lengths: NDArray[np.int64], method: Literal["lower", "higher"] = "lower") -> int:
    return max(_NEVER_TOO_LONG, 4 * int(np.percentile(lengths, 99, method=method)))
