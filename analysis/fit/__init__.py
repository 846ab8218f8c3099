"""The report on whether a model fits in memory."""
