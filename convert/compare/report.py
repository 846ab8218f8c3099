"""What a comparison found, and the verdict that follows from it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from ...core.tensor_info import Shape
from ...core.text import counted, escaped, format_bytes, printable
from ...formats.names.matching import rule_for

BY_NAME, BY_CONTENT, TIED = "name", "content", "tied"
IDENTICAL, SAME, FINE_TUNE, DIFFERENT = "identical", "same", "fine-tune", "different"
PARTIAL, DAMAGED, FINITE, NOT_FINITE = "partial", "damaged", "finite", "not-finite"
RELATED_COSINE = 0.5  # weights that were trained apart have a cosine near 0
MOST_SHOWN = 10
HEADLINES = {
    IDENTICAL: "Identical: every value is equal",
    SAME: "The same model up to precision: rounding accounts for every difference",
    FINE_TUNE: "Like a fine-tune: the weights are related, but differ by more than rounding",
    DIFFERENT: "Different models: most weights are unrelated or have no partner",
    DAMAGED: "Damaged: one holds NaN or infinity where the other does not",
    FINITE: "Every value is finite",
    NOT_FINITE: "Some values are NaN or infinite",
}


@dataclass(frozen=True)
class Stored:
    """A tensor as a checkpoint has it. A quantized one's bytes include its scales."""

    name: str
    shape: Shape
    type: str
    bytes: int


@dataclass(frozen=True)
class File:
    path: str
    bytes: int
    tensors: int
    values: int
    unpaired: tuple[Stored, ...]
    """The tensors that the other checkpoint lacks."""


@dataclass(frozen=True)
class NotFinite:
    file: str
    name: str
    nans: int
    infinities: int
    values: int
    first: Shape


@dataclass(frozen=True)
class Compared:
    """A tensor of A and its partner in B. The figures are None where the shapes do not fit."""

    a: Stored
    b: Stored
    found_by: str
    relative_error: float | None = None
    """‖B − A‖ / ‖A‖, over the places where both are finite."""
    largest_difference: float | None = None
    cosine: float | None = None
    changed_values: int | None = None
    broken_values: int = 0
    """Places where one holds a NaN or an infinity that the other does not."""
    within_precision: bool | None = None


@dataclass(frozen=True)
class CompareReport:
    a: File
    b: File | None
    pairs: tuple[Compared, ...]
    """Worst first."""
    not_finite: tuple[NotFinite, ...]
    relative_error: float | None
    """Of all floating-point tensors that were compared, taken as one vector."""
    notes: tuple[str, ...]

    @property
    def changed(self) -> list[Compared]:
        return [pair for pair in self.pairs if pair.changed_values]

    @property
    def misshapen(self) -> list[Compared]:
        return [pair for pair in self.pairs if pair.a.shape != pair.b.shape]

    @property
    def verdict(self) -> str:
        """Only checkpoints in which every tensor has a partner are identical or the same."""
        if self.b is None:
            return NOT_FINITE if self.not_finite else FINITE
        is_whole = not (self.a.unpaired or self.b.unpaired or self.misshapen)
        shared = self.shared_verdict
        return PARTIAL if shared in (IDENTICAL, SAME) and not is_whole else str(shared)

    @cached_property
    def shared_verdict(self) -> str | None:
        """The verdict on the tensors that both have."""
        if self.b is None:
            return None
        measured = [pair for pair in self.pairs if pair.relative_error is not None]
        related = sum(
            math.prod(pair.a.shape)
            for pair in measured
            if pair.found_by != TIED
            and (pair.within_precision or (pair.cosine or 0) >= RELATED_COSINE)
        )
        if not measured or 2 * related < min(self.a.values, self.b.values):
            return DIFFERENT
        if any(pair.broken_values for pair in measured):
            return DAMAGED
        if not all(pair.within_precision for pair in measured):
            return FINE_TUNE
        return SAME if self.changed else IDENTICAL

    @property
    def summary(self) -> str:
        if self.verdict != PARTIAL:
            return f"{HEADLINES[self.verdict]}."
        alike = "identical" if self.shared_verdict == IDENTICAL else "the same up to precision"
        return f"Some tensors are missing or misshapen. The rest are {alike}."

    def __str__(self) -> str:
        return "\n".join((self.summary, *self._lines(), *self.notes))

    def to_json(self) -> dict[str, Any]:
        verdicts = {"verdict": self.verdict, "shared_verdict": self.shared_verdict}
        plain: dict[str, Any] = _with_lists(asdict(self))
        return {**verdicts, "summary": self.summary, **plain}

    def _lines(self) -> Iterator[str]:
        files = {"A": self.a} if self.b is None else {"A": self.a, "B": self.b}
        for label, file in files.items():
            size = f"{counted(file.tensors, 'tensor')}, {format_bytes(file.bytes)}"
            yield f"{label}: {escaped(file.path)} ({size})"
        if self.b is not None:
            beyond = sum(not pair.within_precision for pair in self.changed)
            yield (
                f"{counted(len(self.pairs), 'pair')}: {len(self.changed):,} changed, "
                f"{beyond:,} of them by more than rounding."
            )
        if self.changed and self.relative_error is not None:
            yield f"Relative error of all weights together: {_percent(self.relative_error)}."
        found = [*map(_not_finite_line, self.not_finite)]
        yield from _section("Not finite", found, None)
        for label, file in files.items():
            lines = [f"{printable(each.name)} {list(each.shape)}" for each in file.unpaired]
            yield from _section(f"Only in {label}", lines)
        yield from _section("Misshapen", [*map(_misshapen_line, self.misshapen)])
        yield from _section("Changed, worst first", [*map(_changed_line, self.changed)])
        yield from _section("Renamed", [*self._renames()])
        yield from _section("Tied", [_names(pair) for pair in self.pairs if pair.found_by == TIED])

    def _renames(self) -> Iterator[str]:
        renamed = [pair for pair in self.pairs if pair.a.name != pair.b.name]
        rules = Counter(rule_for(p.a.name, p.b.name) for p in renamed if p.found_by == BY_NAME)
        for (old, new), count in rules.most_common():
            yield f"{printable(old)}* -> {printable(new)}*: {counted(count, 'tensor')}"
        yield from (f"{_names(p)}, by content" for p in renamed if p.found_by == BY_CONTENT)


def _section(heading: str, lines: Sequence[str], most: int | None = MOST_SHOWN) -> Iterator[str]:
    if lines:
        yield f"{heading}:"
        yield from (f"  {line}" for line in lines[:most])
        if most and len(lines) > most:
            yield f"  and {len(lines) - most:,} more"


def _percent(error: float) -> str:
    return f"{error:.2%}" if 1e-4 <= error < 1e3 else f"{100 * error:.2g}%"


def _names(pair: Compared) -> str:
    return " -> ".join(map(printable, dict.fromkeys((pair.a.name, pair.b.name))))


def _changed_line(pair: Compared) -> str:
    types = " -> ".join(dict.fromkeys((pair.a.type, pair.b.type)))
    return f"{_percent(pair.relative_error or 0):>9}  {printable(pair.a.name)} ({types})"


def _misshapen_line(pair: Compared) -> str:
    return f"{_names(pair)}: {list(pair.a.shape)} in A, {list(pair.b.shape)} in B"


def _not_finite_line(found: NotFinite) -> str:
    return (
        f"{found.file}: {printable(found.name)}: {found.nans:,} NaN and {found.infinities:,} "
        f"infinite of {found.values:,}, first at {list(found.first)}"
    )


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return [*map(_with_lists, value)] if isinstance(value, tuple) else value
