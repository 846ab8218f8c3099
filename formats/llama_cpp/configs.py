"""The config of each architecture, from the GGUF keys and from which tensors there are.

What the converter does not record, such as the activation, is what llama.cpp assumes.
"""

from __future__ import annotations

import re
from typing import Any

from ...core.tensor_info import Shape
from .model import CONVERT_AGAIN, EMBEDDING, OUTPUT, Model
from .rope import DEFAULT_THETA, rope_config

HfConfig = dict[str, Any]

T5_MAX_DISTANCE = 128  # not recorded; llama.cpp has the same constant
GEMMA_PERIOD = 6  # five layers with a sliding window, then one without
GEMMA_27B_LAYERS = 62  # the one size whose queries are not scaled by the head's width
COPY_SIMILARITY = 0.9  # two quantizations of one matrix stay above this, even at 2 bits
COPY_ROWS = 256  # plenty to tell a copy from an unrelated matrix


def llama(model: Model) -> HfConfig:
    return _decoder(model, "LlamaForCausalLM", "llama") | {
        "attention_bias": _has_bias(model, "attn"),
        "mlp_bias": _has_bias(model, "ffn"),
    }


def gemma3(model: Model) -> HfConfig:
    window = "attention.sliding_window"
    has_window = bool(model.settings.get(window))
    config = _decoder(model.without(window), "Gemma3ForCausalLM", "gemma3_text")
    del config["hidden_act"]
    layers, period = config["num_hidden_layers"], model.count(f"{window}_pattern", GEMMA_PERIOD)
    share = config["hidden_size"] // config["num_attention_heads"]
    cap = "final_logit_softcapping"
    return config | {
        "hidden_activation": "gelu_pytorch_tanh",
        "query_pre_attn_scalar": share if layers == GEMMA_27B_LAYERS else config["head_dim"],
        "sliding_window": model.count(window if has_window else "context_length"),
        "sliding_window_pattern": period if has_window else 1,
        "rope_local_base_freq": model.number("rope.freq_base_swa", DEFAULT_THETA),
        cap: model.number(cap) if model.settings.get(cap) else None,
    }


def mistral3(model: Model) -> HfConfig:
    """Ministral 3 also scales its queries by position. Mistral Small 3 is a plain Mistral."""
    beta, multiplier = "attention.temperature_scale", "rope.scaling.yarn_log_multiplier"
    config = _decoder(model.without(multiplier), "MistralForCausalLM", "mistral")
    config["sliding_window"] = None
    if not config["rope_scaling"] or config["rope_scaling"]["rope_type"] != "yarn":
        model.expect(beta, 0)
        return config
    if model.settings.get(multiplier):
        config["rope_scaling"] |= {"mscale": 1.0, "mscale_all_dim": model.number(multiplier)}
    if model.settings.get(beta):
        rope = {"rope_theta": config.pop("rope_theta"), "llama_4_scaling_beta": model.number(beta)}
        config["rope_parameters"] = config.pop("rope_scaling") | rope
        config |= {"architectures": ["Ministral3ForCausalLM"], "model_type": "ministral3"}
    return config


def qwen2(model: Model) -> HfConfig:
    return _decoder(model, "Qwen2ForCausalLM", "qwen2")


def qwen3(model: Model) -> HfConfig:
    return _decoder(model, "Qwen3ForCausalLM", "qwen3") | {
        "attention_bias": _has_bias(model, "attn"),
    }


def qwen2moe(model: Model) -> HfConfig:
    return _decoder(model, "Qwen2MoeForCausalLM", "qwen2_moe") | {
        **_experts(model),
        "shared_expert_intermediate_size": _shape(model, "blk.0.ffn_up_shexp.weight", rank=2)[0],
        "norm_topk_prob": False,
    }


def qwen3moe(model: Model) -> HfConfig:
    return _decoder(model, "Qwen3MoeForCausalLM", "qwen3_moe") | {
        **_experts(model),
        "attention_bias": _has_bias(model, "attn"),
        "norm_topk_prob": True,
    }


def t5encoder(model: Model) -> HfConfig:
    return _t5(model, "EncoderModel") | {"is_encoder_decoder": False}


def t5(model: Model) -> HfConfig:
    return _t5(model, "ForConditionalGeneration") | {
        "is_encoder_decoder": True,
        "num_decoder_layers": model.count("decoder_block_count", model.count("block_count")),
        "decoder_start_token_id": model.settings.get("decoder_start_token_id", default=0),
        # For T5 this also says whether the decoder's output is scaled.
        "tie_word_embeddings": OUTPUT not in model.checkpoint or _output_is_a_copy(model),
    }


