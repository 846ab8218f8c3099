"""One device's memory: what a model needs of it, and what may be used."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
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
class Budget:
    """A model split evenly over the GPUs by tensor parallelism, or all in RAM if there is none."""

    model: ModelReport
    hardware: Hardware
    context: int
    kv_dtype: str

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

    def needed_bytes(self, weight_bytes: int) -> int:
        """Return what each device holds when `weight_bytes` of the model are on the devices."""
        return -(-weight_bytes // self.devices) + (self.kv_bytes or 0)

    def holds(self, weight_bytes: int) -> bool:
        return self.needed_bytes(weight_bytes) <= self.usable_bytes


def largest(limit: int, fits: Callable[[int], bool]) -> int | None:
    """Return the largest number from 0 to `limit` that fits, given that all below it do too."""
    first_misfit = bisect_left(range(limit + 1), True, key=lambda number: not fits(number))
    return first_misfit - 1 if first_misfit else None
