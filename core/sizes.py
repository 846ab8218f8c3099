"""Sizes in bytes, as people type them."""

from __future__ import annotations

import re

from .errors import WeightsmithError
from .text import quoted

_SIZE = re.compile(r"(\d{1,15}(?:\.\d*)?|\.\d+)\s*(?:([kmgt])(i?b?)|b?)", re.IGNORECASE)


def parse_size(text: str) -> int:
    """Read 500M, 2 GB or 1.5GiB. G and GiB are powers of 1024; GB is a power of 1000."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise WeightsmithError(f"{quoted(text)} is not a size. Write it like 500M or 2GB.")
    number, prefix, suffix = match.groups(default="")
    base = 1000 if suffix.lower() == "b" else 1024
    return round(float(number) * float(base ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0)))
