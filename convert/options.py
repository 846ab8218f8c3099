"""The choices that converting offers. The command lists them without importing torch."""

from __future__ import annotations

OUTPUT_DTYPES = ("auto", "bfloat16", "float16", "float32")
FORMAT_NAMES = ("comfy-fp8", "block-fp8", "ct-int8", "ct-int4")
DEFAULT_SHARD_BYTES = 5_000_000_000
