"""Add up a tensor's norm, its NaNs and its distance from another, in float64, a run at a time."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]
NARROW_FLOATS = (
    torch.float32,
    torch.bfloat16,
    torch.float16,
    torch.float8_e4m3fn,
    torch.float8_e5m2,
)
LOW_BITS = (1 << 11) - 1  # what a float64 may lose of a 64-bit integer
SMALLEST_SAFE_SQUARES = 1e-280
LARGEST = sys.float_info.max


@dataclass
class Census:
    """What one tensor holds."""

    count: int = 0
    nans: int = 0
    infinities: int = 0
    first: int | None = None
    """The flat index of the first value that is not finite."""

    def add(self, values: Array) -> NDArray[np.bool_] | None:
        """Count a run. Return which values are finite, unless all are."""
        start, self.count = self.count, self.count + len(values)
        if (finite := np.isfinite(values)).all():
            return None
        nans = int(np.isnan(values).sum())
        self.nans += nans
        self.infinities += len(values) - int(finite.sum()) - nans
        if self.first is None:
            self.first = start + int(finite.argmin())
        return np.asarray(finite)


@dataclass
class Difference:
    """How B differs from A. The norms leave out places where either is not finite."""

    a: Census = field(default_factory=Census)
    b: Census = field(default_factory=Census)
    norm_a: float = 0.0
    norm_b: float = 0.0
    norm: float = 0.0
    """‖B − A‖."""
    peak: float = 0.0
    """The largest |A|."""
    largest: float = 0.0
    """The largest |B − A|."""
    changed: int = 0
    broken: int = 0
    """Places where one holds a NaN or an infinity that the other does not."""
    casts: list[tuple[torch.dtype, int]] = field(
        default_factory=lambda: [(dtype, side) for dtype in NARROW_FLOATS for side in (0, 1)]
    )
    """The types and sides for which rounding that side has given exactly the other so far."""

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, run_a: Tensor, run_b: Tensor) -> None:
        (a, low_a), (b, low_b) = widened(run_a), widened(run_b)
        delta = b - a
        if low_a is not None or low_b is not None:
            low_a, low_b = (np.zeros(len(a)) if low is None else low for low in (low_a, low_b))
            delta, a, b = delta + (low_b - low_a), a + low_a, b + low_b
        masks = [mask for mask in (self.a.add(a), self.b.add(b)) if mask is not None]
        if masks:
            finite = masks[0] & masks[-1]
            broken = int((~finite & (a != b) & ~(np.isnan(a) & np.isnan(b))).sum())
            self.broken, self.changed = self.broken + broken, self.changed + broken
            a, b, delta = (np.where(finite, values, 0) for values in (a, b, delta))
        self.norm_a, self.norm_b = _grown(self.norm_a, a), _grown(self.norm_b, b)
        self.peak = max(self.peak, _peak(a))
        if changed := int(np.count_nonzero(delta != 0)):
            self.changed += changed
            self.norm, self.largest = _grown(self.norm, delta), max(self.largest, _peak(delta))
            both = torch.from_numpy(a), torch.from_numpy(b)
            self.casts = [(t, n) for t, n in self.casts if _is_cast(both[n], both[1 - n], t)]

    @property
    def relative_error(self) -> float:
        return relative(self.norm, self.norm_a)

    @property
    def cosine(self) -> float | None:
        """By the law of cosines. None where either is all zeros."""
        top = max(self.norm_a, self.norm_b, sys.float_info.min)
        a, b, apart = self.norm_a / top, self.norm_b / top, self.norm / top
        return max(-1.0, min(1.0, (a * a + b * b - apart * apart) / (2 * a * b))) if a * b else None


def relative(distance: float, norm: float) -> float:
    """Any change to what was all zeros counts as 1."""
    return min(distance / norm, LARGEST) if norm else float(distance > 0)


def widened(run: Tensor) -> tuple[Array, Array | None]:
    """Return float64 or complex128. A 64-bit integer comes as two parts, whose sum is exact."""
    if run.dtype in (torch.int64, torch.uint64):
        values = run.numpy()
        low = values & values.dtype.type(LOW_BITS)
        return (values - low).astype(np.float64), low.astype(np.float64)
    if run.is_complex():
        return run.to(torch.complex128).numpy(), None
    if run.dtype in (torch.float32, torch.float64):
        return run.numpy().astype(np.float64), None
    is_narrow = run.is_floating_point()  # by way of float32 is several times as fast
    return (run.float() if is_narrow else run).numpy().astype(np.float64), None


def _is_cast(wide: Tensor, narrow: Tensor, dtype: torch.dtype) -> bool:
    if wide.is_complex() or narrow.is_complex():
        return False
    return torch.equal(wide.float().to(dtype).float().double(), narrow)


def _peak(values: Array) -> float:
    sizes = np.abs(values) if values.dtype.kind == "c" else values
    return min(max(float(sizes.max()), -float(sizes.min())), LARGEST)


def _grown(norm: float, values: Array) -> float:
    """Extend a norm by more values. Squares of float64 can overflow or vanish, so scale those."""
    scale, squares = 1.0, float(np.vdot(values, values).real)
    if not SMALLEST_SAFE_SQUARES < squares < math.inf and (scale := _peak(values)):
        scaled = values / scale
        squares = float(np.vdot(scaled, scaled).real)
    return min(math.hypot(norm, scale * math.sqrt(squares)), LARGEST)
