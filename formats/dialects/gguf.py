"""GGUF's block types. The container has already named each tensor's; `core.ggml` lays them out."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.ggml import GGUF_TYPES
from ...core.scheme import Scheme
from ...loaders.checkpoint import Checkpoint
from .layer import QuantizedWeight, unsupported
from .settings import Settings

DIALECT = "GGUF"
METADATA_KEYS = ("general.file_type", "general.quantization_version")


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    for name in checkpoint:
        info = checkpoint.info(name)
        if info.dtype.block_values == 1:
            continue
        if info.dtype.name not in GGUF_TYPES:
            raise unsupported(checkpoint, f"{DIALECT} {info.dtype}", name)
        scheme = Scheme.of_blocks(info.dtype.name)
        yield QuantizedWeight(name, info.shape, DIALECT, scheme, {"codes": name})
