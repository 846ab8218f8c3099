"""Tensors to tensors. Nothing here knows a file."""
