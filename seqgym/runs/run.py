"""A run with its model, opened from its folder."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import torch

from seqgym.core.devices import choose_device
from seqgym.core.errors import UsageError
from seqgym.core.plugins import explained
from seqgym.core.settings import Count, checked
from seqgym.core.storage import folder_written_atomically
from seqgym.data.examples import SPLITS, SplitName, clean
from seqgym.decoding.beam import search_name
from seqgym.decoding.policy import Policy
from seqgym.decoding.text import decode_texts
from seqgym.envs.config import parse_keywords
from seqgym.models.hf.files import export
from seqgym.models.hf.model import PretrainedModel
from seqgym.models.own import OwnModel
from seqgym.models.registry import Architecture
from seqgym.rewards.function import MetricFunction
from seqgym.runs import folder as files
from seqgym.runs.saved import SavedRun
from seqgym.runs.scoring import evaluate


class Run(SavedRun):
    """A trained decoder. Decoding needs only its folder; evaluating needs the data too."""

    def __init__(
        self,
        folder: str | os.PathLike,
        weights: str | None = "final",
        device: str = "auto",
        model: Any = None,
    ) -> None:
        """`model` is the user's own again, since a folder imports no code."""
        super().__init__(folder, weights)
        target, original = choose_device(device), self.folder / files.PRETRAINED
        self.architecture = Architecture.stored(self.model_table, original, model, self.folder)
        state = self.read_weights()
        # What goes wrong in a user's model is no damage to the folder.
        errors = self._reading() if self.architecture.code is None else explained()
        with errors, torch.random.fork_rng([]):
            made = self.architecture.make(*self.tokenizers)
        try:
            made.load_state_dict(state)
        except RuntimeError as error:
            raise UsageError(
                f"The weights in {self.folder} do not fit the model {self.architecture.name}, so "
                f"one of the two is changed or damaged: {' '.join(str(error).split())[:300]}"
            ) from error
        self.policy = Policy(
            made.to(target), self.tokenizers[1], self.max_length, global_scores=self.global_scores
        )
        self.model = made.module if isinstance(made, OwnModel) else made
        """The torch module. For a model of the user's, an instance of that class."""

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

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
        with explained():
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
        with explained():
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
