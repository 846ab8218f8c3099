"""Element types, under the names that torch and safetensors give them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class DType:
    """An element type. `name` is torch's; `code` is safetensors', where it has one."""

    name: str
    itemsize: int
    code: str | None
    block_values: int = 1
    """Above 1 for GGUF's quantized types, whose `itemsize` is that of a whole block."""

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    @property
    def is_complex(self) -> bool:
        return self.name.startswith("complex")

    @property
    def values_per_element(self) -> int:
        """torch counts a byte of two 4-bit floats as one element; safetensors counts two."""
        return 2 if self.name.endswith("_x2") else 1

    def __str__(self) -> str:
        return self.name


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", 1, "BOOL"),
        DType("uint8", 1, "U8"),
        DType("uint16", 2, "U16"),
        DType("uint32", 4, "U32"),
        DType("uint64", 8, "U64"),
        DType("int8", 1, "I8"),
        DType("int16", 2, "I16"),
        DType("int32", 4, "I32"),
        DType("int64", 8, "I64"),
        DType("float4_e2m1fn_x2", 1, "F4"),
        DType("float8_e4m3fn", 1, "F8_E4M3"),
        DType("float8_e4m3fnuz", 1, "F8_E4M3FNUZ"),
        DType("float8_e5m2", 1, "F8_E5M2"),
        DType("float8_e5m2fnuz", 1, "F8_E5M2FNUZ"),
        DType("float8_e8m0fnu", 1, "F8_E8M0"),
        DType("float16", 2, "F16"),
        DType("bfloat16", 2, "BF16"),
        DType("float32", 4, "F32"),
        DType("float64", 8, "F64"),
        DType("complex32", 4, None),
        DType("complex64", 8, "C64"),
        DType("complex128", 16, None),
    )
}
DTYPES_BY_CODE = {dtype.code: dtype for dtype in DTYPES.values() if dtype.code}
