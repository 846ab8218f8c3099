"""The block types of GGUF: where the bits of each value's code, sign, scale and offset lie.

Every back end reads this one table, which follows the structs of ggml-common.h. A value is

    table[code] × sign × scale + offset
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

Number = Literal["unsigned", "signed", "e2m1", "e4m3", "e5m2", "table"]
SIGNS_PER_CODE = 8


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

    def starts(self, count: int) -> list[int]:
        return [self.bit_of(index) for index in range(count)]


@dataclass(frozen=True)
class Scattered:
    """Numbers of up to 8 bits that start at the bits `at`. If they are few, neighbours share."""

    bits: int
    at: tuple[int, ...]

    def starts(self, count: int) -> list[int]:
        return [self.at[index * len(self.at) // count] for index in range(count)]


Fields = tuple[Field | Scattered, ...]  # the pieces of one number, lowest first


@dataclass(frozen=True)
class Factor:
    """A group's scale or offset: the block's float16 × table[the group's code]. One may lack."""

    half: Fields = ()
    code: Fields = ()
    table: tuple[float, ...] = ()


@dataclass(frozen=True)
class BlockType:
    """Blocks of `values` values in `nbytes` bytes."""

    name: str
    values: int
    nbytes: int
    fields: Fields
    scale: Factor = Factor()
    offset: Factor = Factor()
    group: int = 32
    """How many values share a scale."""
    bias: int = 0
    number: Number = "unsigned"
    table: tuple[float, ...] = ()
    step: int = 1
    """How many values a code stands for. More than one are a row of the type's codebook."""
    signs: Fields = ()
    """Eight signs each. Where there are seven, the eighth makes the negative ones even."""
    digits: tuple[int, ...] = ()
    """For bytes that hold several values in base 3: each value's page of 256 in the table."""

    @property
    def runs(self) -> list[Field]:
        """The codes' low and high bits, for a type in which each value has its own."""
        return [field for field in self.fields if isinstance(field, Field)]


def _at(bits: int, offsets: Iterable[int], *shifts: int) -> Scattered:
    """Numbers that start `shifts` bits after each of the bytes `offsets`."""
    return Scattered(bits, tuple(8 * byte + shift for byte in offsets for shift in shifts or (0,)))


def _half(offset: int, *code: Field | Scattered, table: Iterable[float] = ()) -> Factor:
    return Factor((_at(8, [offset]), _at(8, [offset + 1])), code, tuple(map(float, table)))


def _six_bits(offset: int, shift: int) -> Fields:
    """Four whole in bytes from `offset`; four in nibbles, whose top bits fill those bytes up."""
    own = range(offset, offset + 4)
    low = _at(4, own).at + _at(4, range(12, 16), shift).at
    return Scattered(4, low), Scattered(2, _at(2, own, 4).at + _at(2, own, 6).at)


def _eighths(offset: int, *code: Field | Scattered) -> Factor:
    return _half(offset, *code, table=((2 * n + 1) / 8 for n in range(16)))


def _unsigned_e4m3(code: int) -> float:
    exponent, mantissa = code >> 3 & 15, code & 7
    return 0.0 if code == 0x7F else (mantissa + 8 * bool(exponent)) * 2.0 ** (max(exponent, 1) - 10)


_ODD, _CENTRED = range(1, 32, 2), range(-32, 32)
_INT8 = (*range(128), *range(-128, 0))
_IQ4 = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLE_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)  # with scales of a half
_K_FACTORS = (
    _half(0, *_six_bits(4, 0), table=range(64)),
    _half(2, *_six_bits(8, 4), table=(-float(n) for n in range(64))),
)
_SEVENS = (0, 7, 14, 21)  # four codes for signs in a 32-bit word, below a 4-bit scale
# TQ1_0's runs: the first byte, how many bytes, and how many digits of each.
_TERNARY = [
    (first + byte, digit)
    for first, count, digits in ((0, 32, 5), (32, 16, 5), (48, 4, 4))
    for digit in range(digits)
    for byte in range(count)
]
_TERNARY_DIGITS = tuple((n * 3**digit % 256 * 3 >> 8) - 1 for digit in range(5) for n in range(256))

