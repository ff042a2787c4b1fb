"""Models by name."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from seqgym.data.tokenizers import Tokenizer
from seqgym.models.base import Model
from seqgym.models.transformer import Transformer
from seqgym.settings import build, choose

MODELS: dict[str, Any] = {"transformer": Transformer}
"""Each has a dataclass `Settings`, and is made from one of those and the two tokenizers."""


@dataclass(frozen=True)
class Architecture:
    """All that is needed to make a model, but its tokenizers and weights."""

    name: str
    settings: Any

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> "Architecture":
        keys = dict(table)
        name = keys.pop("name")
        return cls(name, build(choose("model", name, MODELS).Settings, keys, name))

    def to_table(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self.settings)}

    def make(self, source: Tokenizer, target: Tokenizer) -> Model:
        return MODELS[self.name](self.settings, source, target)
