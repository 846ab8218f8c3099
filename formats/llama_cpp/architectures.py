"""llama.cpp's tensor names and those of transformers, for each architecture.

In a name, `{layer}` stands for the layer's number. llama.cpp stacks a layer's experts into one
tensor, which a name with `{expert}` takes apart again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from . import configs
from .configs import HfConfig
from .model import EMBEDDING, OUTPUT, Model

Names = dict[str, str]


@dataclass(frozen=True)
class Architecture:
    config: Callable[[Model], HfConfig]
    required: Names
    optional: Names = field(default_factory=dict)
    interleaved: Mapping[str, str] = field(default_factory=dict)
    """The tensors whose rows the converter permutes, and the config's count of their heads."""
    norms_have_one_added: bool = False
    remark: str = ""


def _layer(ours: str, theirs: str, kind: str, **modules: str) -> Names:
    return {f"{ours}{old}.{kind}": f"{theirs}{new}.{kind}" for old, new in modules.items()}


def _in_first_layer(names: Names) -> Names:
    return {old.format(layer=0): new.format(layer=0) for old, new in names.items()}


def _decoder(kind: str, **modules: str) -> Names:
    return _layer("blk.{layer}.", "model.layers.{layer}.", kind, **modules)


QKV = {"attn_q": "self_attn.q_proj", "attn_k": "self_attn.k_proj", "attn_v": "self_attn.v_proj"}
ATTENTION = QKV | {"attn_output": "self_attn.o_proj"}
MLP = {"ffn_gate": "mlp.gate_proj", "ffn_up": "mlp.up_proj", "ffn_down": "mlp.down_proj"}

HEAD = {OUTPUT: "lm_head.weight"}
BACKBONE = {
    EMBEDDING: "model.embed_tokens.weight",
    "output_norm.weight": "model.norm.weight",
    **_decoder("weight", attn_norm="input_layernorm", ffn_norm="post_attention_layernorm"),
    **_decoder("weight", **ATTENTION),
}
DENSE = _decoder("weight", **MLP)
QKV_BIASES = _decoder("bias", **QKV)
ATTENTION_BIASES = _decoder("bias", **ATTENTION)
QK_NORMS = _decoder("weight", attn_q_norm="self_attn.q_norm", attn_k_norm="self_attn.k_norm")
EXPERTS = _decoder(
    "weight",
    ffn_gate_inp="mlp.gate",
    ffn_gate_exps="mlp.experts.{expert}.gate_proj",
    ffn_up_exps="mlp.experts.{expert}.up_proj",
    ffn_down_exps="mlp.experts.{expert}.down_proj",
)
SHARED_EXPERT = _decoder(
    "weight",
    ffn_gate_inp_shexp="mlp.shared_expert_gate",
    ffn_gate_shexp="mlp.shared_expert.gate_proj",
    ffn_up_shexp="mlp.shared_expert.up_proj",
    ffn_down_shexp="mlp.shared_expert.down_proj",
)
GEMMA_NORMS = _decoder(
    "weight",
    post_attention_norm="post_attention_layernorm",
    ffn_norm="pre_feedforward_layernorm",
    post_ffw_norm="post_feedforward_layernorm",
)
INTERLEAVED = {"attn_q": "num_attention_heads", "attn_k": "num_key_value_heads"}
TEXT_ALONE = "This is the text part alone: a vision tower is in a separate mmproj file."
ONE_ROW = "blk.{layer}.ffn_gate_inp_shexp.weight"  # ggml stores [1, N] as [N]


def _t5(stack: str, sublayer: int, **modules: str) -> Names:
    theirs = f"{stack}oder.block.{{layer}}.layer.{sublayer}."
    return _layer(f"{stack}.blk.{{layer}}.", theirs, "weight", **modules)


def _t5_attention(ours: str, theirs: str) -> Names:
    return {f"{ours}_norm": "layer_norm"} | {f"{ours}_{x}": f"{theirs}.{x}" for x in "qkvo"}


