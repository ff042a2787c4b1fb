"""The episode engine, the Gymnasium environments on it, and their cards."""
