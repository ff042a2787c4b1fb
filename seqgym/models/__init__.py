"""Models: from a source and a prefix to hidden states and raw logits."""
