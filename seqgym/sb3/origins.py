"""From a policy's `init` and `model` to the model that it starts with."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium import spaces

from seqgym import huggingface
from seqgym.core.errors import UsageError
from seqgym.data.pretrained import PretrainedTokenizer
from seqgym.data.tokenizers import Tokenizer
from seqgym.models.base import Model
from seqgym.models.contract import check_model
from seqgym.models.own import OwnModel
from seqgym.models.registry import MODELS, Architecture, overlay_model, parse_model
from seqgym.runs import folder as files
from seqgym.runs.run import Run
from seqgym.sb3.steps import ALTERED


@dataclass(frozen=True)
class Origin:
    architecture: Architecture
    run: Path | None = None
    """The run folder that gave the initial weights."""
    weights: str | None = None
    """Which of that run's."""
    is_gone: bool = False
    """The folder is missing, so the weights are random until saved ones are loaded."""


def tokenizers_of(space: spaces.Space) -> tuple[Tokenizer, Tokenizer]:
    if not hasattr(space, "tokenizers"):
        raise UsageError(ALTERED)
    return space.tokenizers


def build_model(
    space: spaces.Space, init: str | os.PathLike | None, model: Any
) -> tuple[Model, Origin]:
    """`init` is a run folder or a Hugging Face model. Without it, `model` has random weights."""
    tokenizers = tokenizers_of(space)
    if isinstance(init, Run) or not isinstance(init, str | os.PathLike | None):  # SB3 pickles it.
        raise UsageError(f"init must be a path, such as a run's folder, or hf:NAME; not {init!r}.")
    if init is None:
        table = overlay_model({"name": "transformer"}, parse_model({} if model is None else model))
    elif name := _pretrained_name(os.fspath(init), tokenizers[1], space):
        if model is not None:
            raise UsageError(f"The model comes from init={init!s}: leave out model.")
        table = parse_model(name)
    else:
        return _from_run(os.fspath(init), model, space)
    architecture = Architecture.from_table(table)
    built = architecture.make(*tokenizers)
    if isinstance(built, OwnModel):
        check_model(built, *tokenizers)
    built.prepare_to_explore()
    return built, Origin(architecture)


def _pretrained_name(init: str, target: Tokenizer, space: spaces.Space) -> str | None:
    """`hf:` may be left out where nothing else can be meant."""
    if huggingface.is_pretrained(init):
        return init
    folder = Path(init).expanduser()
    if (folder / files.CONFIG).exists() or init in _runs_seen(space):
        return None
    is_named = isinstance(target, PretrainedTokenizer) and not folder.exists()
    return huggingface.PREFIX + init if is_named or (folder / "config.json").exists() else None


def _from_run(init: str, model: Any, space: spaces.Space) -> tuple[Model, Origin]:
    tokenizers, folder = tokenizers_of(space), Path(init).expanduser()
    if not folder.exists() and init in _runs_seen(space):
        path, table = _runs_seen(space)[init]
        folder = Path(path)
        if not (folder.exists() or huggingface.is_pretrained(table["name"])):
            architecture = Architecture.stored(table, None, model, folder)
            return architecture.make(*tokenizers), Origin(architecture, folder, is_gone=True)
    if not folder.exists():
        raise UsageError(
            f"There is no run folder {folder}. For a Hugging Face model write init='hf:{init}'."
        )
    if model is not None and files.read_config(folder).get("model", {}).get("name") in MODELS:
        raise UsageError(f"The model comes from init={init}: leave out model.")
    run = Run(folder, None, "cpu", model)
    run.require_tokenizers(*tokenizers)
    _runs_seen(space)[init] = (str(run.folder), run.architecture.to_table())
    return run.policy.model, Origin(run.architecture, run.folder, run.weights)


def _runs_seen(space: spaces.Space) -> dict[str, tuple[str, dict]]:
    """The absolute path and the model of each `init` that was opened for this space.

    SB3 saves the space, and builds the policy again before it loads the weights. With this note it
    can do so from another folder, or on another machine.
    """
    return vars(space).setdefault("runs_seen", {})
