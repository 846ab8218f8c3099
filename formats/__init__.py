"""What tensors mean: quantized formats, other programs' names, and LoRAs."""
