"""A checkpoint's names, matched to those of a model."""
