"""What watches a run: the log, the terminal, checkpoints, trackers and users' functions."""
