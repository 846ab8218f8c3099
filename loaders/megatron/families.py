"""The families that are supported. To add one, describe its towers and list it in FAMILIES."""

from __future__ import annotations

from dataclasses import replace

from .experts import IN_OUT
from .rules import COLUMNS, ROWS, Family, Rule, Spelling, Tower

DENSE, SPARSE, PROJECTOR = "dense", "sparse", "projector"  # a layer is either dense or sparse

QKV, ATTENTION_OUT = "self_attention.linear_qkv", "self_attention.linear_proj"
EMBEDDING = Rule("embedding.word_embeddings", "embed_tokens", ROWS, "first")
HEAD = Rule("output_layer", "lm_head", ROWS, "last", group="head", anchor="head")


def _gated(megatron: str, hf: str, group: str = "") -> tuple[Rule, ...]:
    return (
        Rule(f"{megatron}.linear_fc1", f"{hf}.gate_proj {hf}.up_proj", ROWS, group=group),
        Rule(f"{megatron}.linear_fc2", f"{hf}.down_proj", COLUMNS, group=group),
    )


def _plain(first: str, second: str) -> tuple[Rule, ...]:
    return Rule("mlp.linear_fc1", first, ROWS), Rule("mlp.linear_fc2", second, COLUMNS)


def _merger(megatron: str, hf: str, modules: str, group: str = PROJECTOR) -> tuple[Rule, ...]:
    norm, first, second = modules.split()
    rule = Rule("", "", place="last" if group == PROJECTOR else "layer", group=group)
    return (
        replace(rule, megatron=f"{megatron}.layernorm", hf=f"{hf}.{norm}"),
        replace(rule, megatron=f"{megatron}.encoder.linear_fc1", hf=f"{hf}.{first}", cut=ROWS),
        replace(rule, megatron=f"{megatron}.encoder.linear_fc2", hf=f"{hf}.{second}", cut=COLUMNS),
    )


_SEPARATE_QKV = Rule(QKV, "self_attn.q_proj self_attn.k_proj self_attn.v_proj", ROWS, by_head=True)

PLAIN_DECODER = Tower(
    "llm",
    "",
    "decoder.layers",
    "layers",
    (
        EMBEDDING,
        Rule("input_layernorm", "input_layernorm"),
        _SEPARATE_QKV,
        Rule("self_attention.q_layernorm", "self_attn.q_norm", group="head norms"),
        Rule("self_attention.k_layernorm", "self_attn.k_norm", group="head norms"),
        Rule(ATTENTION_OUT, "self_attn.o_proj", COLUMNS),
        Rule("pre_mlp_layernorm", "post_attention_layernorm"),
        *_gated("mlp", "mlp", DENSE),
        Rule("mlp.router", "mlp.gate", group=SPARSE),
        *_gated("mlp.experts.local_experts.{}", "mlp.experts.{}", SPARSE),
        *_gated("mlp.shared_experts", "mlp.shared_expert", "shared expert"),
        Rule("mlp.shared_experts.gate", "mlp.shared_expert_gate", group="shared expert", dot="_"),
        Rule("decoder.final_layernorm", "norm", place="last"),
        HEAD,
    ),
)
DECODER = replace(PLAIN_DECODER, megatron_prefix="text_decoder.")


def _vision(qkv: str, *rules: Rule) -> Tower:
    common = (
        Rule("encoder.patch_embed.proj", "patch_embed.proj", place="first"),
        Rule("input_layernorm", "norm1"),
        Rule(QKV, qkv, ROWS, by_head=True),
        Rule(ATTENTION_OUT, "attn.proj", COLUMNS),
        Rule("pre_mlp_layernorm", "norm2"),
    )
    return Tower("vit", "image_encoder.", "encoder.blocks.layers", "blocks", (*common, *rules))


