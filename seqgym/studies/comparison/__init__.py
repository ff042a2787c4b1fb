"""`seqgym compare`: agents over seeds, from a lineup through workers to a report."""
