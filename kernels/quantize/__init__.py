"""Plain weights to quantized parts."""
