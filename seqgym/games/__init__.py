"""Games: environments that answer each of the agent's turns."""
