"""Quantized parts to plain weights."""
