"""A fit report as text for a terminal."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ...core.text import counted, format_memory

if TYPE_CHECKING:
    from .fitting import FitReport


def describe(report: FitReport) -> str:
    blocks = (
        [_verdict(report)],
        list(_terms(report)),
        _options(report, "It would fit with:", fits=True),
        _options(report, "It would still not fit with:", fits=False),
        [f"Note: {note}" for note in report.notes],
    )
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _verdict(report: FitReport) -> str:
    budget = report.budget
    capacity, gpus = format_memory(budget.capacity_bytes), counted(budget.devices, "GPU")
    place = f"{gpus} of {capacity}" if budget.hardware.gpus else f"{capacity} of RAM"
    margin = format_memory(abs(budget.capacity_bytes - report.needed_bytes))
    if report.fits:
        return f"{budget.model.path} fits in {place}, with {margin} to spare."
    return f"{budget.model.path} does not fit in {place}: it is {margin} over."


def _terms(report: FitReport) -> Iterator[str]:
    yield "On each GPU:" if report.budget.hardware.gpus else "In RAM:"
    for term in report.terms:
        if term.nbytes is None:
            yield _row(term.name, "unknown", "not counted")
        else:
            remarks = ("exact" if term.exact else "estimate", term.detail)
            yield _row(term.name, format_memory(term.nbytes), ", ".join(filter(None, remarks)))
    yield _row("total", format_memory(report.needed_bytes), "")


def _row(name: str, size: str, remark: str) -> str:
    return f"  {name:15}{size:>12}  {remark}".rstrip()


def _options(report: FitReport, heading: str, *, fits: bool) -> list[str]:
    lines = []
    for option in report.options:
        if option.fits == fits:
            lines.append(f"  - {option.summary}")
            lines += [f"      {option.flags}"] if fits and option.flags else []
    return [heading, *lines] if lines else []
