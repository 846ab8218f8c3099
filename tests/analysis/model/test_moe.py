import gguf
import numpy as np
import pytest

from weightsmith.analysis.inspect.inspection import inspect_model
from weightsmith.tests.analysis.models import write_model
from weightsmith.tests.gguf_files import gguf_writer

TYPES = gguf.GGMLQuantizationType
ROUTER = {"layers.0.ffn.router.weight": (3, 8)}


def write_gguf(path, architecture, keys, tensors):
    """Write zeros, and return the tensors as the `gguf` package reads them."""
    with gguf_writer(path, architecture) as writer:
        for key, value in keys.items():
            add = writer.add_array if isinstance(value, list) else writer.add_uint32
            add(f"{architecture}.{key}", value)
        for name, (kind, shape) in tensors.items():
            data = np.zeros(gguf.quant_shape_to_byte_shape(shape, kind), np.uint8)
            writer.add_tensor(name, data, raw_dtype=kind)
    return gguf.GGUFReader(path).tensors


@pytest.mark.parametrize("kind", [TYPES.Q4_K, TYPES.IQ2_XXS, TYPES.F16])
def test_gguf_with_a_dense_layer_shared_experts_and_mtp(tmp_path, kind):
    tensors = {
        "token_embd.weight": (TYPES.Q8_0, (10, 256)),
        "blk.0.ffn_up.weight": (kind, (8, 256)),
    }
    for n in range(4):
        tensors[f"blk.{n}.attn_kv_a_mqa.weight"] = TYPES.Q8_0, (24, 256)
    for n in (1, 2, 3):
        tensors[f"blk.{n}.ffn_up_exps.weight"] = kind, (4, 8, 256)
        tensors[f"blk.{n}.ffn_down_exps.weight"] = TYPES.Q6_K if n == 2 else kind, (4, 8, 256)
        tensors[f"blk.{n}.ffn_up_shexp.weight"] = kind, (8, 256)
        tensors[f"blk.{n}.ffn_gate_inp.weight"] = TYPES.F32, (4, 256)
        tensors[f"blk.{n}.ffn_gate_inp_shexp.weight"] = TYPES.F32, (256,)
    tensors["blk.3.nextn.eh_proj.weight"] = kind, (8, 256)
    keys = {"block_count": 4, "nextn_predict_layers": 1, "expert_count": 4, "expert_used_count": 1}
    keys |= {"attention.kv_lora_rank": 16, "rope.dimension_count": 8}
    stored = write_gguf(tmp_path / "m.gguf", "deepseek2", keys, tensors)

    def nbytes(*parts):
        return sum(x.n_bytes for x in stored if all(part in x.name for part in parts))

    report = inspect_model(tmp_path / "m.gguf")
    assert report.total_params == sum(x.n_elements for x in stored)
    assert (report.total_bytes, report.mtp_bytes) == (nbytes(), nbytes("blk.3."))
    assert [(x.index, x.experts, x.routed_bytes) for x in report.moe.layers] == [
        (n, 4, nbytes(f"blk.{n}.", "_exps")) for n in (1, 2)
    ]
    assert report.moe.shared_bytes == 2 * nbytes("blk.1.ffn_up_shexp")
    assert report.active_params == report.main_params - 2 * 2 * 3 * 8 * 256
    assert (report.num_layers, report.kv.kind, report.kv.nbytes(1)) == (3, "mla", 3 * 24 * 2)
    assert (report.quant_scale_bytes is None) == (kind == TYPES.IQ2_XXS)


def test_gguf_with_numbered_experts_windows_and_a_recurrent_layer(tmp_path):
    tensors = {f"blk.{n}.attn_k.weight": (TYPES.F16, (8, 16)) for n in (0, 1)}
    tensors |= {f"blk.0.ffn_up.{n}.weight": (TYPES.F16, (4, 16)) for n in range(3)}
    tensors |= dict.fromkeys(("blk.2.attn_qkv.weight", "blk.2.ssm_a"), (TYPES.F16, (8, 16)))
    keys = {"block_count": 3, "attention.head_count_kv": 2, "attention.sliding_window": 5}
    write_gguf(tmp_path / "m.gguf", "gpt-oss", keys, tensors)
    report = inspect_model(tmp_path / "m.gguf")
    assert (report.moe.experts_per_layer, report.moe.one_expert_bytes) == (3, 128)
    assert report.kv.nbytes(100) == (5 + 100) * 16 * 2


@pytest.mark.parametrize(
    "experts",
    [
        {f"layers.0.ffn.specialists.{n}.up.weight": (4, 8) for n in range(3)},
        {f"layers.0.ffn.experts.expert_{n}.wi.weight": (4, 8) for n in range(3)},
        {"layers.0.ffn.bank.weight": (3, 3, 8), "layers.0.ffn.bank.bias": (3, 8)},
        {"layers.0.ffn.switch_mlp.up_proj.weight": (3, 4, 8)},
        {"layers.0.ffn.experts.mlp.w1": (12, 8)},
    ],
)
def test_experts_are_found_by_their_form_without_a_config(tmp_path, experts):
    dense = {"layers.0.ffn.net.0.weight": (4, 8), "layers.0.conv.weight": (3, 1, 4)}
    moe = inspect_model(write_model(tmp_path, ROUTER | experts | dense)).moe
    assert (moe.experts_per_layer, moe.routed_params, moe.experts_per_token) == (3, 96, None)


def test_sublayers_and_convolutions_are_not_experts(tmp_path):
    tensors = {
        "block.0.layer.0.attention.q.weight": (8, 8),
        "block.0.layer.1.mlp.router.weight": (2, 8),
        "block.0.layer.1.mlp.experts.w": (2, 4, 8),
        "block.1.mlp.gate.weight": (16, 8),
        "block.1.mlp.conv.weight": (16, 1, 3),
    }
    assert inspect_model(write_model(tmp_path, tensors)).moe.routed_params == 64


def test_pruned_layers_and_mixed_precision_are_summed_not_extrapolated(tmp_path):
    tensors = {f"layers.0.experts.{n}.w": ("float32", (4, 8)) for n in range(4)}
    tensors |= {f"layers.1.experts.{n}.w": (4, 8) for n in range(2)}
    tensors |= {"mtp.layers.0.experts.0.w": (4, 8)}
    report = inspect_model(write_model(tmp_path, tensors, {"moe_topk": [3, 1]}))
    assert (report.moe.one_expert_bytes, report.moe.routed_bytes) == (128 + 64, 512 + 128)
    assert (report.active_params, report.mtp_bytes, report.other_bytes) == (4 * 32, 64, 0)


def test_experts_that_cannot_be_found_are_unknown_and_not_zero(tmp_path):
    report = inspect_model(write_model(tmp_path, {"layers.0.w": (9, 8)}, {"num_experts": 4}))
    found = report.to_json()
    assert found["moe_layers"] is found["routed_expert_bytes"] is found["active_params"] is None
    assert "dense" not in str(report)
