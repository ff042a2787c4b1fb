"""A comparison's tables, plots and page."""