# fmt: off
# The types in which each value has bits of its own.
BLOCK_TYPES = {block.name: block for block in (
    BlockType("Q4_0", 32, 18, (Field(2, 4, 16),), _half(0), bias=8),
    BlockType("Q4_1", 32, 20, (Field(4, 4, 16),), _half(0), _half(2)),
    BlockType("Q5_0", 32, 22, (Field(6, 4, 16), Field(2, 1)), _half(0), bias=16),
    BlockType("Q5_1", 32, 24, (Field(8, 4, 16), Field(4, 1)), _half(0), _half(2)),
    BlockType("Q8_0", 32, 34, (Field(2, 8, 32),), _half(0), number="signed"),
    BlockType("Q2_K", 256, 84, (Field(16, 2, 32),), _half(80, _at(4, range(16)), table=range(16)),
              _half(82, _at(4, range(16), 4), table=(-float(n) for n in range(16))), group=16),
    BlockType("Q3_K", 256, 110, (Field(32, 2, 32), Field(0, 1, 32)),
              _half(108, Field(96, 4, 8), Field(104, 2, 4), table=_CENTRED), group=16, bias=4),
    BlockType("Q4_K", 256, 144, (Field(16, 4, 32),), *_K_FACTORS),
    BlockType("Q5_K", 256, 176, (Field(48, 4, 32), Field(16, 1, 32)), *_K_FACTORS),
    BlockType("Q6_K", 256, 210, (Field(0, 4, 64), Field(128, 2, 32)),
              _half(208, Field(192, 8), table=_INT8), group=16, bias=32),
    BlockType("IQ4_NL", 32, 18, (Field(2, 4, 16),), _half(0), number="table", table=_IQ4),
    BlockType("IQ4_XS", 256, 136, (Field(8, 4, 16),),
              _half(0, Field(4, 4), Field(2, 2), table=_CENTRED), number="table", table=_IQ4),
    BlockType("MXFP4", 32, 17, (Field(1, 4, 16),),
              Factor((), (Field(0, 8),), tuple(2.0 ** (n - 128) for n in range(256))),
              number="table", table=_DOUBLE_E2M1),
    BlockType("NVFP4", 64, 36, (Field(4, 4, 8),),
              Factor((), (Field(0, 8),), tuple(_unsigned_e4m3(n) / 2 for n in range(256))),
              group=16, number="table", table=_DOUBLE_E2M1),
    BlockType("TQ2_0", 256, 66, (Field(0, 2, 32),), _half(64), group=256, bias=1),
)}
# The types in which several values share a code.
SHARED_CODE_TYPES = {block.name: block for block in (
    BlockType("TQ1_0", 256, 54, (_at(8, (byte for byte, _ in _TERNARY)),), _half(52), group=256,
              table=_TERNARY_DIGITS, digits=tuple(digit for _, digit in _TERNARY)),
    # IQ1's last bit chooses between two copies of the codebook, an eighth above and below it.
    BlockType("IQ1_S", 256, 50,
              (Field(2, 8), _at(3, range(34, 50, 2), 0, 3, 6, 9), _at(1, range(34, 50, 2), 15)),
              _half(0, _at(3, range(34, 50, 2), 12), table=_ODD), step=8),
    BlockType("IQ1_M", 256, 56, (Field(0, 8), Field(32, 4)),
              Factor(tuple(_at(4, [byte], 4) for byte in range(49, 56, 2)),
                     (_at(3, range(48, 56, 2), 0, 3, 6, 9),), tuple(_ODD)), group=16, step=8),
    BlockType("IQ2_XXS", 256, 66, (_at(8, range(2, 66, 8), 0, 8, 16, 24),),
              _eighths(0, _at(4, range(6, 66, 8), 28)),
              step=8, signs=(_at(7, range(6, 66, 8), *_SEVENS),)),
    BlockType("IQ2_XS", 256, 74, (_at(8, range(2, 66, 2)), _at(1, range(2, 66, 2), 8)),
              _eighths(0, Field(66, 4)), group=16, step=8, signs=(_at(7, range(2, 66, 2), 9),)),
    BlockType("IQ2_S", 256, 82, (Field(2, 8), Field(66, 2)), _eighths(0, Field(74, 4)),
              group=16, step=8, signs=(Field(34, 8),)),
    BlockType("IQ3_XXS", 256, 98, (Field(2, 8),),
              _half(0, _at(4, range(66, 98, 4), 28), table=(n / 4 for n in _ODD)),
              step=4, signs=(_at(7, range(66, 98, 4), *_SEVENS),)),
    BlockType("IQ3_S", 256, 110, (Field(2, 8), Field(66, 1)), _half(0, Field(106, 4), table=_ODD),
              step=4, signs=(Field(74, 8),)),
)}
# fmt: on
GGUF_TYPES = BLOCK_TYPES | SHARED_CODE_TYPES
