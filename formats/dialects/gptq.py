"""GPTQ, as AutoGPTQ and GPTQModel write it.

qweight  int32 [K·bits/32, N], a stream of bits down each column
qzeros   int32 [groups, N·bits/32], along each row; one too low in the first format
scales   [groups, N]
g_idx    [K], each column's group

Words may have 8 or 16 bits instead. K is always the input, so the plain weight of an embedding, and
of GPT-2's Conv1D, is [K, N].
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ...core.patterns import match_all
from ...core.scheme import WHOLE, Scheme
from ...loaders.checkpoint import Checkpoint
from .layer import FLOATS, Layer, QuantizedWeight, ceil_div, modules_with, unsupported
from .settings import Settings

DIALECT = "GPTQ"
MIDDLE_ZEROS = {2: 0xAA, 4: 0x88, 8: 0x80}  # a byte of a symmetric layer's true zeros, by bits
WORDS = ("int32", "int16", "int8")
EMBEDDING = re.compile(r"(.*\.)?(embed_tokens|embed_in|wte|(word|tok)_embeddings)")
CONV1D = re.compile(r".*\.(c_attn|q_attn|c_proj|c_fc)")
CONV1D_MODELS = ("gpt2", "openai-gpt")  # others give the same names to Linear layers


def find(checkpoint: Checkpoint, settings: Settings) -> Iterator[QuantizedWeight]:
    format = str(settings.get("checkpoint_format", "format", default="gptq")).lower()
    if settings.flag("is_marlin_format"):
        format = "marlin"
    if format not in ("gptq", "gptq_v2"):
        raise unsupported(checkpoint, f"{DIALECT} repacked as '{format}'")
    modules = list(modules_with(checkpoint, "qweight", "qzeros"))
    overridden = _overridden(settings, modules)
    for module in modules:
        layer = Layer.of_module(checkpoint, DIALECT, module)
        yield _weight(layer, overridden.get(module, settings), is_first_format=format == "gptq")


def _overridden(settings: Settings, modules: list[str]) -> dict[str, Settings]:
    """Return the settings of the modules that `dynamic` gives their own."""
    dynamic = settings.get("dynamic")
    own: dict[str, Settings] = {}
    for pattern, overrides in dynamic.items() if isinstance(dynamic, dict) else ():
        if not pattern.startswith("-:") and isinstance(overrides, dict):
            changed = Settings({**settings.values, **overrides}, settings.path)
            own.setdefault(pattern.removeprefix("+:"), changed)
    found = match_all(own, modules, path=settings.path)
    return {module: own[pattern] for module, pattern in found.first.items()}


def _weight(layer: Layer, settings: Settings, *, is_first_format: bool) -> QuantizedWeight:
    bits = layer.size(settings.get("bits", "w_bit", "wbits"), "bits")
    if bits not in (2, 3, 4, 8):
        raise unsupported(layer.checkpoint, f"{bits}-bit {DIALECT}", layer.name)
    group_size = layer.group_size(settings.get("group_size", "q_group_size", default=-1))

    words, rows = layer.take_codes("qweight", WORDS[:1] if bits == 3 else WORDS, stacked=False)
    word = layer.info("qweight").dtype
    word_bits = 8 * word.itemsize
    columns = words * word_bits // bits
    if layer.has("g_idx") or (settings.flag("desc_act") and group_size != WHOLE):
        columns = layer.take("group_index", "g_idx", ("int32", "int64")).numel
    if not columns or ceil_div(columns * bits, word_bits) != words:
        raise layer.error(f"its {words} rows of qweight are not {columns} values of {bits} bits")
    groups = ceil_div(columns, group_size or columns)
    layer.take("scales", "scales", FLOATS, [(groups, rows)])
    layer.take("zeros", "qzeros", (word.name,), [(groups, ceil_div(rows * bits, word_bits))])
    if is_first_format and settings.flag("sym"):
        _refuse_true_zeros(layer, bits)

    scheme = Scheme(
        "unsigned",
        bits,
        "columns",
        (1, group_size),
        scale_layout="columns",
        zero_layout="across_less_one" if is_first_format else "across",
        transposed=_has_inputs_first(layer),
    )
    return layer.found((columns, rows) if scheme.transposed else (rows, columns), scheme)


def _refuse_true_zeros(layer: Layer, bits: int) -> None:
    """Catch a symmetric layer of the second format under the first's label."""
    zeros = layer.read_bytes("qzeros")
    if bits in MIDDLE_ZEROS and zeros.count(MIDDLE_ZEROS[bits]) == len(zeros):
        raise layer.error('its zeros are those of "checkpoint_format": "gptq_v2", not "gptq"')


def _has_inputs_first(layer: Layer) -> bool:
    module = layer.stem.removesuffix(".")
    has_conv1d = layer.checkpoint.config.get("model_type") in CONV1D_MODELS
    return bool(EMBEDDING.fullmatch(module) or (has_conv1d and CONV1D.fullmatch(module)))
