"""Checkpoints to other checkpoints, and to files."""
