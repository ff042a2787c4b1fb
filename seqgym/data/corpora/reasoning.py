"""Questions from a generator of the `reasoning-gym` package, each with its checker."""

import io
import json
import os
import random
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from seqgym.core.errors import UsageError, import_extra, unknown
from seqgym.core.settings import (
    Bounds,
    choose,
    key_names,
    parse_spec,
)
from seqgym.data.examples import Corpus, CorpusSource, Example, clean, with_columns

# These iterate over sets of strings, as of reasoning-gym 0.1.25.
_ORDERED_BY_HASH = (
    *("isomorphic_strings", "knight_swap", "polynomial_multiplication"),
    *("ransom_note", "word_ladder"),
)


@dataclass(frozen=True)
class Reasoning(CorpusSource):
    task: str = "spell_backward"
    """A generator's name, then any of its keys, as in `chain_sum:max_terms=3 max_digits=2`."""
    size: Annotated[int, Bounds(3, 1_000_000)] = 2500
    """How many questions are generated, for all three splits. Repeats are left out."""

    def read(self) -> Corpus:
        with redirect_stdout(io.StringIO()), _global_generator_seeded():  # Some print progress.
            dataset = self._dataset()
            entries = {clean(entry["question"]): entry for entry in dataset}
        # A few tasks have many right answers, and give none.
        has_answers = all(entry["answer"] is not None for entry in entries.values())
        examples = [
            with_columns(
                Example(question, (clean(str(entry["answer"])),) if has_answers else ()),
                {
                    "answer": entry["answer"],
                    "metadata": entry["metadata"],
                    "checker": partial(_score, dataset, entry),
                },
            )
            for question, entry in entries.items()
        ]
        return Corpus.from_files({"train": examples})

    def _dataset(self) -> Any:
        factory = import_extra(
            "reasoning_gym.factory", "reasoning", "Reasoning-v0 needs reasoning-gym"
        )
        name, texts = parse_spec(re.sub(r"\s+(?=\w+=)", ",", self.task))
        _, config = choose("task", name, factory.DATASETS)
        if name in _ORDERED_BY_HASH and os.environ.get("PYTHONHASHSEED", "random") == "random":
            warnings.warn(
                f"reasoning-gym's {name} gives other questions in each process. To resume, "
                "evaluate or compare runs on it, set the variable PYTHONHASHSEED=0 first.",
                stacklevel=2,
            )
        known = [key for key in key_names(config) if key != "size"]
        keys: dict[str, Any] = {"seed": 0, "size": self.size}
        for key, text in texts.items():
            if key not in known:
                raise unknown(f"{name} key", key, known)
            keys[key] = text
            with suppress(ValueError):
                keys[key] = json.loads(text.replace("True", "true").replace("False", "false"))
        try:
            return factory.create_dataset(name, **keys)
        except (AssertionError, TypeError, ValueError) as error:
            raise UsageError(f"reasoning-gym cannot make the task {self.task}: {error}") from error


def _score(dataset: Any, entry: dict[str, Any], answer: str) -> float:
    """A few checkers raise on an answer that they cannot parse, which is a wrong one."""
    try:
        return dataset.score_answer(answer, entry)
    except (AttributeError, LookupError, TypeError, ValueError):
        return 0.0


@contextmanager
def _global_generator_seeded() -> Iterator[None]:
    """A generator may draw from it, whatever seed it was given."""
    state = random.getstate()
    random.seed(0)
    try:
        yield
    finally:
        random.setstate(state)
