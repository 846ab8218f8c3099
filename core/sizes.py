"""Sizes in bytes, as people type them."""

from __future__ import annotations

import re

from .errors import WeightsmithError
from .text import quoted

MIB = 1 << 20
DEFAULT_MEMORY_BYTES = 256 * MIB  # for quantizing and dequantizing on a device
_SIZE = re.compile(r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])i?b?|b?)", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Read 500M, 2 GB or 1.5GiB. All are powers of 1024, as a card's "24 GB" is."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise WeightsmithError(f"{quoted(text)} is not a size.", "Write it like 500M or 2GB.")
    number, prefix = match.groups(default="")
    return round(float(number) * (1 << 10 * " kmgt".index(prefix.lower() or " ")))
