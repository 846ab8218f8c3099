"""AWQ, as AutoAWQ writes it. Codes and zeros are four bits in int32 words.

gemm  qweight [K, N/8], qzeros [groups, N/8], both interleaved along N; scales [groups, N]
gemv  qweight [N, K/8], qzeros [N, z], scales [N, 8·z], both padded beyond the groups
"""

from __future__ import annotations

from collections.abc import Iterator

from ...core.scheme import Scheme
from ...core.values import as_integer
from ...loaders.checkpoint import Checkpoint
from .layer import FLOATS, Layer, QuantizedWeight, ceil_div, modules_with, unsupported
from .settings import Settings

DIALECT = "AWQ"
PER_WORD = 8


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    version = str(settings.get("version", "format", "checkpoint_format", default="gemm")).lower()
    bits = settings.get("bits", "w_bit", default=4)
    if version not in ("gemm", "gemv") or as_integer(bits) != 4:
        raise unsupported(checkpoint, f"{bits}-bit {DIALECT} '{version}'")
    size = settings.get("group_size", "q_group_size")
    for module in modules_with(checkpoint, "qweight", "qzeros"):
        layer = Layer.of_module(checkpoint, DIALECT, module)
        group_size = layer.group_size(size)
        yield _gemm(layer, group_size) if version == "gemm" else _gemv(layer, group_size)


def _gemm(layer: Layer, group_size: int) -> QuantizedWeight:
    columns, words = layer.take_codes("qweight", ("int32",), stacked=False)
    rows, groups = words * PER_WORD, ceil_div(columns, group_size or columns)
    layer.take("scales", "scales", FLOATS, [(groups, rows)])
    layer.take("zeros", "qzeros", ("int32",), [(groups, words)])
    scheme = Scheme(
        "unsigned", 4, "awq", (1, group_size), scale_layout="columns", zero_layout="awq"
    )
    return layer.found((rows, columns), scheme)


def _gemv(layer: Layer, group_size: int) -> QuantizedWeight:
    rows, words = layer.take_codes("qweight", ("int32",), stacked=False)
    columns = words * PER_WORD
    # The zeros of a row fill whole words, and whole runs of 1,024 columns.
    multiple = max(1, 128 // (group_size or columns))
    needed = ceil_div(ceil_div(columns, group_size or columns), PER_WORD)
    zero_words = ceil_div(needed, multiple) * multiple
    layer.take("scales", "scales", FLOATS, [(rows, zero_words * PER_WORD)])
    layer.take("zeros", "qzeros", ("int32",), [(rows, zero_words)])
    scheme = Scheme("unsigned", 4, group=(1, group_size), zero_layout="rows")
    return layer.found((rows, columns), scheme)
