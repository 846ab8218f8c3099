"""How a weight is quantized, apart from who wrote it.

A weight is a stack of matrices of N rows and K columns. Each value is

    (number(code) − zero) × scale + offset

in float32, where zero, scale and offset belong to the value's group, and is rounded once to the
output type. The tensors that hold these are the weight's *parts*:

    codes           the packed numbers
    scales          one per group; none for a plain cast and for GGUF, whose blocks hold theirs
    zeros, offsets  one per group
    table           what the codes stand for
    group_index     each column's group, where groups are not runs of columns
    factor, divisor one number that every scale is multiplied or divided by
    row_scales      a second scale per row, applied after rounding to int8
    column_scales   one per column, applied last
    nested_table, nested_scales   for scales that are codes themselves
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .ggml import GGUF_TYPES, SHARED_CODE_TYPES, BlockType, Field, Number

Packing = Literal[
    "stream",  # each row is one little-endian string of bits
    "high_first",  # two codes in a byte, the first in the high nibble
    "words",  # as many codes as fit into 32 bits, the rest unused
    "columns",  # a stream, stored as 32-bit words [K·bits/32, N]
    "awq",  # 32-bit words [K, N/8], each holding eight rows in AWQ_ORDER
    "planes",  # a row's low four bits as a stream, then its high bits as another
    "ggml",  # GGUF's blocks
]
ScaleLayout = Literal[
    "rows",  # [N / group rows, K / group columns]
    "columns",  # the same, transposed
    "swizzled",  # in the tiles of 128 × 4 that cuBLAS reads
    "flat",  # groups run through the flattened matrix, across the ends of rows
]
ZeroLayout = Literal[
    "plain",  # as the scales are
    "rows",  # [N, groups], packed along the groups
    "down",  # [N, groups], packed along N
    "across",  # [groups, N], packed along N
    "across_less_one",  # the same, each one too low: GPTQ's first format
    "awq",  # as AWQ's codes are
]

AWQ_ORDER = (0, 4, 1, 5, 2, 6, 3, 7)  # the nibble of each of a word's eight rows
WHOLE = 0  # as the side of a group: the whole side of the matrix


@dataclass(frozen=True)
class Scheme:
    number: Number
    bits: int
    packing: Packing = "stream"
    group: tuple[int, int] = (WHOLE, WHOLE)
    """The rows and columns that share a scale. Groups at the edges may be short."""
    bias: int = 0
    """Subtracted from unsigned codes, and from packed zeros."""
    scale_type: Literal["float", "e4m3", "e8m0"] = "float"
    scale_layout: ScaleLayout = "rows"
    zero_layout: ZeroLayout = "plain"
    block_type: str = ""
    """The name of GGUF's block."""
    nested_group: int = 0
    nested_offset: float = 0.0
    """A scale that is a code is nested_table[code] × its group's nested scale + this."""
    multiplier: float = 1.0
    """Applied to each value after its scale."""
    rotation: int = 0
    """The length of the runs of a row that are finally multiplied by a Hadamard matrix."""
    transposed: bool = False
    """Whether the plain weight is [K, N]."""

    @classmethod
    def of_blocks(cls, name: str) -> Scheme:
        block = GGUF_TYPES[name]
        bits = sum(field.bits for field in block.fields)
        number = "table" if name in SHARED_CODE_TYPES else block.number
        return cls(number, bits, "ggml", (1, block.group), block.bias, block_type=name)

    def blocks(self, columns: int) -> BlockType | None:
        """Return the layout of a packing that splits its codes into fields."""
        if self.packing == "planes":
            fields = Field(0, 4), Field(columns // 2, self.bits - 4)
            return BlockType("planes", columns, columns * self.bits // 8, fields)
        return GGUF_TYPES.get(self.block_type)

    def __str__(self) -> str:
        if self.block_type:
            return self.block_type
        kind = {"unsigned": "int", "signed": "int", "table": "table"}.get(self.number)
        rows, columns = self.group
        if columns == WHOLE:
            grouping = "per tensor" if rows == WHOLE else "per row"
        else:
            grouping = f"in groups of {columns}" if rows == 1 else f"in blocks of {rows}x{columns}"
        number = f"{kind}{self.bits}" if kind else f"fp{self.bits} {self.number}"
        return f"{number} {grouping}{', rotated' if self.rotation else ''}"


INT8_ROWS = Scheme("signed", 8, group=(1, WHOLE))
MXFP8 = Scheme("e4m3", 8, group=(1, 32), scale_type="e8m0", scale_layout="swizzled")
NVFP4 = Scheme("e2m1", 4, "high_first", (1, 16), 0, "e4m3", "swizzled")
