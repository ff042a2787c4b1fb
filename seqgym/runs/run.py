"""A finished run, opened from its folder."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import torch

from seqgym.core.devices import choose_device
from seqgym.core.errors import MissingExtraError, UsageError
from seqgym.core.settings import Count, build, checked, choose
from seqgym.core.storage import folder_written_atomically
from seqgym.data.examples import SPLITS, SplitName, clean
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.beam import search_name
from seqgym.decoding.policy import GlobalScores, Policy
from seqgym.decoding.text import decode_texts
from seqgym.envs.config import parse_keywords
from seqgym.metrics.registry import MetricFunction
from seqgym.models.hf.files import export
from seqgym.models.hf.model import PretrainedModel
from seqgym.models.registry import Architecture
from seqgym.rewards.function import naming_the_example
from seqgym.runs import folder as files
from seqgym.runs.tensors import read_tensors
from seqgym.training.evaluation import evaluate


class Run:
    """A trained decoder. Decoding needs only its folder; evaluating needs the data too."""

    def __init__(
        self, folder: str | os.PathLike, weights: str = "final", device: str = "auto"
    ) -> None:
        self.folder = Path(folder).expanduser().absolute()
        self.config = files.read_config(self.folder)
        """The content of `config.toml`."""
        self._weights = self.folder / choose("weights", weights, files.WEIGHTS)
        if not (self.folder / files.RESULT).is_file():
            advice = files.how_to_resume(self.folder, self.config)
            raise UsageError(f"The run in {self.folder} has not finished. {advice}")
        target = choose_device(device)
        try:
            self.result: dict[str, Any] = files.parsed(self.folder / files.RESULT, json.loads)
            """The content of `result.json`."""
            self.tokenizers = files.read_tokenizers(self.folder, self.config)
            self.architecture = Architecture.from_table(
                self.config["model"], self.folder / files.PRETRAINED
            )
            with torch.random.fork_rng([]):
                self.model = self.architecture.make(*self.tokenizers)
            self.model.load_state_dict(read_tensors(self._weights)[0])
            max_length = checked("max_length", self.config["env"]["max_length"], Count)
            table = self.result[weights].get("global_scores")
            scores = None if table is None else build(GlobalScores, table, "global_scores")
            self._hashes = {name: self.config["hashes"][name] for name in SPLITS}
        except MissingExtraError:
            raise
        except (AttributeError, OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
            reason = " ".join(str(error).split())[:300]
            raise UsageError(f"The run folder {self.folder} is damaged: {reason}") from error
        self.policy = Policy(
            self.model.to(target), self.tokenizers[1], max_length, global_scores=scores
        )

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def environment(self) -> tuple[str, dict[str, Any]]:
        """The id and the keywords. `metric` is missing if it was a function."""
        keywords = dict(self.config["env"])
        keywords.pop("metric_function", None)
        return keywords.pop("id"), keywords

    def keywords_under(self, metric: object) -> dict[str, Any]:
        """The environment's, if `metric` is to replace its own, of which `costs` are a part.

        A function is not saved with the run, and BLEU must not quietly stand in for it.
        """
        if metric is None and "metric" not in self.config["env"]:
            raise UsageError(
                f"The metric of {self.folder} was a Python function, which is not saved with it. "
                "Give it again with metric=, or name another, as in --metric bleu."
            )
        keywords = self.environment[1]
        return {k: v for k, v in keywords.items() if metric is None or k != "costs"}

    def require_tokenizers(self, source: Tokenizer, target: Tokenizer) -> None:
        if self.tokenizers != (source, target):
            prompt = getattr(self.tokenizers[0], "prompt", None) and self.config["env"]["prompt"]
            raise UsageError(
                f"The tokenizers of {self.folder} ({self.environment[0]}) are not this "
                "environment's. Starting from a run needs the same tokenizer as it had, and "
                + (f"its prompt {prompt!r}." if prompt else "the same training data.")
            )

    @property
    def weights_hash(self) -> str:
        return hashlib.sha256(self._weights.read_bytes()).hexdigest()

    def search(self, beam: int | None = None) -> str:
        """How it decodes with that beam: `greedy`, `beam 4` or `Viterbi`."""
        return search_name(self.policy, beam)

    def decode(self, sources: Iterable[str], beam: int | None = None) -> list[str]:
        """One output for each source; a blank source gives a blank output.

        By default the search is the one that gave the run's scores: for most agents, greedy.
        """
        is_list = isinstance(sources, Iterable) and not isinstance(sources, str)
        texts = list(sources) if is_list else []
        if not (is_list and all(isinstance(text, str) for text in texts)):
            raise UsageError('decode takes a list of strings, such as ["first", "second"].')
        beam = checked("beam", beam, Count | None)
        filled = [text for text in texts if clean(text)]
        tokenizer = self.tokenizers[0]
        if unread := [text for text in filled if tokenizer.unknown_id in tokenizer.encode(text)]:
            warnings.warn(
                f"{len(unread)} of {len(filled)} sources have characters or words that the model "
                f"has never seen and cannot read, such as {unread[0][:80]!r}.",
                stacklevel=2,
            )
        outputs = iter(decode_texts(self.policy, tokenizer, filled, beam))
        return [next(outputs) if clean(text) else "" for text in texts]

    def evaluate(
        self,
        split: SplitName = "test",
        beam: int | None = None,
        eval_examples: int | Literal["all"] | None = None,
        metric: str | MetricFunction | None = None,
        data: str | os.PathLike | Iterable | None = None,
    ) -> dict[str, Any]:
        """The scores of a split, laid out as in `result.json`.

        `beam`, `eval_examples` and `metric` are by default the run's. `data` is where that now is,
        or the rows again if they were in memory.
        """
        split, beam = checked("split", split, SplitName), checked("beam", beam, Count | None)
        limit = self.config.get("eval_examples") if eval_examples is None else eval_examples
        limit = checked("eval_examples", limit, Count | Literal["all"] | None)
        given = {k: v for k, v in {"metric": metric, "data": data}.items() if v is not None}
        keywords, source = parse_keywords(self.keywords_under(metric) | given)
        corpus = source.read()
        for name in SPLITS if split == "all" else [split]:
            if corpus.hashes[name] != self._hashes[name]:
                raise UsageError(
                    f"The {name} split is not the one that {self.folder} was trained with. "
                    "Restore the data, or use `seqgym decode` for new text."
                )
        examples = corpus.splits[split][: None if limit == "all" else limit]
        with naming_the_example():
            scoring = keywords.scoring()
            return evaluate(self.policy, self.tokenizers[0], examples, split, scoring, beam).scores

    def export(self, folder: str | os.PathLike) -> Path:
        """Write the model and its tokenizer to a new folder, which `from_pretrained` loads."""
        if not isinstance(self.model, PretrainedModel):
            raise UsageError(
                f"The model of {self.folder} is seqgym's own {self.architecture.name}, which "
                "transformers cannot load. Only a run trained with --model hf:... is exported."
            )
        out = Path(folder).expanduser().absolute()
        files.check_free(out, called="folder")
        try:
            with folder_written_atomically(out) as partial:
                export(self.model, self.policy.max_length, partial)
        except OSError as error:
            raise UsageError(f"Cannot write to {out}: {error.strerror}.") from None
        return out
