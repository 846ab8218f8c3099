"""Numbers and truth values as people and programs write them. Each gives None for anything else."""

from __future__ import annotations

import math

MAX_INTEGER_BITS = 1000  # within float64
MAX_NUMBER = 1e38  # within float32, and safe to multiply
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def within_reach(number: int) -> int | float:
    """Turn an integer that is too long for Python to print or to divide into infinity."""
    if number.bit_length() <= MAX_INTEGER_BITS:
        return number
    return math.inf if number > 0 else -math.inf


def as_number(value: object) -> float | None:
    """Read 0.5 or "0.5", but not true, NaN or infinity."""
    try:
        number = float(value) if isinstance(value, str) else value
    except ValueError:
        return None
    if isinstance(number, bool) or not isinstance(number, int | float):
        return None
    return number if abs(number) <= MAX_NUMBER else None


def as_integer(value: object) -> int | None:
    """Read 2, 2.0 or "2"."""
    number = as_number(value)
    return None if number is None or number % 1 else int(number)


def as_truth(value: object) -> bool | None:
    """Read true, "True" or 1, and their opposites."""
    value = within_reach(value) if type(value) is int else value
    return _TRUTH.get(str(value).strip().lower()) if isinstance(value, str | int) else None
