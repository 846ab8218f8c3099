"""What a model is made of, from its names, shapes and config."""
