"""Files to checkpoints. Opening and listing import neither torch nor NumPy."""
