"""Models: from a source and a prefix to hidden states and raw logits."""

from seqgym.models.base import Model

__all__ = ["Model"]
