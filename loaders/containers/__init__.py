"""One reader for each way in which weights are stored."""
