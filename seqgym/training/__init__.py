"""The training loop, and a whole run around it."""
