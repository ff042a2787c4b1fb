"""Studies that span several agents."""
