"""Maximum likelihood, and the agents that change only its training batches."""
