"""A model's shape from its config alone, for the common ways in which transformers builds one."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from ....core.errors import CheckpointError
from ....loaders.config import Config
from ...model.anatomy import Anatomy
from ...model.attention import describe_cache
from ...model.facts import SPELLINGS, Facts
from .sizes import TOWER_KEYS, LayerShape, Matrices, ModelShape, head_sizes, not_a_language_model

FFN_KEYS = ("intermediate_size_mlp", "intermediate_size", "ffn_hidden_size", "ffn_dim", "n_inner")
EXPERT_KEYS = ("moe_intermediate_size", "expert_intermediate_size", "intermediate_size", *FFN_KEYS)
SHARED_KEYS = ("shared_expert_intermediate_size", "shared_intermediate_size")
SHARED_COUNT_KEYS = ("n_shared_experts", "num_shared_experts", "num_shared_expert")
SIZE_FACTS = (
    *("layers", "hidden_size", "heads", "kv_heads", "head_dim", "vocab_size"),
    *("experts", "experts_per_token", *EXPERT_KEYS, *SHARED_KEYS, *SHARED_COUNT_KEYS),
)
ACTIVATION_KEYS = ("hidden_act", "hidden_activation", "activation_function", "activation")
GATED_ACTIVATIONS = ("silu", "swish", "glu")
GATED_FAMILIES = ("gemma", "chatglm", "qwen", "llama", "bitnet")  # whatever their activation
# Keys of layers that are built in another way. Their checkpoints can be planned.
UNSUPPORTED_KEYS = ("hybrid_override_pattern", "mamba_d_state", "state_size", "linear_key_head_dim")
TIED_FAMILIES = ("gpt2", "gpt_bigcode", "opt", "bloom", "falcon", "gemma", "cohere", "starcoder2")

# Those whose parameters the tests count in transformers' own models.
CHECKED_FAMILIES = (
    *("bloom", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "phi", "starcoder2"),
    *("cohere2", "gemma", "gemma2", "gemma3_text", "glm4", "granite", "llama", "mistral"),
    *("olmo2", "phi3", "qwen2", "qwen3", "smollm3"),
    *("deepseek_v3", "glm4_moe", "gpt_oss", "granitemoe", "llama4_text", "mixtral", "olmoe"),
    *("qwen2_moe", "qwen3_moe"),
)


def shape_from_config(facts: Facts, path: Path) -> ModelShape:
    if not facts.has_one_stack:
        raise not_a_language_model(path, "this is a diffusion model or an encoder-decoder")
    for fact in SIZE_FACTS:
        if facts.count(fact) is None:  # a strict reading names a value that is there, but wrong
            Config(facts.config.values, path).count(*SPELLINGS.get(fact, (fact,)))
    stated = {
        "num_hidden_layers": facts.layers,
        "hidden_size": facts.count("hidden_size") or facts.count("n_embed"),
        "num_attention_heads": facts.count("heads"),
        "vocab_size": _first(facts, ("vocab_size", "padded_vocab_size")),
    }
    if missing := [key for key, value in stated.items() if not value]:
        raise CheckpointError(
            path,
            f"the config lacks {', '.join(missing)}.",
            "Add that, or give the model's weights.",
        )
    layers, hidden, _, vocabulary = (value or 0 for value in stated.values())
    reaches = _reaches(facts, layers)
    if 0 in reaches or any(facts.get(key) is not None for key in UNSUPPORTED_KEYS):
        raise CheckpointError(
            path,
            "a config does not give the sizes of recurrent layers.",
            "Give the model's weights.",
        )
    notes = ["The sizes come from the config alone, without biases."]
    if facts.family not in CHECKED_FAMILIES:
        notes.append(
            "This family's layers are taken to be built like Llama's or GPT's. Compare the count "
            "of parameters with the model's card, or give its weights."
        )
    if any(facts.get(key) for key in (*TOWER_KEYS, "vit")):
        notes.append("Vision and audio towers are left out. Give the weights to count them.")
    is_tied = facts.flag("tie_word_embeddings")
    return ModelShape(
        hidden,
        vocabulary,
        *head_sizes(facts, hidden),
        layers=tuple(_layer(facts, hidden, index, reaches[index]) for index in range(layers)),
        is_tied=facts.family.startswith(TIED_FAMILIES) if is_tied is None else is_tied,
        facts=facts,
        notes=tuple(notes),
    )


def _reaches(facts: Facts, layers: int) -> list[int | None]:
    # Older configs show neither key-value heads nor an architecture, by which a decoder is known.
    cache = describe_cache(Anatomy({}, {}), replace(facts, architecture="CausalLM"))
    if cache is None or facts.count("kv_shared_layers"):
        return [None] * layers
    windows = {layer.index: layer.window for layer in cache.layers}
    return [windows.get(index, 0) for index in range(layers)]


def _layer(facts: Facts, hidden: int, index: int, reach: int | None) -> LayerShape:
    attention, norms = _attention(facts, hidden), 2 * hidden
    if not _has_experts(facts, index):
        width = _first(facts, FFN_KEYS, index) or 4 * hidden
        return LayerShape(attention, _mlp(facts, hidden, width), copied_params=norms, reach=reach)
    experts = facts.count("experts", index) or 0
    width = _first(facts, EXPERT_KEYS, index) or 4 * hidden
    shared = _first(facts, SHARED_COUNT_KEYS, index) or facts.family.startswith("llama4")
    shared_width = _first(facts, SHARED_KEYS, index) or shared * width
    return LayerShape(
        attention=attention,
        feed_forward=_mlp(facts, hidden, shared_width) if shared_width else (),
        expert=_mlp(facts, hidden, width),
        experts=experts,
        experts_per_token=facts.count("experts_per_token", index) or 0,
        copied_params=norms + experts * hidden,
        reach=reach,
    )


def _has_experts(facts: Facts, index: int) -> bool:
    if (facts.count("experts", index) or 0) < 2 or facts.flag("is_moe") is False:
        return False
    if isinstance(dense := facts.get("mlp_only_layers"), list) and index in dense:
        return False
    if index < _first(
        facts, ("first_k_dense_replace", "num_dense_layers", "moe_layer_num_skipped")
    ):
        return False
    if isinstance(types := facts.get("mlp_layer_types"), list) and index < len(types):
        return bool(types[index] != "dense")
    if isinstance(facts.get("moe_layer_freq"), list):
        return bool(facts.count("moe_layer_freq", index))
    step = _first(facts, ("decoder_sparse_step", "interleave_moe_layer_step")) or 1
    return (index + 1) % step == 0 and index % (facts.count("moe_layer_freq") or 1) == 0


def _attention(facts: Facts, hidden: int) -> Matrices:
    heads, kv_heads, head_dim = (size or 1 for size in head_sizes(facts, hidden))
    value = facts.count("value_dim") or head_dim
    key, output = 2 * head_dim - value, (hidden, heads * value)
    if not (latent := facts.count("latent_dim")):
        return (heads * key, hidden), (kv_heads * key, hidden), (kv_heads * value, hidden), output
    rope, rank = facts.count("rope_dim") or 0, facts.count("q_lora_rank")
    query = ((rank, hidden), (heads * key, rank)) if rank else ((heads * key, hidden),)
    return *query, (latent + rope, hidden), (heads * (key - rope + value), latent), output


def _mlp(facts: Facts, hidden: int, width: int) -> Matrices:
    activation = " ".join(str(facts.get(key)) for key in ACTIVATION_KEYS)
    is_gated = any(name in activation.lower() for name in GATED_ACTIVATIONS)
    is_gated |= any(name in facts.family for name in GATED_FAMILIES)
    return *[(width, hidden)] * (2 if is_gated else 1), (hidden, width)


def _first(facts: Facts, keys: tuple[str, ...], layer: int | None = None) -> int:
    return next(filter(None, (facts.count(key, layer) for key in keys)), 0)
