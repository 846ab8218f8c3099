import json
import re
from dataclasses import replace

import gguf
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.modeling_gguf_pytorch_utils import load_gguf_checkpoint

from weightsmith import dequantize, open_checkpoint
from weightsmith.core.errors import SchemeError
from weightsmith.formats.llama_cpp import with_transformers_names
from weightsmith.loaders.containers.gguf.file import BlockTensor
from weightsmith.loaders.tensors.lazy import Derived
from weightsmith.loaders.tensors.views import unstack
from weightsmith.tests.gguf_files import gguf_writer
from weightsmith.tests.support import shared

TOKENS = torch.randint(0, 50, (1, 40), generator=torch.Generator().manual_seed(0))
DECODER = {
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "rms_norm_eps": 1e-3,
    "max_position_embeddings": 32768,
    "rope_theta": 500.0,
    "bos_token_id": 3,
    "eos_token_id": 4,
}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
T5 = {"d_model": 32, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 4}
T5 |= {"relative_attention_num_buckets": 16, "layer_norm_epsilon": 1e-3}
GATED = {"feed_forward_proj": "gated-gelu"}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
LINEAR = {"rope_type": "linear", "factor": 8.0}
GEMMA = {"num_hidden_layers": 7, "sliding_window": 9, "query_pre_attn_scalar": 16}
MINISTRAL = YARN | {"original_max_position_embeddings": 16, "rope_theta": 500.0, "mscale": 1.0}
MINISTRAL |= {"mscale_all_dim": 0.5, "llama_4_scaling_beta": 0.3}


def llama3(factor=32.0, low=1.0, high=4.0, context=8192):
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": low,
        "high_freq_factor": high,
        "original_max_position_embeddings": context,
    }


def tiny(class_name, **options):
    """Build a model in which every weight, norms and biases too, makes a difference."""
    model_class = getattr(transformers, class_name)
    sizes = T5 if "T5" in class_name else DECODER
    torch.manual_seed(0)
    model = model_class(model_class.config_class(vocab_size=50, **sizes | options)).eval()
    if "T5For" in class_name and options.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(torch.empty_like(model.shared.weight))
    for parameter in model.parameters():
        parameter.data.normal_(std=0.4)
    return model


def outputs(model):
    inputs = {"decoder_input_ids": TOKENS[:, :9]} if hasattr(model, "decoder") else {}
    with torch.no_grad():
        return model(TOKENS, **inputs)[0]


def add_t5_keys(writer, config):
    writer.add_block_count(config.num_layers)
    writer.add_decoder_block_count(config.num_decoder_layers)
    writer.add_feed_forward_length(config.d_ff)
    writer.add_layer_norm_rms_eps(config.layer_norm_epsilon)
    writer.add_relative_attn_buckets_count(config.relative_attention_num_buckets)


def add_decoder_keys(writer, config):
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_bos_token_id(config.bos_token_id)
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    if config.model_type == "gemma3_text":
        writer.add_sliding_window(config.sliding_window)
    if "llama_4_scaling_beta" in rope:
        writer.add_rope_scaling_yarn_log_mul(rope["mscale_all_dim"])
        writer.add_attn_temperature_scale(rope["llama_4_scaling_beta"])
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
    if "beta_fast" in rope:
        writer.add_rope_scaling_yarn_beta_fast(rope["beta_fast"])
        writer.add_rope_scaling_yarn_attn_factor(rope["attention_factor"])
    if hasattr(config, "num_experts"):
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)


