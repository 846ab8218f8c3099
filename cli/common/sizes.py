"""The argument type for sizes such as 24G."""

from __future__ import annotations

from argparse import ArgumentTypeError

from ...core.errors import WeightsmithError
from ...core.sizes import parse_size


def size(text: str) -> int:
    try:
        return parse_size(text)
    except WeightsmithError as error:
        raise ArgumentTypeError(str(error)) from error
