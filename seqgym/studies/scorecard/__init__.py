"""`seqgym scorecard`: agents over the diagnostic tasks and a ladder of lengths."""
