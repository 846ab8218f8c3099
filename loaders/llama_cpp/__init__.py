"""Text models as llama.cpp's converter writes them, turned back into what transformers loads."""

from .view import with_transformers_names

__all__ = ["with_transformers_names"]
