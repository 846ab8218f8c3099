"""Towers are those of transformers, stored under the names that the gguf package gives."""

import re

import gguf
import pytest
import torch
import transformers

from weightsmith import dequantize, open_checkpoint
from weightsmith.core.errors import WeightsMismatchError
from weightsmith.formats.llama_cpp.blocks import padded
from weightsmith.nodes.host.gguf_encoders import from_llama_cpp
from weightsmith.nodes.host.load_check import LoadCheck
from weightsmith.tests.gguf_files import gguf_writer
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.support import shared

WIDTH = 64  # of the text models
SIZES = {"hidden_size": 32, "intermediate_size": 96, "patch_size": 2}
QWEN = SIZES | {"depth": 3, "num_heads": 2, "out_hidden_size": WIDTH}
PROJECTORS = {"qwen2vl": "qwen2.5vl_merger", "qwen3vl": "qwen3vl_merger", "gemma3": "gemma3"}
TAPS = [0, 2]
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def tower_of(architecture):
    if architecture == "gemma3":
        config = transformers.SiglipVisionConfig(
            **SIZES, num_hidden_layers=2, num_attention_heads=2, image_size=8, vision_use_head=False
        )
        own = transformers.SiglipVisionModel(config).state_dict()
        shapes = {
            f"vision_model.{n.removeprefix('vision_model.')}": t.shape for n, t in own.items()
        }
        shapes["multi_modal_projector.mm_input_projection_weight"] = (32, WIDTH)
        shapes["multi_modal_projector.mm_soft_emb_norm.weight"] = (32,)
    else:
        if architecture == "qwen3vl":
            config = transformers.Qwen3VLVisionConfig(**QWEN, deepstack_visual_indexes=TAPS)
            network = transformers.Qwen3VLVisionModel(config)
        else:
            models = transformers.models.qwen2_5_vl.modeling_qwen2_5_vl
            config = models.Qwen2_5_VLVisionConfig(**QWEN)
            network = models.Qwen2_5_VisionTransformerPretrainedModel(config)
        shapes = {f"visual.{name}": tensor.shape for name, tensor in network.state_dict().items()}
    generator = torch.Generator().manual_seed(0)
    tower = {n: torch.randint(-126, 127, s, generator=generator).float() for n, s in shapes.items()}
    for tensor in tower.values():
        tensor[..., ::32] = 127  # which Q8_0 stores exactly
    return tower


def converted(name, tensor, architecture):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 3)
    module, kind = name.replace("_weight", ".weight").rsplit(".", 1)
    if tensor.ndim == 5:
        return {"v.patch_embd.weight": tensor[:, :, 0], "v.patch_embd.weight.1": tensor[:, :, 1]}
    if "qkv" in name and architecture == "qwen2vl":
        parts = zip("qkv", tensor.chunk(3), strict=True)
        return {f"{names.get_name(module.replace('qkv', x))}.{kind}": part for x, part in parts}
    if tap := re.search(r"list\.(\d)\.(?:linear_)?(.+)", name):
        return {f"v.deepstack.{TAPS[int(tap[1])]}.{tap[2]}": tensor}
    merger = {"norm": "v.post_ln", "linear_fc1": "mm.0", "linear_fc2": "mm.2"}
    new = merger.get(module.removeprefix("visual.merger.")) or names.get_name(
        module.replace("vision_model", "vision_tower.vision_model")
    )
    return {f"{new}.{kind}": tensor + 1 if "soft_emb_norm" in name else tensor}


def write_mmproj(path, architecture, rename=str):
    tower = tower_of(architecture)
    with gguf_writer(path, "clip") as writer:
        writer.add_clip_projector_type(PROJECTORS[architecture])
        for item in tower.items():
            for name, tensor in converted(*item, architecture).items():
                values, kind = tensor.contiguous().numpy(), None
                if tensor.ndim == 2 and ".blk." in name:
                    values, kind = gguf.quantize(values, Q8_0), Q8_0
                writer.add_tensor(rename(name), values, raw_dtype=kind)
    return tower


