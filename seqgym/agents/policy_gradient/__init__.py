"""Agents that learn from the rewards of their own samples."""
