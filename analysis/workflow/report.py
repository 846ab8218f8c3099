"""A workflow's fit as a report: its text and its JSON."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import PurePath
from typing import Any, NamedTuple

from ...core.text import counted, escaped, format_memory
from .stages import Job, Machine, Placement, Verdict, Weights


@dataclass(frozen=True)
class Picture:
    """What the workflow makes."""

    width: int
    height: int
    frames: int = 1
    batch: int = 1

    def __str__(self) -> str:
        frames = f", {counted(self.frames, 'frame')}" if self.frames > 1 else ""
        batch = f", batch of {self.batch:,}" if self.batch > 1 else ""
        return f"{self.width} x {self.height}{frames}{batch}"


class Alternative(NamedTuple):
    """A stage's largest file in another format."""

    format: str
    nbytes: int
    include: str
    stays: bool

    @property
    def name(self) -> str:
        return f"{self.format} with include={self.include}" if self.include else self.format


@dataclass(frozen=True)
class WorkflowReport:
    picture: Picture
    machine: Machine
    placements: tuple[Placement, ...]
    notes: tuple[str, ...] = ()

    @property
    def worst(self) -> Placement:
        order = list(Verdict)
        return max(self.placements, key=lambda p: (order.index(p.verdict), p.streamed_bytes))

    @property
    def stays_on_card(self) -> bool:
        return self.worst.verdict is Verdict.STAYS

    @property
    def summary(self) -> str:
        if self.stays_on_card:
            return f"Every stage {Verdict.STAYS.value}"
        return f"{_title(self.worst)} {self.worst.summary}"

    def __str__(self) -> str:
        machine = self.machine
        card = f"{format_memory(machine.vram_bytes)} of VRAM ({machine.card})"
        heading = (
            f"{self.summary}.\n{self.picture}, with {card if machine.card else 'no card'} "
            f"and {format_memory(machine.ram_bytes)} of RAM."
        )
        stages = ["\n".join(_lines(placement)) for placement in self.placements]
        notes = "\n".join(f"Note: {note}" for note in self.notes)
        return "\n\n".join(filter(None, [heading, *stages, notes]))

    def to_json(self) -> dict[str, Any]:
        return {
            "summary": self.summary,
            "verdict": self.worst.verdict.value,
            "stays_on_card": self.stays_on_card,
            **asdict(self.picture),
            **asdict(self.machine),
            "stages": [_stage_json(placement) for placement in self.placements],
            "notes": list(self.notes),
        }


def alternatives(placement: Placement) -> list[Alternative]:
    """List the smaller formats of a stage's largest file, the largest first.

    A format that includes more layers is listed, last, where it would not stay without them.
    """
    largest = _largest(placement)
    others = placement.stage.weight_bytes - largest.nbytes
    found = [Alternative(*x, placement.stays(x.nbytes + others)) for x in largest.formats]
    enough = {x.format for x in found if not x.include and x.stays}
    is_needed = not placement.stays(placement.stage.weight_bytes)
    needed = [x for x in found if not x.include or (is_needed and x.format not in enough)]
    return sorted(needed, key=lambda x: (x.include, -x.nbytes))


def _largest(placement: Placement) -> Weights:
    return max(placement.stage.weights, key=lambda weights: weights.nbytes)


def _title(placement: Placement) -> str:
    name = placement.stage.job.value
    return name[0].upper() + name[1:]


def _file(weights: Weights) -> str:
    return escaped(PurePath(weights.path).name)


def _lines(placement: Placement) -> Iterator[str]:
    def row(name: str, nbytes: int, remark: str) -> str:
        return f"  {name:<16}{format_memory(nbytes):>11}  {remark}"

    stage, machine = placement.stage, placement.machine
    yield f"{_title(placement)}: {placement.summary}"
    for each in stage.weights:
        details = ", ".join(filter(None, (each.family, each.held_as)))
        yield row("weights", each.nbytes, f"{_file(each)} ({details})")
    source = "ComfyUI's estimate"
    if stage.estimate_bytes < placement.working_bytes:
        estimate = format_memory(stage.estimate_bytes) if stage.estimate_bytes else "none"
        source = f"the least that ComfyUI keeps free (its estimate: {estimate})"
    yield row("working memory", placement.working_bytes, source)
    if stage.uses_card:
        yield row("reserve", machine.reserve_bytes, "for other programs")
        yield row("VRAM", placement.vram_bytes, f"of {format_memory(machine.vram_bytes)}")
    terms = ", ".join(name for name, nbytes in placement.ram_terms.items() if nbytes)
    capacity = f"of {format_memory(machine.ram_bytes)}"
    yield row("RAM", placement.ram_bytes, f"{capacity}, for {terms}" if terms else capacity)
    is_of_interest = stage.job is Job.SAMPLE or placement.streamed_bytes
    if stage.uses_card and is_of_interest and (others := alternatives(placement)):
        file = _file(_largest(placement))
        if staying := [each for each in others if each.stays]:
            yield f"  In these formats, {file} would stay on the card:"
            yield from (f"    {x.name:<36}{format_memory(x.nbytes):>11}" for x in staying)
        else:
            least = min(others, key=lambda each: each.nbytes)
            size = format_memory(least.nbytes)
            yield f"  No format would stay. The smallest is {least.name}, at {size}."
        if any(each.include for each in staying):
            yield "  With include=modulation, Quantize takes those layers too. That is less exact."


def _stage_json(placement: Placement) -> dict[str, Any]:
    stage = placement.stage
    return {
        "name": stage.job.value,
        "verdict": placement.verdict.value,
        "summary": placement.summary,
        "uses_card": stage.uses_card,
        "files": [
            {"path": w.path, "family": w.family, "held_as": w.held_as, "bytes": w.nbytes}
            for w in stage.weights
        ],
        "weight_bytes": stage.weight_bytes,
        "comfyui_estimate_bytes": stage.estimate_bytes or None,
        "working_bytes": placement.working_bytes,
        "needed_vram_bytes": placement.vram_bytes,
        "streamed_bytes": placement.streamed_bytes,
        "needed_ram_bytes": placement.ram_bytes,
        "ram_terms": placement.ram_terms,
        "formats": [
            {"format": format, "include": include, "bytes": nbytes, "stays_on_card": stays}
            for format, nbytes, include, stays in alternatives(placement)
        ],
    }
