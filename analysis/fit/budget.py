"""One device's memory: what a model needs of it, and what may be used."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..inspect.report import ModelReport
from .hardware import Hardware

USABLE_PERCENT = 95  # the rest is for activations and the engine itself, as KTransformers has it

# Bytes per cached value. llama.cpp's two types add a float16 scale to every 32 values.
KV_DTYPES = {
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "fp8": 1,
    "q8_0": 34 / 32,
    "q4_0": 18 / 32,
}


@dataclass(frozen=True)
class Term:
    """One part of what each device holds. Its size is None if it cannot be known."""

    name: str
    nbytes: int | None
    exact: bool
    detail: str = ""


@dataclass(frozen=True)
class Budget:
    """A model split evenly over the GPUs by tensor parallelism, or all in RAM if there is none."""

    model: ModelReport
    hardware: Hardware
    context: int
    kv_dtype: str
    is_cache_assumed: bool = False

    @property
    def devices(self) -> int:
        """Tensor parallelism takes a power of two."""
        return 1 << max(self.hardware.gpus, 1).bit_length() - 1

    @property
    def capacity_bytes(self) -> int:
        return self.hardware.vram_bytes if self.hardware.gpus else self.hardware.ram_bytes

    @property
    def usable_bytes(self) -> int:
        return self.capacity_bytes * USABLE_PERCENT // 100

    @property
    def kv_bytes(self) -> int | None:
        kv = self.model.kv
        return kv.nbytes(self.context, KV_DTYPES[self.kv_dtype], self.devices) if kv else None

    @property
    def terms(self) -> tuple[Term, ...]:
        """What the fullest device holds, without the reserve."""
        experts = self.model.moe.routed_bytes // self.devices
        rest = -(-self.model.total_bytes // self.devices) - experts
        is_whole = self.devices == 1  # split, small tensors such as norms are on every device
        return *weight_terms(rest, experts, exact=is_whole), self.cache_term(self.kv_bytes)

    @property
    def device_bytes(self) -> int:
        return sum(term.nbytes or 0 for term in self.terms)

    @property
    def fits(self) -> bool:
        """Whether the terms that are known do."""
        return self.device_bytes <= self.usable_bytes

    @property
    def flags(self) -> str:
        """What makes the engine use memory as the terms say, where the file tells the engine."""
        return ""

    @property
    def cache_types(self) -> Iterable[str]:
        """The smaller types of cache that the engine has, the most precise first."""
        return ("fp8",) if self.model.kv else ()

    @property
    def gpu_counts(self) -> Iterable[int]:
        """The numbers of GPUs that the engine can split the model over."""
        heads = self.model.attention_heads or 0
        return (count for count in (2, 4, 8, 16, 32, 64) if heads % count == 0)

    def cache_term(self, nbytes: int | None) -> Term:
        sequence = f"for one sequence of {self.context:,} tokens in {self.kv_dtype}"
        return Term("KV cache", nbytes, nbytes is not None and not self.is_cache_assumed, sequence)

    def needed_bytes(self, weight_bytes: int) -> int:
        """Return what each device holds when `weight_bytes` of the model are on the devices."""
        return -(-weight_bytes // self.devices) + (self.kv_bytes or 0)

    def holds(self, weight_bytes: int) -> bool:
        return self.needed_bytes(weight_bytes) <= self.usable_bytes


class WeightsAlone(Budget):
    """A part of a ComfyUI workflow. It runs on one device, and the picture decides the rest."""

    @property
    def devices(self) -> int:
        return 1

    @property
    def terms(self) -> tuple[Term, ...]:
        return Term("weights", self.model.total_bytes, True), Term("working memory", None, False)

    @property
    def gpu_counts(self) -> Iterable[int]:
        return ()


def weight_terms(rest: int, experts: int, *, exact: bool) -> list[Term]:
    if not experts:
        return [Term("weights", rest, exact)]
    return [Term("other weights", rest, exact), Term("routed experts", experts, exact)]


def largest(limit: int, fits: Callable[[int], bool]) -> int | None:
    """Return the largest number from 0 to `limit` that fits, given that all below it do too."""
    first_misfit = bisect_left(range(limit + 1), True, key=lambda number: not fits(number))
    return first_misfit - 1 if first_misfit else None
