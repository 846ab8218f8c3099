"""Megatron's checkpoints: its names for each family's weights, and rank files put together."""
