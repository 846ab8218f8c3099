"""Two checkpoints, tensor by tensor, or one that is searched for NaN and infinity."""
