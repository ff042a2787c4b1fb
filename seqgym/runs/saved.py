"""What a run folder holds, read without making its model."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqgym.core.errors import MissingExtraError, UsageError
from seqgym.core.plugins import is_path, not_given
from seqgym.core.settings import Count, build, checked, choose
from seqgym.data.examples import SPLITS
from seqgym.data.pretrained import keywords_of
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.policy import GlobalScores
from seqgym.games.source import imported_game, names_code
from seqgym.metrics.base import Metric
from seqgym.rewards.reports import EVAL_MEAN, PAID
from seqgym.rewards.specs import BUILT_IN, as_text, metric_names
from seqgym.runs import folder as files
from seqgym.runs.checkpoints import read_checkpoint
from seqgym.runs.tensors import Tensors, read_tensors, serialize

_METRICS = ("metric", "eval_metric")
_NOT_KEYWORDS = ("metric_function", "eval_metric_function", "wrapper")


def environment_in(config: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The id and the keywords in a stored configuration. What would import code is left out."""
    keywords = {key: value for key, value in config["env"].items() if key not in _NOT_KEYWORDS}
    for key in _METRICS:
        if any(map(is_path, metric_names(keywords.get(key)))):
            del keywords[key]
    if names_code(keywords.get("game")) and (game := imported_game(keywords.pop("game"))):
        keywords["game"] = game
    return keywords.pop("id"), keywords


def require_functions(
    place: object, config: Mapping[str, Any], keywords: Mapping[str, Any]
) -> None:
    """A function is not saved with a run, and another metric must not quietly stand in for it."""
    if (game := config["env"].get("game")) and "game" not in keywords:
        raise not_given("game", game, "game= to load, --game to evaluate, --env-options to train")
    for key in _METRICS:
        name = config["env"].get(f"{key}_function") or config["env"].get(key)
        if name and key not in keywords:
            raise UsageError(
                f"The {key} of {place} was a Python function ({name}), which is not saved with it. "
                f"Give it again, with --{key.replace('_', '-')} or in Python {key}=."
            )


def best_weights(result: Mapping[str, Any]) -> str:
    """`final`, unless the warm start beats it by the rule that chooses among checkpoints."""
    criterion = result.get("selected_by", PAID)
    sign = BUILT_IN.get(criterion, Metric).corpus_sign

    def merit(name: str) -> tuple[float, float]:
        scores = result[name]["valid"]
        return sign * scores[criterion], scores[EVAL_MEAN if EVAL_MEAN in scores else PAID]

    return max(["final", files.WARM_START], key=merit)


class SavedRun:
    """A run's settings, its tokenizers and one set of its weights."""

    def __init__(self, folder: str | os.PathLike, weights: str | None = None) -> None:
        """By default the `final` weights, or the `last` of a run that has not finished."""
        self.folder = Path(folder).expanduser().absolute()
        self.config = files.read_config(self.folder)
        """The content of `config.toml`."""
        self.is_finished = (self.folder / files.RESULT).is_file()
        self.weights = weights or ("final" if self.is_finished else "last")
        choose("weights", self.weights, {"best": None, **files.WEIGHTS})
        self._checkpoint: Tensors | None = None
        self._path = self.folder / files.CHECKPOINT
        self.result: dict[str, Any] = {}
        """The content of `result.json`; empty until the run has finished."""
        about = {} if self.is_finished else self._find_unfinished()
        with self._reading():
            if self.is_finished:
                self.result = files.parsed(self.folder / files.RESULT, json.loads)
                self.weights = best_weights(self.result) if weights == "best" else self.weights
                self._path = self.folder / files.WEIGHTS[self.weights]
                about = self.result[self.weights]
            self.tokenizers = files.read_tokenizers(self.folder, self.config)
            self.max_length = checked("max_length", self.config["env"]["max_length"], Count)
            self._hashes = {name: self.config["hashes"][name] for name in SPLITS}
            self.model_table = dict(self.config["model"])
            self.update: int = about["update"]
            """The update that gave the weights."""
            table = files.without_none(about.get("global_scores") or {})
            self.global_scores = build(GlobalScores, table, "global_scores") if table else None

    def __fspath__(self) -> str:
        return str(self.folder)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except MissingExtraError:
            raise
        except (AttributeError, OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
            reason = " ".join(str(error).split())[:300]
            raise UsageError(f"The run folder {self.folder} is damaged: {reason}") from error

    def _find_unfinished(self) -> dict[str, Any]:
        """Locate the weights, and return the notes that were saved with them."""
        warm_start = self.folder / files.WEIGHTS["warm_start"]
        checkpoint = read_checkpoint(self.folder) if self.weights == "last" else None
        if checkpoint and (checkpoint.notes["phase"] == files.AGENT or not warm_start.is_file()):
            if checkpoint.damage:
                warnings.warn(f"{checkpoint.damage} Reading the one before it.", stacklevel=2)
            if caveat := checkpoint.notes.get("caveat"):
                warnings.warn(f"The checkpoint in {self.folder} {caveat}", stacklevel=2)
            self._checkpoint = checkpoint.model  # It is kept, as the file may soon be replaced.
            return checkpoint.notes
        if self.weights in ("last", "warm_start") and warm_start.is_file():
            self._path = warm_start
            return read_tensors(warm_start)[1]
        wanted = self.weights.replace("best", "final")
        advice = "Use its last checkpoint, with --weights last or weights='last'. "
        raise UsageError(
            f"The run in {self.folder} has not finished, and has no {wanted} weights yet. "
            + advice * (self.weights != "last")
            + files.how_to_resume(self.folder, self.config)
        )

    def read_weights(self) -> Tensors:
        with self._reading():
            return self._checkpoint or read_tensors(self._path)[0]

    @property
    def weights_hash(self) -> str:
        with self._reading():
            content = serialize(self._checkpoint) if self._checkpoint else self._path.read_bytes()
        return hashlib.sha256(content).hexdigest()

    @property
    def environment(self) -> tuple[str, dict[str, Any]]:
        """The id and the keywords. `metric` is missing if it was a function."""
        return environment_in(self.config)

    def keywords_under(self, given: Mapping[str, Any], keeps_costs: bool = False) -> dict[str, Any]:
        """The environment's keywords, to be laid under those that are `given`.

        `costs` are part of the run's own metric, and go with it.
        """
        keywords = self.environment[1]
        require_functions(self.folder, self.config, keywords | dict(given))
        keeps_costs |= "metric" not in given
        own = [self.config["env"].get(key) for key in ("metric", "metric_function")]
        if given.get("metric") and as_text(given["metric"]) not in own:
            keywords.pop("reward_model_version", None)
        return {key: value for key, value in keywords.items() if keeps_costs or key != "costs"}

    def require_tokenizers(self, source: Tokenizer, target: Tokenizer) -> None:
        if self.tokenizers != (source, target):
            prompt = getattr(self.tokenizers[0], "prompt", None)
            chat = " and ".join(f"{k}={v}" for k, v in keywords_of(*self.tokenizers).items())
            raise UsageError(
                f"The tokenizers of {self.folder} ({self.environment[0]}) are not this "
                "environment's. Starting from a run needs the same tokenizer as it had, and "
                + (f"its prompt {prompt!r}, with {chat}." if prompt else "the same training data.")
            )
