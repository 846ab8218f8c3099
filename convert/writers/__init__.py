"""Checkpoints to files and folders, one tensor at a time."""
