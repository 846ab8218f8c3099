"""Language models of several families as GGUF files that llama.cpp loads. The weights are holes."""

from dataclasses import dataclass

import gguf
import numpy as np

F16, F32 = np.dtype("float16"), np.dtype("float32")
WINDOW = 700


@dataclass(frozen=True)
class Sizes:
    layers: int = 12
    hidden: int = 256
    heads: int = 4
    kv_heads: int = 2
    head: int = 64
    inner: int = 1024
    vocabulary: int = 2048
    experts: int = 8
    used: int = 2


def vectors(size, *names):
    return {f"{name}.weight": (size,) for name in names}


def attention(s):
    rows = {"q": s.heads * s.head, "k": s.kv_heads * s.head, "v": s.kv_heads * s.head}
    joined = {"attn_output.weight": (s.hidden, rows["q"])}
    return {f"attn_{name}.weight": (count, s.hidden) for name, count in rows.items()} | joined


def mlp(s, suffix="", stack=()):
    up, down = (*stack, s.inner, s.hidden), (*stack, s.hidden, s.inner)
    shapes = {"gate": up, "up": up, "down": down}
    return {f"ffn_{name}{suffix}.weight": shape for name, shape in shapes.items()}


def experts(s):
    return mlp(s, "_exps", (s.experts,)) | {"ffn_gate_inp.weight": (s.experts, s.hidden)}


def llama(s, index):
    return attention(s) | mlp(s) | vectors(s.hidden, "attn_norm", "ffn_norm")


def phi3(s, index):
    return vectors(s.hidden, "attn_norm", "ffn_norm") | {
        "attn_qkv.weight": ((s.heads + 2 * s.kv_heads) * s.head, s.hidden),
        "attn_output.weight": (s.hidden, s.hidden),
        "ffn_up.weight": (2 * s.inner, s.hidden),
        "ffn_down.weight": (s.hidden, s.inner),
    }


def qwen3(s, index):
    return llama(s, index) | vectors(s.head, "attn_q_norm", "attn_k_norm")


def qwen3moe(s, index):
    return {k: v for k, v in qwen3(s, index).items() if k not in mlp(s)} | experts(s)


def gemma2(s, index):
    return llama(s, index) | vectors(s.hidden, "post_attention_norm", "post_ffw_norm")


def gemma3(s, index):
    return gemma2(s, index) | qwen3(s, index)


def gpt_oss(s, index):
    weights = attention(s) | experts(s)
    biases = {name.replace("weight", "bias"): shape[:-1] for name, shape in weights.items()}
    norms = vectors(s.hidden, "attn_norm", "post_attention_norm")
    return weights | biases | norms | vectors(s.heads, "attn_sinks")


def deepseek(s, index, is_latent=True):
    """A latent of 128, and heads of 64 + 32 for keys and 64 for values."""
    split = {"attn_k_b.weight": (s.heads, 128, 64), "attn_v_b.weight": (s.heads, 64, 128)}
    return {
        "attn_q.weight": (s.heads * 96, s.hidden),
        "attn_kv_a_mqa.weight": (160, s.hidden),
        "attn_output.weight": (s.hidden, s.heads * 64),
        **(split if is_latent else {"attn_kv_b.weight": (s.heads * 128, 128)}),
        **vectors(128, "attn_kv_a_norm"),
        **vectors(s.hidden, "attn_norm", "ffn_norm"),
        **(experts(s) | mlp(s, "_shexp") if index else mlp(s)),
    }


def granite_hybrid(s, index):
    """Three Mamba-2 layers, each with 8 heads and a state of 128, to one of attention."""
    inner, convolved = 2 * s.hidden, 2 * s.hidden + 2 * 128
    mamba = {
        "ssm_in.weight": (inner + convolved + 8, s.hidden),
        "ssm_conv1d.weight": (convolved, 4),
        "ssm_conv1d.bias": (convolved,),
        "ssm_dt.bias": (8,),
        "ssm_a": (8, 1),
        "ssm_d": (8, 1),
        "ssm_norm.weight": (1, inner),
        "ssm_out.weight": (s.hidden, inner),
    }
    mixer = mamba if index % 4 < 3 else attention(s)
    return mixer | mlp(s) | vectors(s.hidden, "attn_norm", "ffn_norm")


