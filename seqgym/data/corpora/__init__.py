"""The corpora of the built-in environments."""
