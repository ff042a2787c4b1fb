"""Maximum likelihood, and the agents that change only what it is taught."""
