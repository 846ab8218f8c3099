"""Which layers keep keys and values, how wide these are, and how far back they reach."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...core.values import as_integer
from .anatomy import Anatomy
from .facts import Facts
from .inventory import Entry
from .kv_cache import KvCache, KvLayer

FULL_TYPES = ("full_attention", "attention", "hybrid", "indexed_attention")
OLD_INDEXED_TYPES = ("deepseek_sparse_attention", "qwen_sparse_attention", "minimax_m3_sparse")
SLIDING_TYPES = ("sliding_attention", "hybrid_sliding")
CHUNKED_TYPE = "chunked_attention"
CACHELESS_TYPES = ("linear_attention", "mamba", "conv", "recurrent", "moe", "mlp")
KNOWN_TYPES = (*FULL_TYPES, *OLD_INDEXED_TYPES, *SLIDING_TYPES, CHUNKED_TYPE, *CACHELESS_TYPES)

# Every nth layer sees the whole context. GGUF files and older configs leave n to the model's code,
# and no tensor shows it.
UNSTATED_PERIODS = {
    "gemma2": 2,
    "gpt-oss": 2,
    "gpt_oss": 2,
    "afmoe": 4,
    "cohere2": 4,
    "exaone-moe": 4,
    "exaone4": 4,
    "olmo2": 4,
    "gemma3n": 5,
    "gemma3": 6,
    "gemma3_text": 6,
    "plamo3": 8,
}
UNSTATED_WINDOWS = {"gemma2": 4096}  # its first GGUF files have no key for it
CHUNK_PERIOD = 4  # of layers without rotary embeddings, which are not chunked
UNSTATED_CHUNKS = {"llama4": 8192}  # GGUF has no key for it

_KEYS = r"k_proj|attn_k|wk|key"
_VALUES = r"v_proj|attn_v|wv|value"
_JOINED = r"\w*qkv\w*|kv_proj|\w*kv_a_\w*(?:mqa|proj)|wkv_a|c_attn|query_key_value|W_pack"
_KEY_MODULE = re.compile(rf"(?:^|\.)(?:{_KEYS}|{_JOINED})$")
_NOT_SELF_ATTENTION = re.compile(r"cross_?att|indexer|feed_forward|ffn")
_RECURRENT_STATE = re.compile(r"A_log|dt_bias|conv1d|ssm_|time_(?:decay|mix)|output_gate|rg_lru")


def describe_cache(anatomy: Anatomy, facts: Facts) -> KvCache | None:
    """Return None for a model that keeps no cache, or whose cache cannot be told."""
    stored = {layer.index: entries for layer, entries in anatomy.layers.items()}
    count = facts.layers or len(stored)
    if not facts.is_decoder or not count:
        return None
    members = [stored.get(index, ()) for index in range(count)]
    types = _layer_types(facts, members)
    if types is None:
        return None
    layers = []
    for index in range(count - (facts.count("kv_shared_layers") or 0)):
        if types[index] in CACHELESS_TYPES:
            continue
        if facts.count("kv_heads", index) == 0 and not _rows(members[index], _KEYS):
            is_per_layer = isinstance(facts.get("kv_heads"), list)
            if not is_per_layer and (facts.count("heads") or _key_modules(members[index])):
                return None  # it attends, so the 0 is wrong, and no tensor shows what is right
            continue
        size = _latent_size(facts) or _head_sizes(facts, index, members[index])
        if size is None:
            return None
        layer = KvLayer(index, *size, _window(facts, types[index], index))
        layers += [layer] * max(1, len(_key_modules(members[index])))
    return KvCache("none" if not layers else "mla" if _latent_size(facts) else "gqa", tuple(layers))


def assume_cache(anatomy: Anatomy) -> KvCache | None:
    """Tell a decoder's cache from its weights alone. They show no window, so this is the most."""
    layers = []
    for layer, entries in anatomy.layers.items():
        if _key_modules(entries):
            if not (elements := _cached_rows(entries)):
                return None
            layers.append(KvLayer(layer.index, 1, elements))
    return KvCache("gqa", tuple(layers)) if layers else None


def _cached_rows(entries: Sequence[Entry]) -> int | None:
    """Count keys and values. In a joined projection they are all but the queries."""
    if keys := _rows(entries, _KEYS):
        return keys + (_rows(entries, _VALUES) or keys)
    joined = _rows(entries, "qkv_proj")
    outputs = (e.shape for e in entries if e.module.endswith("o_proj") and e.shape)
    queries = next((shape[1] for shape in outputs if len(shape) == 2), None)
    return joined - queries if joined and queries and joined > queries else None


