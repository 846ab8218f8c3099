"""Whether a model fits, term by term: the figures, their text and their JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from ...core.text import counted, escaped, format_memory
from ...formats.kinds import Kind
from .budget import USABLE_PERCENT, Budget, Term, WeightsAlone
from .llama_cpp import LlamaCpp
from .options import Option


@dataclass(frozen=True)
class FitReport:
    budget: Budget
    options: tuple[Option, ...]
    """Empty if the model fits. Those that still fall short are last."""
    notes: tuple[str, ...]
    kind: Kind = Kind.UNKNOWN

    @property
    def fits(self) -> bool:
        """Whether the terms that are known fit. `verdict` says whether those are all."""
        return self.budget.fits

    @property
    def verdict(self) -> Literal["fits", "weights_fit", "over"]:
        return "over" if not self.fits else "weights_fit" if self.unknown else "fits"

    @property
    def unknown(self) -> str | None:
        """The name of the term that cannot be known."""
        return next((term.name for term in self.terms if term.nbytes is None), None)

    @property
    def terms(self) -> tuple[Term, ...]:
        budget = self.budget
        purpose = f"{100 - USABLE_PERCENT} % for the engine"
        reserve = Term("reserve", budget.capacity_bytes - budget.usable_bytes, False, purpose)
        return *budget.terms, reserve

    @property
    def needed_bytes(self) -> int:
        """On each device, the reserve included."""
        return sum(term.nbytes or 0 for term in self.terms)

    @property
    def flags(self) -> str:
        """llama.cpp's, for a GGUF that fits."""
        return self.budget.flags if self.fits else ""

    def __str__(self) -> str:
        subject = "The weights" if self.unknown else "It"
        blocks = (
            [_verdict(self)],
            list(_terms(self)),
            [f"Flags for llama.cpp:\n  {self.flags}"] if self.flags else [],
            _options(self, f"{subject} would fit with:", fits=True),
            _options(self, f"{subject} would still not fit with:", fits=False),
            [f"Note: {note}" for note in self.notes],
        )
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)

    def to_json(self) -> dict[str, object]:
        budget, hardware = self.budget, self.budget.hardware
        terms = list(self.terms)
        if isinstance(budget, WeightsAlone):  # scripts look this term up in every report
            terms.insert(1, budget.cache_term(None))
        return {
            "path": budget.model.path,
            "fits": self.fits,
            "verdict": self.verdict,
            "unknown": self.unknown,
            "kind": self.kind.value,
            "weight_bytes": budget.model.total_bytes,
            "gpus": hardware.gpus,
            "tensor_parallel": budget.devices,
            "vram_bytes": hardware.vram_bytes,
            "ram_bytes": hardware.ram_bytes,
            "context": budget.context,
            "kv_dtype": budget.kv_dtype,
            "capacity_bytes": budget.capacity_bytes,
            "needed_bytes": self.needed_bytes,
            "terms": [{"name": t.name, "bytes": t.nbytes, "exact": t.exact} for t in terms],
            "flags": self.flags,
            "options": [option.to_json() for option in self.options],
            "cached": budget.model.cached,
            "notes": list(self.notes),
        }


def _verdict(report: FitReport) -> str:
    budget = report.budget
    capacity, gpus = format_memory(budget.capacity_bytes), counted(budget.devices, "GPU")
    place = f"{gpus} of {capacity}" if budget.hardware.gpus else f"{capacity} of RAM"
    margin = format_memory(abs(budget.capacity_bytes - report.needed_bytes))
    path = escaped(budget.model.path)
    if report.verdict == "fits":
        return f"{path} fits in {place}, with {margin} to spare."
    if report.verdict == "weights_fit":
        return (
            f"{path}: only the weights are known to fit in {place}. They leave {margin} for the "
            f"{report.unknown}, whose size is unknown."
        )
    if report.unknown:
        return f"{path}: the weights alone are {margin} too large for {place}."
    return f"{path} does not fit in {place}: it is {margin} over."


def _terms(report: FitReport) -> Iterator[str]:
    is_uneven = isinstance(report.budget, LlamaCpp) and report.budget.devices > 1
    place = "On the fullest GPU:" if is_uneven else "On each GPU:"
    yield place if report.budget.hardware.gpus else "In RAM:"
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
            lines += [f"      {escaped(option.flags)}"] if fits and option.flags else []
    return [heading, *lines] if lines else []
