"""What no dialect claimed: plain FP8, helpers that can go, and signs of an unknown scheme."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator

from ...core.errors import Option, SchemeError
from ...core.patterns import match_all
from ...core.text import quoted
from ...loaders.checkpoint import Checkpoint
from .comfy import LEGACY_MARKER
from .layer import FP8, SUPPORTED, Layer, QuantizedWeight, fp8_scheme, fp8_tensors
from .settings import Settings, match_entries

PLAIN_FP8 = "plain fp8"
CACHE_TENSORS = ("k_scale", "v_scale", "q_scale", "kv_scale", "k_zero_point", "v_zero_point")
CACHE_BIASES = (".k_proj.k_bias", ".v_proj.v_bias")  # ModelOpt's; elsewhere v_bias is a real bias
# An FP8 weight beside one of these is not a plain cast.
SIGNS_OF_A_SCALE = ("scale", "scales", "scale_input", "input_scale")
CODE_DTYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32")

# The last levels by which other writers' files can be told without a config.
FOREIGN_TENSORS = {
    "W_q": "HQQ",
    "q_invperm": "EXL2",
    "trellis": "EXL3",
    "wscales": "SVDQuant (Nunchaku)",
    "_weight_qdata": "torchao",
    "weight_qdata": "torchao",
    "weight._data": "Quanto",
    "codebooks": "AQLM",
}
_FOREIGN_ENDINGS = tuple(f".{leaf}" for leaf in FOREIGN_TENSORS)
_PART = re.compile(
    r"(^|\.)(qweight|qzeros|scale_weight|qscale_weight|comfy_quant|SCB"
    r"|weight_(packed|zero_point|zeros|global_scale|s_rel|s_channel|codebook|g_idx|scales?|scale_2))$"
    r"|weight\.((nested_)?(absmax|quant_map)|blocks|scales)$"
    r"|_scale_inv$|_weight_scale(_2)?$|experts\.\w*(proj|w\d+)_(blocks|scales?)$"
)
_WEIGHT = re.compile(r"(^|\.)weight$|experts\.\w*(proj|w\d+)$")


def looks_quantized(checkpoint: Checkpoint, name: str) -> bool:
    """Tell whether a tensor is codes or scales, which mean nothing on their own."""
    info = checkpoint.info(name)
    is_packed = info.dtype.block_values > 1 or info.dtype.values_per_element > 1
    is_integer_matrix = info.dtype.name in CODE_DTYPES and len(info.shape) > 1
    return bool(is_packed or _PART.search(name) or (is_integer_matrix and _WEIGHT.search(name)))


def foreign_writer(name: str) -> str | None:
    if not name.endswith(_FOREIGN_ENDINGS):
        return None
    return next(writer for leaf, writer in FOREIGN_TENSORS.items() if name.endswith(f".{leaf}"))


def plain_casts(rest: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    """Yield FP8 tensors that have no scale. Under a config, only those that it excludes."""
    layers = {name: Layer.of_weight(rest, PLAIN_FP8, name) for name in fp8_tensors(rest)}
    modules = [layer.stem.removesuffix(".") for layer in layers.values()]
    globs = [entry for entry in settings.ignored if any(sign in entry for sign in "*?[")]
    excluded = match_entries(settings.ignored, modules, settings.path).first
    excluded |= match_all(globs, modules, "glob", settings.path).first
    for (name, layer), module in zip(layers.items(), modules, strict=True):
        info = rest.info(name)
        if settings.method and module not in excluded:
            raise Layer.of_weight(rest, settings.method, name).error("its scale is missing")
        if layer.leaf == "weight" and any(map(layer.has, SIGNS_OF_A_SCALE)):
            raise _unexplained(rest, name, settings)
        layer.take("codes", layer.leaf, FP8)
        yield layer.found(info.shape, fp8_scheme(info))


def refuse_unexplained(rest: Checkpoint, settings: Settings) -> None:
    for name in rest:
        if looks_quantized(rest, name):
            raise _unexplained(rest, name, settings)


def stray_helpers(
    rest: Checkpoint, weights: Collection[QuantizedWeight], settings: Settings
) -> Iterator[str]:
    """Yield markers, and the KV cache's scales, which sit on an attention block and not a layer."""
    blocks = {weight.name.rsplit(".", 2)[0] for weight in weights} if settings.method else set()
    has_cache_scheme = settings.get("kv_cache_scheme", "kv_cache_quant_algo") is not None
    for name in rest:
        owner, _, leaf = name.rpartition(".")
        is_in_block = owner in blocks or owner.rpartition(".")[0] in blocks
        is_of_cache = leaf in CACHE_TENSORS or name.endswith(CACHE_BIASES)
        if leaf == LEGACY_MARKER or (is_of_cache and (is_in_block or has_cache_scheme)):
            yield name


def _unexplained(checkpoint: Checkpoint, name: str, settings: Settings) -> SchemeError:
    if settings.method:
        cause = f"its scale or its weight is missing, or it is not {quoted(settings.method)}"
        advice, option = "Check that every shard is there.", None
    else:
        cause = "its scale is missing, or no config or marker says how"
        advice = "Open the model's folder."
        option = Option("config", "For a single file, give its quantization config with {}.")
    problem = f"{quoted(name)} is part of a quantized layer, but {cause}."
    return SchemeError(checkpoint.path, problem, f"Supported: {SUPPORTED}. {advice}", option)