def _layer_types(facts: Facts, members: Sequence[Sequence[Entry]]) -> list[str] | None:
    """Take the config's list of types, or else tell them from the tensors."""
    stated = facts.get("layer_types")
    if isinstance(stated, list) and len(stated) >= len(members):
        return stated if all(kind in KNOWN_TYPES for kind in stated) else None
    attends = [bool(_key_modules(entries)) for entries in members]
    is_recurrent = any(_RECURRENT_STATE.search(e.name) for entries in members for e in entries)
    has_known_names = any(attends) or is_recurrent
    return [
        "linear_attention" if has_known_names and entries and not attends[i] else _reach(facts, i)
        for i, entries in enumerate(members)
    ]


def _key_modules(entries: Sequence[Entry]) -> set[str]:
    """Name the projections of a layer that make keys for softmax attention."""
    names = [entry.inner_name for entry in entries]
    recurrent = {name.partition(".")[0] for name in names if _RECURRENT_STATE.search(name)}
    if any(name.startswith("ssm_") for name in recurrent):  # GGUF's names have no level for this
        recurrent.add("attn_qkv")
    modules = {name.rpartition(".")[0] for name in names}
    return {
        module
        for module in modules
        if _KEY_MODULE.search(module)
        and module.partition(".")[0] not in recurrent
        and not _NOT_SELF_ATTENTION.search(module)
        and "norm" not in module
    }


def _reach(facts: Facts, index: int) -> str:
    """Tell the type of an attention layer from the settings that preceded `layer_types`."""
    if _chunk(facts):
        period = facts.count("no_rope_layer_interval") or CHUNK_PERIOD
        has_rope = facts.count("no_rope_layers", index)
        is_chunked = (index + 1) % period if has_rope is None else has_rope
        return CHUNKED_TYPE if is_chunked else FULL_TYPES[0]
    has_window = (
        _window(facts, SLIDING_TYPES[0], index) and facts.flag("use_sliding_window") is not False
    )
    return SLIDING_TYPES[0] if has_window and _slides(facts, index) else FULL_TYPES[0]


def _slides(facts: Facts, index: int) -> bool:
    stated = as_integer(facts.get("window_pattern")) or facts.get("window_pattern")
    match stated or UNSTATED_PERIODS.get(facts.family):
        case int(period):
            return (index + 1) % period != 0
        case str(pattern) | list(pattern):
            return pattern[index % len(pattern)] in ("L", 1)
    if facts.is_gguf:  # llama.cpp ignores a window with no pattern, such as Phi-3's
        return False
    return index >= (facts.count("max_window_layers") or 0)


def _chunk(facts: Facts) -> int | None:
    if facts.is_gguf and facts.count("window") != 0:
        return UNSTATED_CHUNKS.get(facts.family)
    return facts.count("attention_chunk_size")


def _window(facts: Facts, kind: str, index: int) -> int | None:
    if kind in SLIDING_TYPES:
        unstated = UNSTATED_WINDOWS.get(facts.family) if facts.is_gguf else None
        return facts.count("window", index) or unstated
    return (_chunk(facts) or None) if kind == CHUNKED_TYPE else None


def _latent_size(facts: Facts) -> tuple[int, int] | None:
    if facts.count("attention.key_length") and not facts.count("attention.key_length_mla"):
        return None  # a GGUF from before llama.cpp kept latents: it gets whole keys and values
    latent = facts.count("latent_dim")
    return (1, latent + (facts.count("rope_dim") or 0)) if latent else None


def _head_sizes(facts: Facts, index: int, entries: Sequence[Entry]) -> tuple[int, int] | None:
    """Return the KV heads and the elements of each. A layer's tensors outrank the config."""
    heads = facts.kv_heads(index) if facts.count("kv_heads", index) != 0 else None
    query_heads, hidden = facts.count("heads", index), facts.count("hidden_size")
    head_dim = facts.count("head_dim") or (hidden // query_heads if hidden and query_heads else 0)
    if keys := _rows(entries, _KEYS):
        elements = keys + (_rows(entries, _VALUES) or keys)
        candidates = (heads, keys // head_dim if head_dim else None, 1)
        heads = next(n for n in candidates if n and keys % n == 0 and elements % n == 0)
        return heads, elements // heads
    if not heads or not head_dim:
        return None
    return heads, head_dim + (facts.count("value_dim") or head_dim)


def _rows(entries: Sequence[Entry], projections: str) -> int | None:
    """Return the outputs of a projection, if it is stored on its own and its shape is known."""
    for entry in entries:
        shape = entry.shape or ()
        is_match = re.fullmatch(projections, entry.module.rpartition(".")[2])
        if is_match and len(shape) == 2 and not _NOT_SELF_ATTENTION.search(entry.name):
            return shape[0]
    return None
