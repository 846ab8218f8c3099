"""What is to be trained and on how many devices, and the choices that a search makes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ...core.errors import PlanError
from ...core.layout import Stages
from ...core.text import quoted, shown

MAX_LAYERS = 256  # the search weighs every pair of cuts; the deepest models have about 130
MAX_DEVICES = 1 << 20
MAX_COUNT = 1 << 24  # of tokens in a sequence, and of sequences in a batch
MAX_MULTIPLIER = 64
RECOMPUTE: tuple[str, ...] = ("none", "selective", "full")
ZERO_STAGES = (0, 1, 2, 3)


class Precision(NamedTuple):
    """What a parameter needs, in multiples of its size in 16 bits."""

    weights: float
    gradients: float
    gradient_copy: float
    """What bf16 adds by summing its gradients in 32 bits."""
    master: float
    optimizer: float


# Megatron's 18, 20 and 16 bytes. The master copy of fp16 includes 32-bit gradients.
PRECISIONS = {
    "bf16": Precision(1, 1, 1, 2, 4),
    "fp16": Precision(1, 1, 0, 4, 4),
    "fp32": Precision(2, 2, 0, 0, 4),
}
TINKER_FP16_MASTER = 2  # the ZeRO paper's count, which keeps no 32-bit gradients


def check_count(name: str, value: int | None, most: int, least: int = 1) -> None:
    if value is not None and (type(value) is not int or not least <= value <= most):
        raise PlanError(f"The {name} cannot be {shown(value)}.", f"Give {least} to {most:,}.")


def check_option(name: str, value: object, options: tuple[object, ...]) -> None:
    if value is not None and value not in options:
        listed = ", ".join(map(str, options))
        raise PlanError(f"The {name} cannot be {quoted(str(value))}.", f"Give one of {listed}.")


@dataclass(frozen=True)
class Job:
    layers: int
    seq_length: int
    global_batch_size: int
    devices: int
    devices_per_node: int
    precision: str = "bf16"
    master_multiplier: float | None = None
    optimizer_multiplier: float | None = None
    lora_rank: int = 0
    tinker_compatible: bool = False

    def __post_init__(self) -> None:
        check_count("number of layers", self.layers, MAX_LAYERS)
        check_count("number of devices", self.devices, MAX_DEVICES)
        check_count("number of devices per node", self.devices_per_node, MAX_DEVICES)
        check_count("sequence length", self.seq_length, MAX_COUNT)
        check_count("global batch size", self.global_batch_size, MAX_COUNT)
        check_count("LoRA rank", self.lora_rank, MAX_COUNT, least=0)
        check_option("precision", self.precision, tuple(PRECISIONS))
        multipliers = {"master": self.master_multiplier, "optimizer": self.optimizer_multiplier}
        for name, value in multipliers.items():
            if value is not None and not 0 <= value <= MAX_MULTIPLIER:
                raise PlanError(
                    f"The {name} multiplier cannot be {value}.", f"Give 0 to {MAX_MULTIPLIER}."
                )

    def sizes(self, master: float | None, optimizer: float | None) -> Precision:
        """Take each multiplier from the job, or else from a block, or else from the precision."""
        usual = PRECISIONS[self.precision]
        if self.tinker_compatible and self.precision == "fp16":
            usual = usual._replace(master=TINKER_FP16_MASTER)
        masters = self.master_multiplier, master, usual.master
        optimizers = self.optimizer_multiplier, optimizer, usual.optimizer
        return usual._replace(
            master=next(value for value in masters if value is not None),
            optimizer=next(value for value in optimizers if value is not None),
        )


@dataclass(frozen=True)
class Choices:
    """The parts of a layout that are fixed. The search chooses what is None."""

    tp: int | None = None
    sp: bool | None = None
    ep: int | None = None
    pp: int | None = None
    vpp: int | None = None
    dp: int | None = None
    mbs: int | None = None
    zero: int | None = None
    recompute: str | None = None
    stage_layers: Stages | None = None
    """Layers per stage: a row for each virtual stage, as in a Layout."""
    even_stages: bool = False

    def __post_init__(self) -> None:
        for name in ("tp", "ep", "pp", "vpp", "dp"):
            check_count(f"{name.upper()} size", getattr(self, name), MAX_DEVICES)
        check_count("micro-batch size", self.mbs, MAX_COUNT)
        check_option("ZeRO stage", self.zero, ZERO_STAGES)
        check_option("recompute", self.recompute, RECOMPUTE)
        if (rows := self.stage_layers) is None:
            return
        if not rows or len({len(row) for row in rows}) > 1 or not rows[0]:
            raise PlanError("Give every virtual stage one number of layers for each stage.")
        check_count("number of stages", len(rows) * len(rows[0]), 2 * MAX_LAYERS)
        for count in (count for row in rows for count in row):
            check_count("number of layers in a stage", count, MAX_LAYERS, least=0)
        for name, size in (("pp", len(rows[0])), ("vpp", len(rows))):
            if getattr(self, name) not in (None, size):
                raise PlanError(
                    f"The layers per stage mean {name.upper()} {size}, not {getattr(self, name)}.",
                    "Leave one of the two out.",
                )
            object.__setattr__(self, name, size)


class Sharding(NamedTuple):
    """What decides the cost of one block."""

    tp: int = 1
    sp: bool = False
    ep: int = 1
    mbs: int = 1
    algo: int = 0
    """Tells apart a profile's measurements of one sharding."""


@dataclass(frozen=True)
class Strategy:
    """All of a layout but which layers go where."""

    sharding: Sharding
    pp: int
    dp: int
    vpp: int = 1
    zero: int = 0
    recompute: str = "none"

    def __str__(self) -> str:
        tp, sp, ep, mbs, algo = self.sharding
        parts = (
            f"TP {tp}{' with SP' if sp else ''}",
            f"PP {self.pp}{f' x {self.vpp} virtual' if self.vpp > 1 else ''}",
            f"DP {self.dp}",
            f"EP {ep}" if ep > 1 else "",
            f"micro-batch {mbs}",
            f"ZeRO {self.zero}" if self.zero else "",
            f"{self.recompute} recompute" if self.recompute != "none" else "",
            f"algorithm {algo}" if algo else "",
        )
        return ", ".join(filter(None, parts))
