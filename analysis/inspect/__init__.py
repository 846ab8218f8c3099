"""The report on what a model holds."""
