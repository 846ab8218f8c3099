"""The nodes that take or give a checkpoint."""