def text_model(path, architecture):
    if architecture != "qwen2vl":
        path.symlink_to(shared(f"cases/models/gguf_text_encoders/{architecture}.gguf"))
        return open_checkpoint(path)
    source = open_checkpoint(shared("cases/models/gguf_text_encoders/mistral3.gguf"))
    weights = dict(dequantize(source, dtype="float32")[0])
    weights |= {f"blk.{n}.attn_{x}.bias": torch.ones(WIDTH) for n in (0, 1) for x in "qkv"}
    settings = {"embedding_length": WIDTH, "feed_forward_length": WIDTH, "block_count": 2}
    settings |= {"context_length": 8, "attention.head_count": 2}
    settings["attention.layer_norm_rms_epsilon"] = 1e-6
    synthetic.write_gguf(path, architecture, weights, "blk.", settings)
    return open_checkpoint(path)


def assert_has_tower(encoder, tower, prefix=""):
    plain = dequantize(encoder, dtype="float32")[0]
    found = {n.removeprefix(prefix): plain[n] for n in plain if re.search("visual|vision|modal", n)}
    torch.testing.assert_close(found, tower, rtol=0, atol=0)


@pytest.mark.parametrize("architecture", PROJECTORS)
def test_the_tower_beside_a_model_is_joined_to_it(tmp_path, architecture):
    tower = write_mmproj(tmp_path / "mmproj-Model-7B-f16.gguf", architecture)
    (encoder,) = from_llama_cpp([text_model(tmp_path / "model-7b-UD-Q4_K_XL.gguf", architecture)])
    assert_has_tower(encoder, tower, "model." if architecture == "qwen3vl" else "")
    assert all(encoder.info(n).dtype.name == "Q8_0" for n in encoder if n.endswith("qkv.weight"))
    assert encoder.notes == ("The vision tower is from mmproj-Model-7B-f16.gguf.",)


def test_an_early_file_with_up_and_down_exchanged(tmp_path):
    def exchanged(name):
        return re.sub("_(up|down)", lambda m: "_down" if m[1] == "up" else "_up", name)

    tower = write_mmproj(tmp_path / "mmproj-model-f16.gguf", "gemma3", exchanged)
    assert_has_tower(*from_llama_cpp([text_model(tmp_path / "gemma.gguf", "gemma3")]), tower)


def test_a_tower_of_another_name_must_be_connected_and_of_another_kind_is_refused(tmp_path):
    tower = write_mmproj(named := tmp_path / "tuned-mmproj-BF16.gguf", "gemma3")
    write_mmproj(other := tmp_path / "mmproj-F16.gguf", "qwen3vl")
    model = text_model(tmp_path / "gemma.gguf", "gemma3")
    assert_has_tower(*from_llama_cpp([model]), {})
    assert_has_tower(*from_llama_cpp([open_checkpoint(named), model]), tower)
    with pytest.raises(WeightsMismatchError, match="tower of none of the connected"):
        from_llama_cpp([model, open_checkpoint(other)])


def test_an_image_cannot_pass_a_tower_that_was_not_loaded(tmp_path):
    (encoder,) = from_llama_cpp([text_model(tmp_path / "qwen.gguf", "qwen3vl")])
    signs = encoder.under("model.visual.")
    assert signs.info("merger.linear_fc2.weight").shape[0] == WIDTH
    with LoadCheck("qwen.gguf").watching() as check:
        network = torch.nn.ModuleDict({"visual": torch.nn.Linear(2, 2)})
        torch.nn.Sequential(network)
        network.load_state_dict({f"visual.{name}": signs[name] for name in signs}, strict=False)
    assert (check.report.absent, check.report.unused) == (["visual"], [])
    assert "mmproj" in str(check.report)
    with pytest.raises(WeightsMismatchError, match="without its vision tower"):
        network["visual"](torch.ones(2))


def test_padding_decodes_to_zeros(tmp_path):
    model = text_model(tmp_path / "gemma.gguf", "gemma3")
    blocks = padded(model.tensors["token_embd.weight"], 300).read_bytes()
    values = torch.from_numpy(
        gguf.dequantize(torch.frombuffer(blocks, dtype=torch.uint8).view(300, -1).numpy(), Q8_0)
    )
    assert torch.equal(values[:288], dequantize(model, dtype="float32")[0]["token_embd.weight"])
    assert not values[288:].any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_norm_from_which_comfyui_takes_the_dtype_has_that_of_the_weights(tmp_path, dtype):
    plain = dequantize(text_model(tmp_path / "m.gguf", "qwen3vl"), dtype=dtype)[0]
    assert from_llama_cpp([plain])[0]["model.norm.weight"].dtype == dtype
