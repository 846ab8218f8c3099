"""Whether a model fits, term by term: the figures, their text and their JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...core.text import counted, escaped, format_memory
from .budget import USABLE_PERCENT, Budget
from .options import Option


@dataclass(frozen=True)
class Term:
    """One part of what each device holds. Its size is None if it cannot be known."""

    name: str
    nbytes: int | None
    exact: bool
    detail: str = ""


@dataclass(frozen=True)
class FitReport:
    budget: Budget
    options: tuple[Option, ...]
    """Empty if the model fits. Those that still fall short are last."""
    notes: tuple[str, ...]

    @property
    def fits(self) -> bool:
        return self.budget.holds(self.budget.model.total_bytes)

    @property
    def terms(self) -> tuple[Term, ...]:
        budget, model = self.budget, self.budget.model
        experts = model.moe.routed_bytes // budget.devices
        rest = -(-model.total_bytes // budget.devices) - experts
        is_whole = budget.devices == 1  # split, small tensors such as norms are on every device
        sequence = f"for one sequence of {budget.context:,} tokens in {budget.kv_dtype}"
        reserve = f"{100 - USABLE_PERCENT} % for activations and the engine"
        return (
            Term("other weights" if experts else "weights", rest, is_whole),
            *([Term("routed experts", experts, is_whole)] if experts else []),
            Term("KV cache", budget.kv_bytes, budget.kv_bytes is not None, sequence),
            Term("reserve", budget.capacity_bytes - budget.usable_bytes, False, reserve),
        )

    @property
    def needed_bytes(self) -> int:
        """On each device, the reserve included."""
        return sum(term.nbytes or 0 for term in self.terms)

    def __str__(self) -> str:
        blocks = (
            [_verdict(self)],
            list(_terms(self)),
            _options(self, "It would fit with:", fits=True),
            _options(self, "It would still not fit with:", fits=False),
            [f"Note: {note}" for note in self.notes],
        )
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)

    def to_json(self) -> dict[str, object]:
        budget, hardware = self.budget, self.budget.hardware
        return {
            "path": budget.model.path,
            "fits": self.fits,
            "gpus": hardware.gpus,
            "tensor_parallel": budget.devices,
            "vram_bytes": hardware.vram_bytes,
            "ram_bytes": hardware.ram_bytes,
            "context": budget.context,
            "kv_dtype": budget.kv_dtype,
            "capacity_bytes": budget.capacity_bytes,
            "needed_bytes": self.needed_bytes,
            "terms": [{"name": t.name, "bytes": t.nbytes, "exact": t.exact} for t in self.terms],
            "options": [option.to_json() for option in self.options],
            "cached": budget.model.cached,
            "notes": list(self.notes),
        }


def _verdict(report: FitReport) -> str:
    budget = report.budget
    capacity, gpus = format_memory(budget.capacity_bytes), counted(budget.devices, "GPU")
    place = f"{gpus} of {capacity}" if budget.hardware.gpus else f"{capacity} of RAM"
    margin = format_memory(abs(budget.capacity_bytes - report.needed_bytes))
    if report.fits:
        return f"{escaped(budget.model.path)} fits in {place}, with {margin} to spare."
    return f"{escaped(budget.model.path)} does not fit in {place}: it is {margin} over."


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
