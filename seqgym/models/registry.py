"""Models by name."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, cast

from seqgym.core import huggingface
from seqgym.core.errors import unknown
from seqgym.core.settings import build, parse_keys, parse_spec
from seqgym.data.pretrained import PretrainedTokenizer
from seqgym.data.tokenizers import Tokenizer
from seqgym.models.base import Model
from seqgym.models.conv import Conv
from seqgym.models.crf import Crf
from seqgym.models.hf import files as pretrained_files
from seqgym.models.hf.model import PretrainedModel
from seqgym.models.lstm import Lstm
from seqgym.models.transformer import Transformer

MODELS: dict[str, Any] = {"transformer": Transformer, "lstm": Lstm, "conv": Conv, "crf": Crf}
"""Each has a dataclass `Settings`, and is made from one of those and the two tokenizers."""


def parse_model(spec: str) -> dict[str, str]:
    """The table of `NAME` or `hf:NAME_OR_PATH`, which `:key=value,key=value` may follow."""
    if huggingface.is_pretrained(spec):
        name, *rest = re.split(r"(?<=.{3})[:,]\s*(?=\w+=)", spec, maxsplit=1)
        return {**parse_keys("".join(rest)), "name": name}
    name, keys = parse_spec(spec)
    return {"name": name, **keys}


@dataclass(frozen=True)
class Architecture:
    """All that is needed to make a model, but its tokenizers and the weights that it has learnt."""

    name: str
    settings: Any
    original: Path | None = field(default=None, compare=False)
    """A run's copy of the pretrained model, to be read in place of the one that is named."""

    @classmethod
    def from_table(cls, table: Mapping[str, Any], original: Path | None = None) -> "Architecture":
        keys = dict(table)
        name = keys.pop("name")
        if huggingface.is_pretrained(name):
            settings = build(pretrained_files.PretrainedSettings, keys, "Hugging Face model")
            return cls(name if original else huggingface.located(name), settings, original)
        if not (isinstance(name, str) and name in MODELS):
            raise unknown("model", name, [*MODELS, f"hf:{name if '/' in str(name) else 'NAME'}"])
        return cls(name, build(MODELS[name].Settings, keys, name))

    @property
    def is_pretrained(self) -> bool:
        return huggingface.is_pretrained(self.name)

    def to_table(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self.settings)}

    def make(self, source: Tokenizer, target: Tokenizer) -> Model:
        if not self.is_pretrained:
            return MODELS[self.name](self.settings, source, target)
        if not self.original:
            pretrained_files.require_own_tokenizers(self.name, source, target)
        network = pretrained_files.with_lora(self.load_original(), self.settings)
        return PretrainedModel(network, cast(PretrainedTokenizer, target), self.name)

    def load_original(self) -> Any:
        """The pretrained model as it was published."""
        if self.original:
            name = f"{huggingface.PREFIX}{self.original}"
            return pretrained_files.load_network(name, only_safetensors=True)
        return pretrained_files.load_network(self.name)
