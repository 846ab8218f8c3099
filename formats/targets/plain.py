"""A quantized checkpoint's names, dtypes and config once it is plain."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...core.dtypes import DTYPES
from ...core.errors import WeightsmithError
from ...core.tensor_info import TensorInfo
from ...loaders.checkpoint import Checkpoint
from ...loaders.tensors.lazy import LazyTensor
from ..dialects import comfy, gguf
from ..dialects.detection import Quantization
from ..dialects.layer import QuantizedWeight
from ..dialects.settings import SECTION, SETTINGS_FILES, without_section

OUTPUT_DTYPES = ("auto", "bfloat16", "float16", "float32")
DTYPE_KEYS = ("dtype", "torch_dtype")
STALE_SIDE_FILES = (*SETTINGS_FILES, "recipe.yaml", "quant_log.csv")


def plain_view(
    checkpoint: Checkpoint,
    found: Quantization,
    dtype: str,
    decoded: Callable[[QuantizedWeight, TensorInfo], LazyTensor],
) -> Checkpoint:
    """Replace each weight's parts by what `decoded` makes, in the order that they have on disk."""
    weights = {weight.parts["codes"]: weight for weight in found.weights}
    plain, tensors = set(found.plain), {}
    for name in checkpoint:
        if weight := weights.get(name):
            tensors[weight.name] = decoded(weight, TensorInfo(DTYPES[dtype], weight.shape))
        elif name in plain:
            tensors[name] = checkpoint.tensors[name]
    return replace(_described_as_plain(checkpoint, found, dtype), tensors=tensors)


def output_dtype(checkpoint: Checkpoint, found: Quantization, wanted: str) -> str:
    """For "auto", go by the config, or else by the matrices that were left unquantized."""
    if wanted not in OUTPUT_DTYPES:
        raise WeightsmithError(
            f"The dtype {wanted!r} is unknown.", f"Choose from {', '.join(OUTPUT_DTYPES)}."
        )
    if wanted != "auto":
        return wanted
    nbytes: Counter[str] = Counter()
    is_gguf = gguf.DIALECT in found.dialects  # it keeps small tensors in float32 in any model
    for info in map(checkpoint.info, found.plain):
        if len(info.shape) > 1 and not (is_gguf and info.dtype.itemsize == 4):
            nbytes[info.dtype.name] += info.nbytes
    named = [*map(checkpoint.config.get, DTYPE_KEYS), *(name for name, _ in nbytes.most_common())]
    return next((str(name) for name in named if name in OUTPUT_DTYPES[1:]), "bfloat16")


def _described_as_plain(checkpoint: Checkpoint, found: Quantization, dtype: str) -> Checkpoint:
    """Take the quantization out of the config and the header, but for layers that still have it."""
    stale = (SECTION, comfy.METADATA_KEY, *gguf.METADATA_KEYS)
    metadata = {key: value for key, value in checkpoint.metadata.items() if key not in stale}
    config = without_section(checkpoint.config)
    if found.weights:
        config = _with_dtype(config, dtype)
    if found.left_quantized:
        kept = checkpoint.renamed({name: name for name in found.plain})
        layers = comfy.header_layers(checkpoint).items()
        if left := {n: options for n, options in layers if comfy.module_named(kept, n) is not None}:
            metadata[comfy.METADATA_KEY] = json.dumps({"format_version": "1.0", "layers": left})
        if found.settings.method:
            config[SECTION] = found.settings.ignoring(weight.module for weight in found.weights)
    side_files = tuple(file for file in checkpoint.side_files if file.name not in STALE_SIDE_FILES)
    return replace(checkpoint, config=config, metadata=metadata, side_files=side_files)


def _with_dtype(config: dict[str, Any], dtype: str) -> dict[str, Any]:
    parts = {
        k: _with_dtype(v, dtype)
        for k, v in config.items()
        if k.endswith("_config") and isinstance(v, dict)
    }
    return config | parts | {key: dtype for key in DTYPE_KEYS if config.get(key)}
