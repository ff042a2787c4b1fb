"""Questions from a generator of the `reasoning-gym` package, each with its checker."""

import io
import json
import math
import random
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from decimal import Decimal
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

_FULL = 1 - 1e-6
"""A checker that adds up shares may fall short of 1 by rounding."""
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
    unguarded: bool = False
    """Take the package as it is, with checkers that pay for junk and questions that may vary."""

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
                    "checker": partial(_score if self.unguarded else _strict_score, dataset, entry),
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
        if name in _ORDERED_BY_HASH and sys.flags.hash_randomization and not self.unguarded:
            raise UsageError(
                f"reasoning-gym's {name} gives other questions in each process. Set the variable "
                "PYTHONHASHSEED=0 before Python starts."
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
    """A checker may raise anything on an answer that it cannot parse, which is a wrong one."""
    try:
        score = float(dataset.score_answer(answer, entry))
    except Exception:
        return 0.0
    return score if math.isfinite(score) else 0.0


def _strict_score(dataset: Any, entry: dict[str, Any], answer: str) -> float:
    """A right answer with junk around it earns its share of the text, as in the default checker."""

    def is_right(text: str) -> bool:
        return _score(dataset, entry, text) >= _FULL

    def margins(text: str) -> tuple[str, str]:
        """What can be cut from each end of a right text, and leave it right."""
        end = next((n for n in range(1, len(text)) if is_right(text[:n])), len(text))
        start = next((n for n in range(end - 1, 0, -1) if is_right(text[n:end])), 0)
        return text[:start], text[end:]

    score, reference = _score(dataset, entry, answer), clean(str(entry["answer"]))
    answer = answer.strip()
    if score < _FULL or not answer or answer == reference or _same_number(answer, reference):
        return score
    if "nan" in "".join(answer.lower().split()) and is_right("nan"):  # No distance exceeds NaN.
        return 0.0
    probes = [f"{answer}q", f"{answer} q", f"{answer} ?", f"q {answer}"]
    if not (answer.lower().startswith(reference.lower()) or any(map(is_right, probes))):
        return score  # The checker reads all of it, so it is another right answer.
    before, after = margins(answer)
    own = margins(reference) if is_right(reference) else ("", "")  # Such as its full stop.
    junk = before.removesuffix(own[0]) + after.removeprefix(own[1])
    return score * (1 - len(junk) / len(answer))


def _same_number(first: str, second: str) -> bool:
    try:
        return Decimal(first) == Decimal(second)
    except ArithmeticError:
        return False


@contextmanager
def _global_generator_seeded() -> Iterator[None]:
    """A generator may draw from it, whatever seed it was given."""
    state = random.getstate()
    random.seed(0)
    try:
        yield
    finally:
        random.setstate(state)
