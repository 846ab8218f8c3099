"""Tensors that are described now and read later."""
