"""Text models as llama.cpp's converter writes them, turned back into what transformers loads."""

from .tekken import tekken_model
from .view import with_transformers_names
from .vocabulary import sentencepiece_model

__all__ = ["sentencepiece_model", "tekken_model", "with_transformers_names"]
