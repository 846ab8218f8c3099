"""PyTorch and plain pickles, read as data: nothing that a file names is imported or called."""
