"""The run folder: its files, its checkpoints, and the Run that is loaded from it."""
