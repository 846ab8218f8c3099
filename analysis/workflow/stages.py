"""The stages of a diffusion workflow, and where ComfyUI would put their weights.

A stage runs alone. The card holds its working memory and as much of its weights as fits beside
that. What room is left keeps the other stages' weights, and all the rest waits in RAM.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ...core.text import format_memory


class Job(Enum):
    ENCODE = "text encoding"
    SAMPLE = "sampling"
    DECODE = "VAE decoding"


class Verdict(Enum):
    """From the best to the worst."""

    STAYS = "stays on the card"
    IN_RAM = "runs in RAM"
    TILES = "decodes in tiles"
    STREAMS = "streams"
    OVER_VRAM = "may run out of VRAM"
    OVER_RAM = "runs out of RAM"


@dataclass(frozen=True)
class Machine:
    card: str | None
    """The GPU's name. Without one, everything runs in RAM."""
    vram_bytes: int
    ram_bytes: int
    reserve_bytes: int
    """What ComfyUI leaves to other programs."""
    least_working_bytes: int
    """What it keeps free for a stage that asks for less."""
    has_efficient_attention: bool


class Smaller(NamedTuple):
    """A file as Quantize would write it."""

    format: str
    nbytes: int
    include: str = ""


@dataclass(frozen=True)
class Weights:
    path: str
    family: str | None
    held_as: str
    """The dtype or the quantization of most of them, once they are loaded."""
    nbytes: int
    formats: Sequence[Smaller] = ()


@dataclass(frozen=True)
class Stage:
    job: Job
    weights: tuple[Weights, ...]
    estimate_bytes: int
    """ComfyUI's estimate of the working memory, or 0 where it has none."""
    uses_card: bool
    result_bytes: int = 0
    """What it leaves in RAM, where that is large: the decoded frames."""

    @property
    def weight_bytes(self) -> int:
        return sum(each.nbytes for each in self.weights)


@dataclass(frozen=True)
class Placement:
    stage: Stage
    machine: Machine
    idle_bytes: int
    """The weights of the other stages."""

    @property
    def working_bytes(self) -> int:
        return max(self.stage.estimate_bytes, self.machine.least_working_bytes)

    @property
    def room_bytes(self) -> int:
        """What the card has left for weights. It is negative if the work alone is too much."""
        working = self.working_bytes if self.stage.uses_card else 0
        return self.machine.vram_bytes - self.machine.reserve_bytes - working

    @property
    def vram_bytes(self) -> int:
        """What it takes to keep the whole stage on the card."""
        needed = self.stage.weight_bytes + self.working_bytes + self.machine.reserve_bytes
        return needed if self.stage.uses_card else 0

    @property
    def streamed_bytes(self) -> int:
        if not self.stage.uses_card or self.stage.job is Job.DECODE:
            return 0
        return max(0, self.stage.weight_bytes - max(0, self.room_bytes))

    @property
    def ram_terms(self) -> dict[str, int]:
        own, room = self.stage.weight_bytes, max(0, self.room_bytes)
        if self.stage.uses_card:
            terms, room = {"streamed weights": self.streamed_bytes}, max(0, room - own)
        else:
            terms = {"weights": own, "working memory": self.working_bytes}
        idle = max(0, self.idle_bytes - room)
        return {**terms, "other models": idle, "decoded frames": self.stage.result_bytes}

    @property
    def ram_bytes(self) -> int:
        return sum(self.ram_terms.values())

    @property
    def verdict(self) -> Verdict:
        if self.ram_bytes > self.machine.ram_bytes:
            return Verdict.OVER_RAM
        if not self.stage.uses_card:
            return Verdict.IN_RAM
        if self.stays(self.stage.weight_bytes):
            return Verdict.STAYS
        if self.stage.job is Job.DECODE:
            return Verdict.TILES
        return Verdict.STREAMS if self.room_bytes >= 0 else Verdict.OVER_VRAM

    @property
    def summary(self) -> str:
        streams = f"streams {format_memory(self.streamed_bytes)} from RAM"
        longer = {Verdict.STREAMS: streams, Verdict.OVER_VRAM: f"{streams} and may run out of VRAM"}
        return longer.get(self.verdict, self.verdict.value)

    def stays(self, weight_bytes: int) -> bool:
        """Tell whether weights of some size would stay on the card in this stage."""
        return self.stage.uses_card and weight_bytes <= self.room_bytes


def place(stages: Sequence[Stage], machine: Machine) -> tuple[Placement, ...]:
    total_bytes = sum(stage.weight_bytes for stage in stages)
    return tuple(Placement(stage, machine, total_bytes - stage.weight_bytes) for stage in stages)
