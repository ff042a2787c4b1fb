"""The adapter for Hugging Face models."""
