"""gpt-oss's MXFP4 experts.

NAME_blocks  uint8 [E, N, K/32, 16] of FP4, low nibble first
NAME_scales  E8M0 [E, N, K/32]

The plain weight NAME is [E, K, N].
"""

from __future__ import annotations

from collections.abc import Iterator

from ...core.scheme import Scheme
from ...loaders.checkpoint import Checkpoint
from .layer import E8M0_BYTES, Layer, QuantizedWeight
from .settings import Settings

DIALECT = "gpt-oss MXFP4"
FUSED_EXPERTS = ("experts.gate_up_proj", "experts.down_proj")
GROUP = 32
SCHEME = Scheme("e2m1", 4, group=(1, GROUP), scale_type="e8m0", transposed=True)


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    packed = (name for name in checkpoint if name.endswith(("_blocks", "_scales")))
    for name in dict.fromkeys(name.rpartition("_")[0] for name in packed):
        if name.endswith(FUSED_EXPERTS):
            yield _weight(Layer.of_weight(checkpoint, DIALECT, name))


def _weight(layer: Layer) -> QuantizedWeight:
    stored = layer.take_codes(f"{layer.leaf}_blocks", ("uint8",))
    if len(stored) != 4 or stored[-1] != GROUP // 2:
        raise layer.error(f"its blocks have shape {list(stored)}, not [E, N, K/32, 16]")
    experts, rows, groups, _ = stored
    layer.take("scales", f"{layer.leaf}_scales", E8M0_BYTES, [stored[:-1]])
    return layer.found((experts, groups * GROUP, rows), SCHEME)
