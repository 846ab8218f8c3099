"""Text models as llama.cpp's converter writes them, turned back into what transformers loads."""

from .view import with_transformers_names
from .vocabulary import sentencepiece_model

__all__ = ["sentencepiece_model", "with_transformers_names"]
