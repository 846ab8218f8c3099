"""Checkpoints to files."""
