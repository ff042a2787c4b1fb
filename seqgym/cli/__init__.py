"""The `seqgym` command."""
