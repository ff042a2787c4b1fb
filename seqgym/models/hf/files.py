"""Loading a Hugging Face model, adding LoRA to it, and writing it out again."""

import copy
import errno
import hashlib
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from torch import Tensor

from seqgym import huggingface
from seqgym.core.errors import UsageError
from seqgym.core.settings import (
    Few,
    Positive,
)
from seqgym.data.pretrained import SLOT, PretrainedTokenizer
from seqgym.data.pretrained_vocabulary import Pretrained
from seqgym.data.tokenizers import Tokenizer
from seqgym.models.hf.model import PretrainedModel


@dataclass(frozen=True)
class PretrainedSettings:
    lora: Few | None = None
    """Train only adapters of this rank, on every linear layer but the output layer."""
    lora_alpha: Positive | None = None
    """The adapters are scaled by this over their rank. By default twice the rank."""

    def __post_init__(self) -> None:
        if self.lora:
            object.__setattr__(self, "lora_alpha", self.lora_alpha or 2.0 * self.lora)
        elif self.lora_alpha:
            raise UsageError("lora_alpha would have no effect: it needs a rank, as in lora=8.")


def require_own_tokenizers(name: str, source: Tokenizer, target: Tokenizer) -> None:
    with warnings.catch_warnings(action="ignore"):  # They would be about keywords that it lacks.
        own = Pretrained(name, SLOT, is_source=True, continues=True).learn()
    for tokenizer in (source, target):
        if not (isinstance(tokenizer, PretrainedTokenizer) and tokenizer.tokens == own.tokens):
            raise UsageError(
                f"The environment's tokenizer ({tokenizer.kind}, {len(tokenizer):,} tokens) does "
                f"not match that of {name} ({len(own):,} tokens). "
                f"Give the environment tokenizer={name!r}."
            )
        if tokenizer.languages.refusal:
            raise UsageError(tokenizer.languages.refusal)


def load_network(name: str, only_safetensors: bool = False) -> Any:
    """The library's model, in float32."""
    config = huggingface.load("AutoConfig", name)
    if getattr(config, "decoder_layerdrop", 0):
        config.decoder_layerdrop = 0.0  # A layer that is skipped leaves a hole in the cache.
    network, report = huggingface.load(
        "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM",
        name,
        config=config,
        dtype="float32",
        use_safetensors=only_safetensors or None,
        output_loading_info=True,
        use_kernels=False,  # On CUDA it would fetch layers from the Hub, after our checks.
    )
    if getattr(network, "_hf_peft_config_loaded", False):
        raise UsageError(
            f"{name} holds an adapter beside the model's weights. Merge it with peft's "
            "merge_and_unload and save that to a new folder, or move the adapter's files away."
        )
    if missing := sorted(report["missing_keys"]):
        raise UsageError(
            f"{name} lacks {len(missing)} of the weights that writing text needs, such as "
            f"{missing[0]}. Use a model that was saved with its language-model head."
        )
    # Loading unfreezes fixed tables such as Marian's positions, whose changes would not be saved.
    for key, weight in network.named_parameters():
        if key in (network._keys_to_ignore_on_save or ()):
            weight.requires_grad_(False)
    return network


def with_lora(network: Any, settings: PretrainedSettings) -> Any:
    if not settings.lora:
        return network
    peft, layers = huggingface.library("peft"), huggingface.library("transformers.pytorch_utils")
    config = peft.LoraConfig(
        r=settings.lora,
        lora_alpha=settings.lora_alpha,
        target_modules="all-linear",
        fan_in_fan_out=any(isinstance(layer, layers.Conv1D) for layer in network.modules()),
    )
    return peft.get_peft_model(network, config)


def weights_hash(weights: Iterable[Tensor]) -> str:
    hashed = hashlib.sha256()
    for weight in weights:
        hashed.update(weight.detach().cpu().contiguous().numpy().data)
    return hashed.hexdigest()


def save_network(network: Any, folder: Path) -> None:
    try:
        with huggingface.quietly():
            network.save_pretrained(folder)
    except SafetensorError as error:  # Which is how that library reports a full disk.
        raise OSError(errno.EIO, str(error)) from error


def export(model: PretrainedModel, max_length: int, folder: Path) -> None:
    """Write the model with any adapters merged in, set so that `generate` decodes as we do."""
    network, target = copy.deepcopy(model.network).cpu(), model.target
    network = network.merge_and_unload() if hasattr(network, "merge_and_unload") else network
    opening, banned = model.opening or [], {*(~target.allowed).nonzero()[0].tolist()}
    network.generation_config = huggingface.library("transformers").GenerationConfig(
        decoder_start_token_id=opening[0] if opening else None,
        forced_bos_token_id=opening[1] if opening[1:] else None,
        bos_token_id=network.generation_config.bos_token_id,
        eos_token_id=[*target.stop_ids] if target.has_other_stops else target.eos_id,
        pad_token_id=target.pad_id,
        suppress_tokens=sorted(banned - {*opening[1:]}) or None,
        max_new_tokens=max_length + len(opening[1:]),
    )
    save_network(network, folder)
    target.inner.clean_up_tokenization_spaces = False  # Our own decoding never reads this.
    target.inner.save_pretrained(folder)
