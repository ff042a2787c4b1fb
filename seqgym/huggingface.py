"""SB3 zips of format 1 hold code that reads a Hugging Face tokenizer through this module."""

from seqgym.core.huggingface import PREFIX, load

__all__ = ["PREFIX", "load"]
