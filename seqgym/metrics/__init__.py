"""Metrics: sentence scores for rewards, corpus scores for reports."""
