"""Models by name, and all that is needed to make one."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from torch import nn

from seqgym import huggingface
from seqgym.core.errors import UsageError, unknown
from seqgym.core.parts import Part, to_table
from seqgym.core.plugins import find, is_path, is_same_part, not_given
from seqgym.core.settings import build, parse_keys, parse_spec
from seqgym.data.pretrained import PretrainedTokenizer
from seqgym.data.tokenizers import Tokenizer
from seqgym.models import own
from seqgym.models.base import Model
from seqgym.models.conv import Conv
from seqgym.models.crf import Crf
from seqgym.models.hf import files as hf_files
from seqgym.models.hf.model import PretrainedModel
from seqgym.models.lstm import Lstm
from seqgym.models.markov import Markov
from seqgym.models.table import Table
from seqgym.models.transformer import Transformer

MODELS: dict[str, Any] = {
    "transformer": Transformer,
    "lstm": Lstm,
    "conv": Conv,
    "crf": Crf,
    "markov": Markov,
    "table": Table,
}
"""Each has a dataclass `Settings`, and is made from one of those and the two tokenizers."""


def parse_model(spec: Any) -> dict[str, Any]:
    """The table of a model that a user gives. If the model is the user's own, it is imported.

    The spec is `NAME`, `hf:NAME_OR_PATH` or a dotted path, which `:key=value,key=value` may
    follow; or a class or module; or a table with any of those as its `name`.
    """
    if isinstance(spec, Mapping):
        keys = {key: value for key, value in spec.items() if key != "name"}
        if keys and isinstance(spec.get("name"), nn.Module):
            raise UsageError("A module that is made already takes no keys: give its class.")
        return (parse_model(spec["name"]) if "name" in spec else {}) | keys
    if isinstance(spec, Part):
        return {"name": spec}
    if huggingface.is_pretrained(spec):
        name, *rest = re.split(r"(?<=.{3})[:,]\s*(?=\w+=)", spec, maxsplit=1)
        return {**parse_keys("".join(rest)), "name": huggingface.located(name)}
    name, keys = parse_spec(spec) if isinstance(spec, str) else (spec, {})
    if isinstance(name, str) and (not is_path(name) or "/" in name) and name not in MODELS:
        raise unknown("model", name, [*MODELS, f"hf:{name if '/' in name else 'NAME'}"])
    name, code = find("model", name, MODELS)
    return {"name": Part(name, code, {}) if is_path(name) else name, **keys}


def overlay_model(below: Mapping[str, Any], above: Mapping[str, Any]) -> dict[str, Any]:
    """One table of a model over another. Another model's keys do not carry over."""
    old, new = below.get("name"), above.get("name", below.get("name"))
    old_name = old.name if isinstance(old, Part) else old
    if isinstance(new, Part) and old_name and is_same_part(old_name, new.name, new.code):
        return {**below, **above, "name": replace(new, name=old_name)}
    return {**(below if new == old else {}), **above}


@dataclass(frozen=True)
class Architecture:
    """All that is needed to make a model, but its tokenizers and its trained weights."""

    name: str
    keys: Mapping[str, Any] = field(hash=False)
    original: Path | None = field(default=None, compare=False)
    """A run's copy of the pretrained model, to be read in place of the one that is named."""
    code: Any = field(default=None, compare=False)
    """The user's class or module."""

    @classmethod
    def from_table(cls, table: Mapping[str, Any], original: Path | None = None) -> "Architecture":
        """It imports nothing, so the table may be a stored one."""
        keys = dict(table)
        name, code = keys.pop("name"), None
        if isinstance(name, Part):
            code, name = name.code, name.name
            if isinstance(code, nn.Module):  # Any keys are those of the stored run that it fits.
                return cls(name, keys, original, code)
            settings = own.settings_of(name, code)
        elif huggingface.is_pretrained(name):
            settings = hf_files.PretrainedSettings
        elif is_path(name):
            raise not_given("model", name, f"--model {name}, or in Python model=")
        elif name in MODELS:
            settings = MODELS[name].Settings
            keys = {key: value for key, value in keys.items() if value is not None}
        else:
            raise unknown("model", name, MODELS)
        owner = "Hugging Face model" if huggingface.is_pretrained(name) else name
        return cls(name, to_table(build(settings, keys, owner)), original, code)

    @classmethod
    def stored(
        cls, table: Mapping[str, Any], original: Path | None, given: Any, place: object
    ) -> "Architecture":
        """That of trained weights, which are in `place`. `given` is the user's own model again."""
        if given is None:
            return cls.from_table(table, original)
        architecture = cls.from_table(overlay_model(table, parse_model(given)), original)
        architecture.require_same(table, place)
        return architecture

    def require_same(self, table: Mapping[str, Any], place: object) -> None:
        """Refuse to stand for the stored `table`, if that is of another model or shape."""
        # A built-in model's key that the table lacks has its default.
        whole = Architecture.from_table(table).to_table() if table["name"] in MODELS else table
        if not whole.items() <= self.to_table().items():
            advice = (
                "give that one, with no keys"
                if is_path(table["name"]) and self.own
                else "leave out --model"
            )
            raise UsageError(f"The model comes from {place}, and is {table['name']}: {advice}.")

    @property
    def is_pretrained(self) -> bool:
        return huggingface.is_pretrained(self.name)

    @property
    def own(self) -> Part | None:
        """The user's model, in the form in which it can be given again."""
        return None if self.code is None else Part(self.name, self.code, {})

    @property
    def settings(self) -> Any:
        """The keys of a built-in model, as its dataclass."""
        kind = hf_files.PretrainedSettings if self.is_pretrained else MODELS[self.name].Settings
        return kind(**self.keys)

    def to_table(self) -> dict[str, Any]:
        return {"name": self.name, **self.keys}

    def make(self, source: Tokenizer, target: Tokenizer) -> Model:
        if self.code is not None:
            return own.make(self.name, self.code, self.keys, source, target)
        if not self.is_pretrained:
            return MODELS[self.name](self.settings, source, target)
        if not self.original:
            hf_files.require_own_tokenizers(self.name, source, target)
        network = hf_files.with_lora(self.load_original(), self.settings)
        return PretrainedModel(network, cast(PretrainedTokenizer, target), self.name)

    def load_original(self) -> Any:
        """The pretrained model as it was published."""
        if self.original:
            name = f"{huggingface.PREFIX}{self.original}"
            return hf_files.load_network(name, only_safetensors=True)
        return hf_files.load_network(self.name)
