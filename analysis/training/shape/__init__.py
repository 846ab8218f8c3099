"""A language model's sizes, from its config or from its weights."""