def families(s):
    """Map a name to the architecture, its layers' tensors and its own settings."""
    window = {"attention.sliding_window": WINDOW}
    moe = {"expert_count": s.experts, "expert_used_count": s.used}
    moe["expert_feed_forward_length"] = s.inner
    mla = moe | {"attention.kv_lora_rank": 128, "rope.dimension_count": 32}
    mla |= {"leading_dense_block_count": 1, "expert_shared_count": 1, "attention.q_lora_rank": 0}

    def lengths(kv_heads, key, value, suffix=""):
        sizes = {f"key_length{suffix}": key, f"value_length{suffix}": value}
        return {f"attention.{k}": v for k, v in (sizes | {"head_count_kv": kv_heads}).items()}

    latent = lengths(1, 160, 128) | lengths(1, 96, 64, "_mla")
    ssm = {"conv_kernel": 4, "inner_size": 2 * s.hidden, "state_size": 128, "group_count": 1}
    hybrid = {f"ssm.{key}": value for key, value in (ssm | {"time_step_rank": 8}).items()}
    hybrid["attention.head_count_kv"] = [s.kv_heads * (i % 4 == 3) for i in range(s.layers)]
    return {
        "llama": ("llama", llama, {}),
        "mistral": ("llama", llama, window),
        "phi3": ("phi3", phi3, window),
        "qwen3": ("qwen3", qwen3, {}),
        "qwen3moe": ("qwen3moe", qwen3moe, moe),
        "gemma2": ("gemma2", gemma2, window),
        "gemma2, no window stated": ("gemma2", gemma2, {}),
        "gemma3": ("gemma3", gemma3, window),
        "gpt-oss": ("gpt-oss", gpt_oss, moe | window),
        "deepseek": ("deepseek2", deepseek, mla | latent),
        "deepseek, before MLA": (
            "deepseek2",
            lambda s, index: deepseek(s, index, is_latent=False),
            mla | lengths(s.heads, 96, 64),
        ),
        "hybrid": ("granitehybrid", granite_hybrid, hybrid),
    }


def write_gguf(path, family, **sizes):
    s = Sizes(**sizes)
    architecture, layer, own = families(s)[family]
    settings = {
        "block_count": s.layers,
        "context_length": 131072,
        "embedding_length": s.hidden,
        "feed_forward_length": s.inner,
        "vocab_size": s.vocabulary,
        "attention.head_count": s.heads,
        "attention.head_count_kv": s.kv_heads,
        "attention.key_length": s.head,
        "attention.value_length": s.head,
    }
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (settings | own).items():
        add = writer.add_array if isinstance(value, list) else writer.add_uint32
        add(f"{architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("none")
    shapes = {"token_embd.weight": (s.vocabulary, s.hidden)} | vectors(s.hidden, "output_norm")
    if not architecture.startswith("gemma"):
        shapes["output.weight"] = (s.vocabulary, s.hidden)
    for index in range(s.layers):
        shapes |= {f"blk.{index}.{name}": shape for name, shape in layer(s, index).items()}
    data_bytes = 0
    for name, shape in shapes.items():
        dtype = F16 if name.endswith("weight") and min(shape[-2:]) > 8 and shape[1:] else F32
        nbytes = int(np.prod(shape)) * dtype.itemsize
        writer.add_tensor_info(name, shape, dtype, nbytes)
        data_bytes += writer.ggml_pad(nbytes, writer.data_alignment)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(writer.ggml_pad(path.stat().st_size, writer.data_alignment) + data_bytes)
    return path