def converted_tensors(model, architecture):
    """Yield tensors as the converter leaves them, under the names that the gguf package gives."""
    number = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(number, 7)
    for name, tensor in model.named_parameters():
        parts = {name: tensor.detach()}
        if name.endswith("gate_up_proj"):
            halves = zip(("gate", "up"), tensor.detach().chunk(2, dim=1), strict=True)
            parts = {name.replace("gate_up", half): value for half, value in halves}
        for part, value in parts.items():
            if architecture == "gemma3" and part.endswith("norm.weight"):
                value = value + 1
            if architecture in ("llama", "mistral3") and re.search("[qk]_proj", part):
                rows = torch.arange(len(value)).view(-1, 2, model.config.head_dim // 2)
                value = value[rows.mT.flatten()]
            module, kind = re.fullmatch(r"(.+?)(\.weight|\.bias)?", part).groups()
            yield names.get_name(module) + (kind or ".weight"), value.squeeze(0).contiguous()
    rope = getattr(model.config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "llama3":
        dim = model.config.head_dim
        unscaled = rope["rope_theta"] ** -(torch.arange(0, dim, 2) / dim)
        yield "rope_freqs.weight", unscaled / model.model.rotary_emb.inv_freq


@pytest.fixture
def as_gguf(tmp_path):
    def convert(model, architecture, **more_tensors):
        config = model.config
        tensors = dict(converted_tensors(model, architecture)) | more_tensors
        with gguf_writer(tmp_path / "model.gguf", architecture) as writer:
            writer.add_embedding_length(config.hidden_size)
            writer.add_head_count(config.num_attention_heads)
            writer.add_key_length(config.head_dim)
            writer.add_eos_token_id(config.eos_token_id)
            (add_t5_keys if "t5" in architecture else add_decoder_keys)(writer, config)
            for name, tensor in tensors.items():
                writer.add_tensor(name, tensor.numpy())
        return open_checkpoint(tmp_path / "model.gguf")

    return convert


@pytest.fixture
def llama(as_gguf):
    return as_gguf(tiny("LlamaForCausalLM"), "llama")


def load(checkpoint, folder):
    """Have transformers load a checkpoint, with no weight missing or left over."""
    save_file(dict(checkpoint), folder / "model.safetensors", {"format": "pt"})
    assert checkpoint.shapes == {
        name: tensor.shape for name, tensor in load_file(folder / "model.safetensors").items()
    }
    (folder / "config.json").write_text(json.dumps(checkpoint.config))
    model_class = getattr(transformers, checkpoint.config["architectures"][0])
    assert type(transformers.AutoConfig.from_pretrained(folder)) is model_class.config_class
    model, report = model_class.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def with_keys(checkpoint, keys):
    metadata = {**checkpoint.metadata, **keys}
    return replace(checkpoint, metadata={k: v for k, v in metadata.items() if v is not None})


@pytest.mark.parametrize(
    ("architecture", "class_name", "options"),
    [
        ("llama", "LlamaForCausalLM", {}),
        ("llama", "LlamaForCausalLM", {"tie_word_embeddings": True, "num_key_value_heads": 4}),
        ("llama", "LlamaForCausalLM", {"attention_bias": True, "mlp_bias": True}),
        ("llama", "LlamaForCausalLM", {"rope_scaling": {"rope_type": "linear", "factor": 2.5}}),
        ("llama", "LlamaForCausalLM", {"rope_scaling": llama3(context=64)}),
        ("qwen2", "Qwen2ForCausalLM", {"rope_scaling": YARN}),
        ("qwen2vl", "Qwen2ForCausalLM", {}),
        ("qwen3vl", "Qwen3ForCausalLM", {}),
        ("gemma3", "Gemma3ForCausalLM", GEMMA),
        ("gemma3", "Gemma3ForCausalLM", GEMMA | {"rope_scaling": LINEAR}),
        ("mistral3", "MistralForCausalLM", {"sliding_window": None}),
        ("mistral3", "Ministral3ForCausalLM", {"rope_parameters": MINISTRAL}),
        ("qwen3", "Qwen3ForCausalLM", {"attention_bias": True}),
        (
            "qwen3",
            "Qwen3ForCausalLM",
            {"rope_scaling": YARN | {"beta_fast": 200.0, "attention_factor": 1.3}},
        ),
        ("qwen2moe", "Qwen2MoeForCausalLM", EXPERTS | {"shared_expert_intermediate_size": 20}),
        ("qwen3moe", "Qwen3MoeForCausalLM", EXPERTS | {"norm_topk_prob": True}),
        ("t5", "T5ForConditionalGeneration", {"num_decoder_layers": 3}),
        ("t5", "T5ForConditionalGeneration", GATED | {"tie_word_embeddings": False}),
        ("t5", "UMT5ForConditionalGeneration", {"tie_word_embeddings": False}),
        ("t5encoder", "T5EncoderModel", {}),
        ("t5encoder", "T5EncoderModel", GATED),
        ("t5encoder", "UMT5EncoderModel", {}),
    ],
)
def test_transformers_computes_the_same_model(as_gguf, tmp_path, architecture, class_name, options):
    original = tiny(class_name, **json.loads(json.dumps(options)))
    checkpoint = with_transformers_names(as_gguf(original, architecture))
    loaded = load(checkpoint, tmp_path)
    assert type(loaded) is type(original)
    assert loaded.config.eos_token_id == original.config.eos_token_id
    torch.testing.assert_close(outputs(loaded), outputs(original), rtol=1e-4, atol=1e-4)
    assert not checkpoint.metadata
    assert "tokenizer is not carried over" in checkpoint.notes[-1]
    assert with_transformers_names(checkpoint) is checkpoint


def test_the_gguf_loader_of_transformers_agrees(as_gguf):
    model = tiny("LlamaForCausalLM")
    checkpoint = as_gguf(model, "llama")
    theirs = load_gguf_checkpoint(str(checkpoint.path), return_tensors=True, model_to_load=model)
    torch.testing.assert_close(dict(with_transformers_names(checkpoint)), theirs["tensors"])


def test_a_tied_t5_head_that_is_stored_twice_stays_tied(as_gguf, tmp_path):
    model = tiny("T5ForConditionalGeneration")
    checkpoint = as_gguf(model, "t5", **{"output.weight": model.shared.weight.detach()})
    loaded = load(with_transformers_names(checkpoint), tmp_path)
    torch.testing.assert_close(outputs(loaded), outputs(model))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("factor", [8.0, 32.0])
def test_metas_rope_scaling_comes_back_as_it_was(as_gguf, factor, dtype):
    model = tiny("LlamaForCausalLM", head_dim=128, rope_theta=5e5, rope_scaling=llama3(factor))
    rounded = dict(converted_tensors(model, "llama"))["rope_freqs.weight"].to(dtype)
    checkpoint = as_gguf(model, "llama")
    info = checkpoint.info("rope_freqs.weight")
    tensors = {**checkpoint.tensors, "rope_freqs.weight": Derived(info, lambda: rounded)}
    config = with_transformers_names(replace(checkpoint, tensors=tensors)).config
    assert (config["rope_theta"], config["rope_scaling"]) == (5e5, llama3(factor))


@pytest.mark.parametrize("head_dim", [4, 8, 16, 128])
@pytest.mark.parametrize(
    "band", [(8.0, 2.0, 3.0, 512), (5.0, 1.0, 32.0, 2048), (16.0, 1.0, 4.0, 64)]
)
def test_other_llama3_settings_give_the_same_frequencies(as_gguf, head_dim, band):
    model = tiny("LlamaForCausalLM", head_dim=head_dim, rope_theta=5e5, rope_scaling=llama3(*band))
    config = with_transformers_names(as_gguf(model, "llama")).config
    rotary = type(model.model.rotary_emb)(transformers.LlamaConfig(**config))
    torch.testing.assert_close(rotary.inv_freq, model.model.rotary_emb.inv_freq, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    ("divisors", "message"),
    [
        ([1, 1, 5, 2, 3, 8, 8, 8], "not Llama 3's"),
        ([1, 1, 5, 2, 3, 8, 8, 1], "not Llama 3's"),
        ([0] * 8, "not Llama 3's"),
        ([1, 8], "needs 8 floats"),
    ],
)
def test_other_rope_divisors_are_refused(as_gguf, divisors, message):
    tensors = {"rope_freqs.weight": torch.tensor(divisors, dtype=torch.float32)}
    with pytest.raises(SchemeError, match=message):
        with_transformers_names(as_gguf(tiny("LlamaForCausalLM"), "llama", **tensors))


def test_numbers_and_special_tokens(llama):
    keys = {"eot_token_id": "7", "eom_token_id": "4", "padding_token_id": "4294967295"}
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    checkpoint = with_transformers_names(with_keys(llama, keys | {"author": "me"}))
    assert checkpoint.config["rms_norm_eps"] == 1e-3
    assert (checkpoint.config["bos_token_id"], checkpoint.config["eos_token_id"]) == (3, [4, 7])
    assert "pad_token_id" not in checkpoint.config
    assert checkpoint.metadata == {"author": "me"}


def test_an_expert_is_decoded_from_its_own_blocks_alone(tmp_path, monkeypatch):
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(torch.randn(3, 4, 64).numpy(), kind)
    with gguf_writer(tmp_path / "experts.gguf", "test") as writer:
        writer.add_tensor("stack", blocks, raw_dtype=kind)
    plain, _ = dequantize(open_checkpoint(tmp_path / "experts.gguf"), dtype="float32")
    reads, read = [], BlockTensor.read_bytes
    monkeypatch.setattr(BlockTensor, "read_bytes", lambda t: reads.append(t.info.nbytes) or read(t))
    for expert, own in zip(unstack(plain.tensors["stack"]), blocks, strict=True):
        assert torch.equal(expert.read(), torch.from_numpy(gguf.dequantize(own, kind)))
    assert reads == [own.nbytes for own in blocks]


@pytest.mark.parametrize("architecture", ["gemma3", "mistral3", "qwen3vl"])
def test_names_can_be_restored_before_decoding(architecture):
    stored = open_checkpoint(shared(f"cases/models/gguf_text_encoders/{architecture}.gguf"))
    packed = with_transformers_names(stored)
    assert packed.info("model.layers.1.self_attn.q_proj.weight").dtype.name == "Q8_0"
    expected = with_transformers_names(dequantize(stored, dtype="float32")[0])
    decoded = dequantize(packed, dtype="float32")[0]
    torch.testing.assert_close(dict(decoded), dict(expected), rtol=0, atol=0)


def test_other_checkpoints_are_left_alone(llama):
    diffusion = open_checkpoint(shared("quant/golden/gguf_orig_shape/model.gguf"))
    not_gguf = replace(llama, format="safetensors", metadata={})
    for checkpoint in (diffusion, not_gguf):
        assert with_transformers_names(checkpoint) is checkpoint


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"general.architecture": "phi3"}, "'phi3'.*supported are llama, .*qwen2.*t5encoder"),
        ({"llama.attention.head_count": None}, "no llama.attention.head_count"),
        ({"llama.attention.head_count": "[4, 2]"}, "positive whole number"),
        ({"llama.rope.freq_base": "NaN"}, "positive number"),
        ({"llama.attention.head_count_kv": "4"}, "attn_k.weight' of shape"),
        ({"llama.attention.sliding_window": "128"}, "sliding_window = 128"),
        ({"llama.attention.causal": "false"}, "causal = false"),
        ({"llama.rope.dimension_count": "8"}, "can only express 16"),
        ({"llama.rope.scaling.type": "longrope"}, "'longrope'"),
        ({"llama.rope.scaling.yarn_log_multiplier": "0.1"}, "yarn_log_multiplier"),
        ({"llama.block_count": "3"}, "lacks the tensor 'blk.2."),
        ({"llama.block_count": "1"}, "1 layer, but also the tensor 'blk.1."),
    ],
)
def test_settings_that_are_not_served(llama, keys, message):
    with pytest.raises(SchemeError, match=message):
        with_transformers_names(with_keys(llama, keys))


def test_an_unknown_tensor_is_named(as_gguf):
    tensors = {"blk.0.attn_sinks.weight": torch.zeros(4)}
    with pytest.raises(SchemeError, match=r"not know: blk\.0\.attn_sinks\.weight.*supported are"):
        with_transformers_names(as_gguf(tiny("LlamaForCausalLM"), "llama", **tensors))
