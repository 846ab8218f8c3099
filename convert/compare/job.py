"""`compare`: read both checkpoints once, and say how they differ."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from ...core.progress import Progress, no_progress
from ...core.text import examples
from ...formats.names.adapt import HARMLESS_BUFFERS
from ...loaders.checkpoint import Checkpoint
from .measure import LARGEST, Census, Difference, relative, widened
from .pairing import Pair, pair_up
from .report import TIED, Compared, CompareReport, File, NotFinite
from .rounding import is_rounding
from .runs import runs
from .sides import Side, sides_of

LABELS = "AB"


def compare(
    a: Checkpoint, b: Checkpoint | None = None, *, progress: Progress = no_progress
) -> CompareReport:
    """Say which tensors are missing, renamed, misshapen, not finite or changed, and by how much.

    Quantized weights are decoded, and errors are relative to `a`. Without `b`, only look for NaN
    and infinity. Raises SchemeError for a quantized format that is not supported.
    """
    checkpoints = [a] if b is None else [a, b]
    sides = sides_of(checkpoints)
    pairs = [] if b is None else pair_up(sides[0].tensors, sides[1].tensors, progress)
    fitting = [pair for pair in pairs if _lengths(sides[0], pair.a) == _lengths(sides[1], pair.b)]
    reading = _Reading(sides, progress)
    differences = {pair: reading.difference(pair) for pair in fitting}
    not_finite = tuple(reading.not_finite())

    paired = {pair.a for pair in pairs}, {pair.b for pair in pairs}
    alone = [[n for n in side.tensors if n not in paired[i]] for i, side in enumerate(sides)]
    harmless = {n: None for names in alone for n in names if f".{n}".endswith(HARMLESS_BUFFERS)}
    files = [
        File(
            str(checkpoint.path),
            checkpoint.nbytes,
            len(side.tensors),
            sum(tensor.info.numel for tensor in side.tensors.values()),
            tuple(side.stored(name) for name in names if b is not None and name not in harmless),
        )
        for checkpoint, side, names in zip(checkpoints, sides, alone, strict=True)
    ]
    notes = [f"{LABELS[i]}: {note}" for i, side in enumerate(sides) for note in side.notes]
    if harmless and b is not None:
        notes.append(f"Only one has these, which models compute anyway: {examples(harmless)}.")
    compared = [_compared(sides, pair, differences.get(pair)) for pair in pairs]
    compared.sort(key=lambda each: (-each.broken_values, -(each.relative_error or 0), each.a.name))
    return CompareReport(
        files[0],
        None if b is None else files[1],
        tuple(compared),
        not_finite,
        _total_error(sides[0], differences),
        tuple(notes),
    )


class _Reading:
    """Reads tensors, and keeps count of the progress and of what each one holds."""

    def __init__(self, sides: Sequence[Side], progress: Progress) -> None:
        self._sides, self._progress = sides, progress
        self._censuses: dict[tuple[int, str], Census] = {}
        self._total = sum(t.info.numel for side in sides for t in side.tensors.values())
        self._done = 0

    def difference(self, pair: Pair) -> Difference:
        difference = Difference()
        for both in zip(self._runs(0, pair.a), self._runs(1, pair.b), strict=True):
            difference.add(*both)
        self._censuses[0, pair.a], self._censuses[1, pair.b] = difference.a, difference.b
        return difference

    def not_finite(self) -> Iterator[NotFinite]:
        """Go through all tensors, and read those that have not been read."""
        for index, side in enumerate(self._sides):
            for name, tensor in side.tensors.items():
                census = self._censuses.get((index, name)) or self._census(index, name)
                if census.first is not None:
                    first = tuple(map(int, np.unravel_index(census.first, tensor.info.shape)))
                    counts = census.nans, census.infinities, census.count
                    yield NotFinite(LABELS[index], name, *counts, first)

    def _census(self, index: int, name: str) -> Census:
        census = Census()
        for run in self._runs(index, name):
            census.add(widened(run)[0])
        return census

    def _runs(self, index: int, name: str) -> Iterator[Tensor]:
        for run in runs(self._sides[index].tensors[name]):
            yield run
            self._done += len(run)
            self._progress(min(1, self._done / self._total))


def _lengths(side: Side, name: str) -> list[int]:
    """Sides of length 1 do not change the order of the values, so those can still be compared."""
    return [length for length in side.tensors[name].info.shape if length != 1]


def _compared(sides: Sequence[Side], pair: Pair, difference: Difference | None) -> Compared:
    named = list(zip(sides, (pair.a, pair.b), strict=True))
    a, b = (side.stored(name) for side, name in named)
    if difference is None:
        return Compared(a, b, pair.found_by)
    types = (side.scheme(name) or side.tensors[name].info.dtype for side, name in named)
    return Compared(
        a,
        b,
        pair.found_by,
        relative_error=difference.relative_error,
        largest_difference=difference.largest,
        cosine=difference.cosine,
        changed_values=difference.changed,
        broken_values=difference.broken,
        within_precision=not difference.norm or is_rounding(difference, *types),
    )


def _total_error(a: Side, differences: dict[Pair, Difference]) -> float | None:
    """Take all weights as one vector. A step counter or a table of indices would drown them."""
    weights = [
        difference
        for pair, difference in differences.items()
        if pair.found_by != TIED
        and ((dtype := a.tensors[pair.a].info.dtype).is_float or dtype.is_complex)
    ]
    if not weights:
        return None
    distance = min(math.hypot(*(each.norm for each in weights)), LARGEST)
    return relative(distance, math.hypot(*(each.norm_a for each in weights)))