_MERGER = _merger("projector", "merger", "ln_q mlp.0 mlp.2")
QWEN2_VISION = _vision("attn.qkv", *_plain("mlp.fc1", "mlp.fc2"), *_MERGER)
QWEN2_5_VISION = _vision("attn.qkv", *_gated("mlp", "mlp"), *_MERGER)
OMNI_VISION = _vision("attn.q attn.k attn.v", *_gated("mlp", "mlp"), *_MERGER)
QWEN3_VISION = replace(
    _vision(
        "attn.qkv",
        Rule("encoder.pos_embed", "pos_embed", place="first"),
        *_plain("mlp.linear_fc1", "mlp.linear_fc2"),
        *_merger("deepstack_layer", "deepstack_merger_list", "norm linear_fc1 linear_fc2", "deep"),
        *_merger("projector", "merger", "norm linear_fc1 linear_fc2"),
    ),
    attached=("deepstack_merger_list", "deepstack_visual_indexes"),
)


def _audio(*rules: Rule) -> Tower:
    common = (
        Rule("encoder.conv1", "conv1", place="first"),
        Rule("encoder.conv2", "conv2", place="first"),
        Rule("input_layernorm", "self_attn_layer_norm"),
        replace(_SEPARATE_QKV, unbiased=1),
        Rule(ATTENTION_OUT, "self_attn.out_proj", COLUMNS),
        Rule("pre_mlp_layernorm", "final_layer_norm"),
        *_plain("fc1", "fc2"),
    )
    return Tower("audio", "audio_encoder.", "encoder.blocks.layers", "layers", (*common, *rules))


OMNI_AUDIO = _audio(
    Rule("encoder.audio_bos_eos_token", "audio_bos_eos_token", place="first"),
    Rule("encoder.ln_post", "ln_post", place="last"),
    Rule("encoder.proj", "proj", place="last"),
)
WHISPER_AUDIO = _audio(
    Rule("encoder.embed_positions", "embed_positions", place="first"),
    Rule("encoder.ln_post", "layer_norm", place="last"),
    Rule("encoder.proj", "multi_modal_projector.linear", place="last", anchor="projector"),
)


def _under(root: str = "", **prefixes: str) -> Spelling:
    return Spelling({key: root + prefix for key, prefix in {"head": "", **prefixes}.items()})


_CAUSAL = _under(llm="model.")
_MIXTRAL = replace(
    _CAUSAL,
    words={
        ".mlp.": ".block_sparse_moe.",
        ".gate_proj.": ".w1.",
        ".down_proj.": ".w2.",
        ".up_proj.": ".w3.",
    },
)
_FLAT = _under(llm="model.", vit="visual.", audio="audio_tower.")
_THINKER = _under("thinker.", **_FLAT.prefixes)
_NESTED = _under(
    llm="model.language_model.", vit="model.visual.", audio="model.audio_tower.", projector="model."
)
_NESTED_THINKER = _under("thinker.", **_NESTED.prefixes)
_WRAPPED = _under(
    llm="language_model.model.", head="language_model.", audio="audio_tower.", projector=""
)

TEXT = Family((PLAIN_DECODER,), (_CAUSAL, _under(llm="")))
_QWEN3_VL = Family((QWEN3_VISION, DECODER), (_NESTED,), experts=IN_OUT)
_OMNI = Family(
    (OMNI_AUDIO, OMNI_VISION, DECODER),
    (_THINKER, _FLAT, _NESTED_THINKER, _NESTED),
    untrained=("talker.", "token2wav."),
)

FAMILIES = {
    "llama": TEXT,
    "mistral": TEXT,
    "qwen2": TEXT,
    "qwen3": TEXT,
    "qwen2_moe": TEXT,
    "qwen3_moe": TEXT,
    "mixtral": Family((PLAIN_DECODER,), (_MIXTRAL, _CAUSAL)),
    "qwen2_5_vl": Family((QWEN2_5_VISION, DECODER), (_FLAT, _NESTED)),
    "qwen2_vl": Family((QWEN2_VISION, DECODER), (_FLAT, _NESTED)),
    "qwen3_vl": _QWEN3_VL,
    "qwen3_vl_moe": _QWEN3_VL,
    "qwen2_5_omni": _OMNI,
    "qwen2_5_omni_thinker": replace(_OMNI, spellings=(_FLAT, _THINKER, _NESTED, _NESTED_THINKER)),
    "qwen2_audio": Family(
        (WHISPER_AUDIO, DECODER),
        (_WRAPPED, _NESTED),
        defaults={"num_hidden_layers": 32, "num_attention_heads": 32},
    ),
}
"""By the config's `model_type`."""
