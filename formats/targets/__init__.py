"""What a checkpoint becomes when it is dequantized or quantized, worked out from headers alone."""