def _decoder(model: Model, class_name: str, model_type: str) -> HfConfig:
    width, heads = model.count("embedding_length"), model.count("attention.head_count")
    head_dim = model.count("attention.key_length", width // heads)
    model.expect("attention.value_length", head_dim)
    model.expect("attention.causal", True)
    model.expect("attention.sliding_window", 0)
    return _common(model, class_name, model_type) | {
        "hidden_size": width,
        "intermediate_size": model.count("feed_forward_length"),
        "num_hidden_layers": model.count("block_count"),
        "num_attention_heads": heads,
        "num_key_value_heads": model.count("attention.head_count_kv", heads),
        "head_dim": head_dim,
        "hidden_act": "silu",
        "rms_norm_eps": model.number("attention.layer_norm_rms_epsilon"),
        "max_position_embeddings": model.count("context_length"),
        "tie_word_embeddings": OUTPUT not in model.checkpoint,
        **rope_config(model, head_dim),
    }


def _has_bias(model: Model, part: str) -> bool:
    return any(f".{part}_" in name and name.endswith(".bias") for name in model.checkpoint)


def _experts(model: Model) -> HfConfig:
    return {
        "num_experts": model.count("expert_count"),
        "num_experts_per_tok": model.count("expert_used_count"),
        "moe_intermediate_size": _shape(model, "blk.0.ffn_up_exps.weight", rank=3)[1],
    }


def _t5(model: Model, class_suffix: str) -> HfConfig:
    family = "UMT5" if "enc.blk.1.attn_rel_b.weight" in model.checkpoint else "T5"
    is_gated = "enc.blk.0.ffn_gate.weight" in model.checkpoint
    width, heads = model.count("embedding_length"), model.count("attention.head_count")
    return _common(model, family + class_suffix, family.lower()) | {
        "d_model": width,
        "d_kv": model.count("attention.key_length", width // heads),
        "d_ff": model.count("feed_forward_length"),
        "num_layers": model.count("block_count"),
        "num_heads": heads,
        "feed_forward_proj": "gated-gelu" if is_gated else "relu",
        "layer_norm_epsilon": model.number("attention.layer_norm_rms_epsilon"),
        "relative_attention_num_buckets": model.count("attention.relative_buckets_count"),
        "relative_attention_max_distance": T5_MAX_DISTANCE,
    }


def _output_is_a_copy(model: Model) -> bool:
    """Tell whether a tied matrix was stored twice, as it is by a conversion from a pickle."""
    import torch

    if model.checkpoint.info(OUTPUT).shape != model.checkpoint.info(EMBEDDING).shape:
        return False
    first, second = (
        model.checkpoint[name][:COPY_ROWS].double().flatten() for name in (EMBEDDING, OUTPUT)
    )
    return bool(torch.cosine_similarity(first, second, dim=0) > COPY_SIMILARITY)


def _common(model: Model, class_name: str, model_type: str) -> HfConfig:
    vocab_size, _ = _shape(model, EMBEDDING, rank=2)
    dtype = model.checkpoint.info(EMBEDDING).dtype
    return {
        "architectures": [class_name],
        "model_type": model_type,
        "torch_dtype": dtype.name if dtype.block_values == 1 else "bfloat16",
        "vocab_size": vocab_size,
        **_special_tokens(model, vocab_size),
    }


def _special_tokens(model: Model, vocab_size: int) -> HfConfig:
    """Return the ids that are set. Ending a turn or a message stops generation too."""
    roles = {"bos": ("bos",), "eos": ("eos", "eot", "eom"), "pad": ("padding",)}
    config: HfConfig = {}
    for role, tokens in roles.items():
        texts = (model.checkpoint.metadata.get(f"tokenizer.ggml.{t}_token_id", "") for t in tokens)
        numbers = (int(text) for text in texts if re.fullmatch(r"[0-9]{1,20}", text))
        if ids := [number for number in dict.fromkeys(numbers) if number < vocab_size]:
            config[f"{role}_token_id"] = ids if len(ids) > 1 else ids[0]
    return config


def _shape(model: Model, name: str, rank: int) -> Shape:
    if name not in model.checkpoint or len(model.checkpoint.info(name).shape) != rank:
        raise model.error(f"has no {name} of {rank} dimensions.", CONVERT_AGAIN)
    return model.checkpoint.info(name).shape
