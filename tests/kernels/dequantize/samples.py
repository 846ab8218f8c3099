"""Seeded random operands for every path through the kernels."""

import random
from dataclasses import replace

import torch

from weightsmith.core.ggml import GGUF_TYPES
from weightsmith.core.scheme import Scheme
from weightsmith.kernels.dequantize import reference
from weightsmith.kernels.dequantize.operands import ROW_MULTIPLE, Operands
from weightsmith.kernels.dequantize.packed import as_matrix

DTYPES = (torch.float32, torch.bfloat16, torch.float16)

NESTED = Scheme("table", 4, "high_first", nested_group=3, nested_offset=0.1)
# Each scheme with the optional operands that its writers give it.
CASES = {
    "e4m3": (Scheme("e4m3", 8), ""),
    "e5m2": (Scheme("e5m2", 8), ""),
    "e2m1": (Scheme("e2m1", 4), ""),
    "e2m1 high first": (Scheme("e2m1", 4, "high_first"), ""),
    "nf4": (Scheme("table", 4, "high_first"), "table"),
    "nested nf4": (NESTED, "table scale_table nested_scales"),
    "block fp8": (Scheme("e4m3", 8), "scale_rows"),
    "nvfp4": (Scheme("e2m1", 4), "scale_table"),
    "transposed": (Scheme("e2m1", 4, transposed=True), "scale_table"),
    "int8": (Scheme("signed", 8), "zeros"),
    "llm.int8": (Scheme("signed", 8, multiplier=1 / 127), ""),
    "signed int4": (Scheme("signed", 4), ""),
    **{f"int{b}": (Scheme("unsigned", b, bias=1 << b - 1), "zeros") for b in range(2, 9)},
    **{
        f"int{b} words": (Scheme("unsigned", b, "words", bias=1 << b - 1), "") for b in (3, 5, 6, 7)
    },
    **{f"gptq{b}": (Scheme("unsigned", b, "columns"), "zeros group_index") for b in (3, 4, 8)},
    "awq": (Scheme("unsigned", 4, "awq"), "zeros"),
    "w4a16": (Scheme("unsigned", 4, bias=8), "offsets"),
    "w4a8": (Scheme("table", 4), "table row_scales"),
    "w6a8": (Scheme("unsigned", 6, "planes", bias=32), "row_scales"),
    "rotated": (Scheme("signed", 8, rotation=64), ""),
    **{name: (Scheme.of_blocks(name), "") for name in GGUF_TYPES},
}


def random_operands(case, seed, multiple=1):
    """`multiple` divides the columns and the groups."""
    rng, (scheme, extras) = random.Random(f"{case} {seed}"), CASES[case]
    torch.manual_seed(rng.randrange(2**31))
    rows, columns, size = rng.randint(1, 40), rng.randint(1, 300), rng.choice((16, 24, 128, 300))
    columns, size = (-(-count // multiple) * multiple for count in (columns, size))
    if block := GGUF_TYPES.get(scheme.block_type):
        columns, size = block.values * rng.randint(1, 3), block.group
        shape = rows, columns // block.values * block.nbytes
    elif scheme.packing == "awq":
        rows = 8 * rng.randint(1, 5)
        shape = rows // 8, 4 * columns
    elif scheme.rotation:
        columns = scheme.rotation * rng.randint(1, 4)
        shape = rows, columns
    elif scheme.packing in ("planes", "high_first"):
        columns = max(4, multiple) * rng.randint(1, 75)
        shape = rows, columns * scheme.bits // 8
    else:
        per_word = 32 // scheme.bits if scheme.packing == "words" else 32 / scheme.bits
        shape = rows, 4 * int(-(-columns // per_word))
    size = min(size, columns)
    grid = rows, -(-columns // size)
    codes = torch.randint(256, shape, dtype=torch.uint8)
    if scheme.number == "e4m3" and seed % 2:
        codes &= 0xFE  # no NaN, which has a path of its own
    optional = {
        "zeros": torch.randint(16, grid).to((torch.int8, torch.int16, torch.float16)[seed % 3]),
        "scale_table": torch.randn(256),
        "nested_scales": torch.randn(-(-rows // NESTED.nested_group), 1),
        "scale_rows": 5,
        "offsets": torch.randn(grid).to(DTYPES[seed // 2 % 3]),
        "row_scales": torch.randn(rows, 1),
        "group_index": torch.randint(grid[1], (columns,)).int(),
    }
    table = torch.randn(16) if "table" in extras.split() else None
    scales = torch.randn(grid) * (8 if "row_scales" in extras else 0.1)
    if scheme.rotation:
        scales = scales.sign()  # every sum is then exact, in whichever order it is taken
    elif scheme.number in ("e2m1", "e4m3") and seed % 4 == 3:
        scales[-1, -1] = 2.0**124  # the largest of E8M0 leave no room for a further factor
    else:
        scales = scales.to(DTYPES[seed // 2 % 3])
    if "scale_table" in extras:
        scales = torch.randint(256, grid, dtype=torch.uint8)
    if "scale_rows" in extras:
        scales = scales[:: optional["scale_rows"]].contiguous()
    operands = Operands(scheme, rows, columns, codes, size, table, None if block else scales)
    return replace(
        operands, **{name: part for name, part in optional.items() if name in extras.split()}
    )


def assert_equals_reference(decode, case, seeds, device="cpu", multiple=1):
    """Odd seeds decode a slice that leaves out the first rows."""
    for seed in seeds:
        operands, dtype = random_operands(case, seed, multiple), DTYPES[seed % 3]
        expected = torch.empty(operands.rows, operands.columns, dtype=dtype)
        reference.decode(operands, expected)
        if seed % 2 and operands.rows > ROW_MULTIPLE:
            operands, expected = (
                operands.slice(ROW_MULTIPLE, operands.rows),
                expected[ROW_MULTIPLE:],
            )
        actual = as_matrix(torch.full((expected.numel(),), 7, dtype=dtype, device=device), operands)
        decode(operands.to(torch.device(device)), actual)
        torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)
