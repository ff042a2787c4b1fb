"""Agents whose loss is over whole outputs: risk, margins and global likelihood."""
