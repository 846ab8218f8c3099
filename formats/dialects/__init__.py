"""One module per writer of quantized checkpoints: from names and configs to schemes and parts."""
