"""The block types of GGUF: how many values a block holds, and where their bits lie in it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

Number = Literal["unsigned", "signed", "e2m1", "e4m3", "e5m2", "table"]


@dataclass(frozen=True)
class Field:
    """Numbers of `bits` bits from byte `offset` of a block on.

    They fill the lowest bits of `run` bytes, then the next bits of the same bytes, and move on to
    the next `run` bytes when those are full.
    """

    offset: int
    bits: int
    run: int = 1

    def bit_of(self, index: Any) -> Any:
        """Return where number `index` starts, in bits. It may be a tensor of indices."""
        per_run = 8 * self.run // self.bits
        byte = self.offset + index // per_run * self.run + index % self.run
        return 8 * byte + index % per_run // self.run * self.bits


@dataclass(frozen=True)
class BlockType:
    """Blocks of `values` codes in `nbytes` bytes. A second field holds the codes' high bits."""

    name: str
    values: int
    nbytes: int
    fields: tuple[Field, ...]
    group: int = 32
    """How many values share a scale."""
    bias: int = 0
    number: Number = "unsigned"


BLOCK_TYPES = {
    block.name: block
    for block in (
        BlockType("Q4_0", 32, 18, (Field(2, 4, 16),), bias=8),
        BlockType("Q4_1", 32, 20, (Field(4, 4, 16),)),
        BlockType("Q5_0", 32, 22, (Field(6, 4, 16), Field(2, 1)), bias=16),
        BlockType("Q5_1", 32, 24, (Field(8, 4, 16), Field(4, 1))),
        BlockType("Q8_0", 32, 34, (Field(2, 8, 32),), number="signed"),
        BlockType("Q2_K", 256, 84, (Field(16, 2, 32),), group=16),
        BlockType("Q3_K", 256, 110, (Field(32, 2, 32), Field(0, 1, 32)), group=16, bias=4),
        BlockType("Q4_K", 256, 144, (Field(16, 4, 32),)),
        BlockType("Q5_K", 256, 176, (Field(48, 4, 32), Field(16, 1, 32))),
        BlockType("Q6_K", 256, 210, (Field(0, 4, 64), Field(128, 2, 32)), group=16, bias=32),
        BlockType("IQ4_NL", 32, 18, (Field(2, 4, 16),), number="table"),
        BlockType("IQ4_XS", 256, 136, (Field(8, 4, 16),), number="table"),
        BlockType("MXFP4", 32, 17, (Field(1, 4, 16),), number="e2m1"),
    )
}