T5_SELF_ATTENTION = _t5_attention("attn", "SelfAttention")
T5_POSITIONS = {"attn_rel_b": "SelfAttention.relative_attention_bias"}  # UMT5: in every layer
T5_MLP = {"ffn_norm": "layer_norm", "ffn_up": "DenseReluDense.wi", "ffn_down": "DenseReluDense.wo"}
T5_GATED_MLP = T5_MLP | {"ffn_gate": "DenseReluDense.wi_0", "ffn_up": "DenseReluDense.wi_1"}


def _t5_encoder(mlp: Names) -> Architecture:
    required = {
        EMBEDDING: "shared.weight",
        "enc.output_norm.weight": "encoder.final_layer_norm.weight",
        **_in_first_layer(_t5("enc", 0, **T5_POSITIONS)),
        **_t5("enc", 0, **T5_SELF_ATTENTION),
        **_t5("enc", 1, **mlp),
    }
    return Architecture(configs.t5encoder, required, HEAD | _t5("enc", 0, **T5_POSITIONS))


def _t5_whole(mlp: Names) -> Architecture:
    encoder = _t5_encoder(mlp)
    required = {
        "dec.output_norm.weight": "decoder.final_layer_norm.weight",
        **_in_first_layer(_t5("dec", 0, **T5_POSITIONS)),
        **_t5("dec", 0, **T5_SELF_ATTENTION),
        **_t5("dec", 1, **_t5_attention("cross_attn", "EncDecAttention")),
        **_t5("dec", 2, **mlp),
    }
    optional = {
        **_t5("dec", 0, **T5_POSITIONS),
        **_t5("dec", 1, cross_attn_rel_b="EncDecAttention.relative_attention_bias"),
    }
    return Architecture(configs.t5, encoder.required | required, encoder.optional | optional)


ARCHITECTURES = {
    "llama": Architecture(
        configs.llama,
        BACKBONE | DENSE,
        HEAD | ATTENTION_BIASES | _decoder("bias", **MLP),
        interleaved=INTERLEAVED,
    ),
    "gemma3": Architecture(
        configs.gemma3,
        BACKBONE | DENSE | QK_NORMS | GEMMA_NORMS,
        HEAD,
        norms_have_one_added=True,
        remark=TEXT_ALONE,
    ),
    "mistral3": Architecture(
        configs.mistral3, BACKBONE | DENSE, HEAD, interleaved=INTERLEAVED, remark=TEXT_ALONE
    ),
    "qwen2": Architecture(configs.qwen2, BACKBONE | DENSE | QKV_BIASES, HEAD),
    # On text alone, the three position axes of a Qwen-VL are equal, which is plain rope.
    "qwen2vl": Architecture(configs.qwen2, BACKBONE | DENSE | QKV_BIASES, HEAD, remark=TEXT_ALONE),
    "qwen2moe": Architecture(
        configs.qwen2moe, BACKBONE | EXPERTS | SHARED_EXPERT | QKV_BIASES, HEAD
    ),
    "qwen3": Architecture(configs.qwen3, BACKBONE | DENSE | QK_NORMS, HEAD | ATTENTION_BIASES),
    "qwen3vl": Architecture(
        configs.qwen3, BACKBONE | DENSE | QK_NORMS, HEAD | ATTENTION_BIASES, remark=TEXT_ALONE
    ),
    "qwen3moe": Architecture(
        configs.qwen3moe, BACKBONE | EXPERTS | QK_NORMS, HEAD | ATTENTION_BIASES
    ),
    "t5": _t5_whole(T5_MLP),
    "t5encoder": _t5_encoder(T5_MLP),
}
GATED = {"t5": _t5_whole(T5_GATED_MLP), "t5encoder": _t5_encoder(T5_GATED_MLP)}
SUPPORTED = (
    f"The architectures that are supported are {', '.join(ARCHITECTURES)}. "
    "Write one safetensors file, which keeps the names, or use the model's safetensors release."
)


def architecture_of(model: Model) -> Architecture:
    """Return a model's table, or refuse the model."""
    if model.architecture not in ARCHITECTURES:
        raise model.error("has llama.cpp's tensor names, and no table for them.", SUPPORTED)
    is_gated = model.architecture in GATED and "enc.blk.0.ffn_gate.weight" in model.checkpoint
    return (GATED if is_gated else ARCHITECTURES)[model.architecture]
