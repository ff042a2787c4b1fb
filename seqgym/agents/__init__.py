"""Training methods. Each is `collect` plus `loss`."""
