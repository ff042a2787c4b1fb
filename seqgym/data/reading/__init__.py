"""From files, and from values in memory, to examples."""
