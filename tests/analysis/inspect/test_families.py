"""Tiny models of many families, against transformers' own counts and its real KV cache."""

import json
import re

import pytest
import torch
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForCausalLM

from weightsmith.analysis.inspect.inspection import inspect_model

TOKENS, WINDOW, EXPERTS, PER_TOKEN = 20, 8, 5, 2
# Each family takes those that its config has.
TINY = {
    **dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), EXPERTS),
    **dict.fromkeys(("num_experts_per_tok", "num_experts_per_token", "moe_topk"), PER_TOKEN),
    **dict.fromkeys(("sliding_window", "attention_chunk_size"), WINDOW),
    **dict.fromkeys(("n_group", "topk_group", "n_groups", "first_k_dense_replace"), 1),
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0),
    **dict.fromkeys(("vocab_size", "vocab_size_per_layer_input"), 96),
    **dict.fromkeys(("intermediate_size", "intermediate_size_mlp", "ffn_hidden_size"), 48),
    **dict.fromkeys(("moe_intermediate_size", "expert_ffn_hidden_size"), 24),
    **dict.fromkeys(("shared_expert_intermediate_size", "shared_intermediate_size"), 40),
    **dict.fromkeys(("head_dim", "v_head_dim", "q_lora_rank", "mamba_d_head"), 16),
    **dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim", "hidden_size_per_layer_input"), 8),
    **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim", "mamba_n_heads"), 8),
    **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads", "num_key_value_heads"), 2),
    **dict.fromkeys(("mamba_d_state", "mamba_chunk_size", "num_attention_heads"), 4),
    "hidden_size": 64,
    "num_hidden_layers": 6,
    "kv_lora_rank": 12,
    "mamba_d_ssm": 128,
    "use_mamba_kernels": False,
}
FAMILIES = {
    "mixtral": {},
    "qwen2_moe": {},
    "qwen3_next": {},
    "deepseek_v3": {"num_key_value_heads": 4, "head_dim": 8},
    "glm4_moe": {},
    "gpt_oss": {},
    "llama4_text": {},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 3},
    "jamba": {},
    "jetmoe": {"kv_channels": 16},
    "hunyuan_v1_moe": {},
    "minimax": {"sliding_window": None},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 3},
    "falcon_h1": {},
    "gemma2": {},
    "gemma3_text": {},
    "gemma3n_text": {"num_hidden_layers": 10, "num_kv_shared_layers": 5},
    "gemma4_text": {"enable_moe_block": True, "top_k_experts": PER_TOKEN},
    "phi3": {},
}
# The families whose releases came before configs listed their layers' types.
WITHOUT_LAYER_TYPES = ("gemma2", "gemma3_text", "llama4_text", "qwen3_next", "minimax", "jamba")


def build(family):
    if family not in CONFIG_MAPPING:
        pytest.skip(f"this transformers has no {family}")
    defaults = AutoConfig.for_model(family).to_dict()
    sizes = {key: value for key, value in TINY.items() if key in defaults}
    config = AutoConfig.for_model(family, **sizes | FAMILIES[family])
    return AutoModelForCausalLM.from_config(config).eval()


@torch.no_grad()
def cached_bytes(model):
    """A window's last token is not kept between steps, but needs its room during one."""
    cache = model(torch.zeros(1, TOKENS, dtype=torch.long), use_cache=True).past_key_values
    return sum(
        (layer.keys.nbytes + layer.values.nbytes)
        // layer.keys.shape[-2]
        * (WINDOW if layer.is_sliding else TOKENS)
        for layer in cache.layers
        if getattr(layer, "keys", None) is not None and layer.keys.numel()
    )


def params_named(model, pattern):
    return sum(p.numel() for name, p in model.named_parameters() if re.search(pattern, name))


@pytest.mark.parametrize("family", FAMILIES)
def test_counts_and_cache_agree_with_transformers(family, tmp_path):
    model = build(family)
    total = sum(x.numel() for x in set(model.state_dict(keep_vars=True).values()))
    routed = params_named(model, r"\.experts\.(?!router|bias)|\.(mlp|\w+_moe)\.(in|out)put_linear")
    shared = params_named(model, r"\.shared_(experts?|mlp)\.")
    for original in (True, False):
        model.save_pretrained(tmp_path / str(original), save_original_format=original)
        report = inspect_model(tmp_path / str(original))
        assert report.total_params == total
        assert report.input_embedding_params == model.get_input_embeddings().weight.numel()
        assert (report.moe.routed_params, report.moe.shared_bytes) == (routed, 4 * shared)
        assert report.active_params == total - routed * (EXPERTS - PER_TOKEN) // EXPERTS
        assert report.kv.nbytes(TOKENS, element_bytes=4) == cached_bytes(model)


@pytest.mark.parametrize("family", WITHOUT_LAYER_TYPES)
def test_older_configs_give_the_same_cache(family, tmp_path):
    model = build(family)
    model.save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config.pop("layer_types", None)
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert inspect_model(tmp_path).kv.nbytes(TOKENS, element_bytes=4) == cached_bytes(model)
