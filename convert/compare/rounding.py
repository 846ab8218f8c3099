"""Whether the types that two tensors are stored in account for the difference between them."""

from __future__ import annotations

import math

import torch

from ...core.dtypes import DType
from ...core.scheme import WHOLE, Scheme
from .measure import Difference

Type = Scheme | DType

ARITHMETIC_ERROR = 1e-6  # a few steps of float32, as decoding in another order leaves
MANTISSA_BITS = {"e4m3": 3, "e5m2": 2, "e2m1": 1}
FEWEST_FOR_FP8 = 1 << 15  # more than a norm or a bias has
GROUP_RANGE = 4  # a short group's values lie within this many times their root mean square


def is_rounding(difference: Difference, a: Type, b: Type) -> bool:
    """Tell whether both could have been rounded from the same values."""
    if any(isinstance(t, DType) and not (t.is_float or t.is_complex) for t in (a, b)):
        return False
    if _is_exact_cast(difference) or difference.relative_error <= ARITHMETIC_ERROR:
        return True
    if isinstance(a, DType) and a == b:  # the same values would have been rounded alike
        return False
    return difference.norm <= _most_error(a, difference) + _most_error(b, difference)


def _is_exact_cast(of: Difference) -> bool:
    """Leave out what rounding gives by chance: zeros, and the few values of FP8, such as 1."""
    is_large = of.a.count >= FEWEST_FOR_FP8
    return bool(of.norm_a and of.norm_b) and any(is_large or t.itemsize > 1 for t, _ in of.casts)


def _most_error(kind: Type, of: Difference) -> float:
    """Return the norm of an error of half a step in every value."""
    root_count = math.sqrt(of.a.count)
    if isinstance(kind, DType):
        if kind.values_per_element > 1:
            return 0.0
        limits = torch.finfo(getattr(torch, kind.name))
        return limits.eps / 2 * (of.norm_a + limits.smallest_normal * root_count)
    if kind.number in MANTISSA_BITS:
        return of.norm_a / (2 << MANTISSA_BITS[kind.number])
    rows, columns = kind.group
    is_short = rows == 1 and columns != WHOLE
    reach = GROUP_RANGE * of.norm_a if is_short else of.peak * root_count
    return min(reach / (1 << kind.bits), of.norm_a * 0.75)  # unrelated values are further off
