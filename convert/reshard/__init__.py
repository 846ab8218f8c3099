"""Cut a model to a parallel layout, and write it as rank files, DCP or a Hugging Face folder."""
