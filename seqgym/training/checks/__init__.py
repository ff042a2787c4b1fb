"""Checks that stop a run whose gradient would be wrong."""
