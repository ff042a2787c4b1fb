"""Examples, the files and corpora they come from, and tokenizers."""
