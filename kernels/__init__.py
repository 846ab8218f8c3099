"""Tensors to tensors. Nothing here knows a file."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def _load_installed_kernels() -> None:
    """Replace this package with Hugging Face's `kernels`, which transformers imports if it can."""
    root = Path(__file__).resolve().parents[1]
    elsewhere = [entry for entry in sys.path if Path(entry).resolve() != root]
    spec = importlib.machinery.PathFinder.find_spec(__name__, elsewhere)
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "kernels":  # Python was started in the repository's root, and found this first
    _load_installed_kernels()
