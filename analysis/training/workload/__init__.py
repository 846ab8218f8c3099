"""Each block's time and memory, measured or estimated."""
