import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

from weightsmith.core.errors import CheckpointError
from weightsmith.formats.lora.description import describe
from weightsmith.formats.lora.reading import open_lora
from weightsmith.tests.support import shared

PAIR = {"x.lora_down.weight": (4, 6), "x.lora_up.weight": (5, 4)}


def saved(folder, shapes, **metadata):
    tensors = {n: s if torch.is_tensor(s) else torch.ones(s) for n, s in shapes.items()}
    save_file(tensors, folder / "lora.safetensors", metadata)
    return folder / "lora.safetensors"


def test_kohyas_metadata_is_described_without_torch():
    code = (
        "import sys; from weightsmith.formats.lora import description, reading;"
        "print(description.describe(reading.open_lora(sys.argv[1])), 'torch' in sys.modules)"
    )
    path = shared("cases/models/lora_metadata/kohya.safetensors")
    text = subprocess.check_output([sys.executable, "-c", code, path], text=True)
    assert text.startswith("A LoRA of rank 4 and alpha 2 for wan2.2.")
    assert text.endswith("Trigger words: inkwash.\nTop tags: inkwash (40), mountain (12). False\n")


@pytest.mark.parametrize(
    ("layer", "inputs", "model"),
    [
        ("lora_unet_mid_block_attentions_0_transformer_blocks_0_attn2_to_k", 768, "Diffusion 1.x"),
        ("lora_unet_input_blocks_4_1_transformer_blocks_0_attn2_to_v", 2048, "SDXL"),
        ("transformer.single_transformer_blocks.3.attn.to_q", 3072, "Flux"),
        ("transformer.transformer_blocks.3.attn.to_q", 2432, "3.5 Large"),
        ("diffusion_model.transformer_blocks.0.img_mlp.net.2", 12288, "Qwen-Image"),
        ("diffusion_model.blocks.0.self_attn.q", 5120, "Wan 14B"),
        ("diffusion_model.layers.0.attention.to_q", 3840, "Z-Image"),
        ("base_model.model.model.layers.0.self_attn.q_proj", 64, "a language model"),
    ],
)
def test_the_base_is_told_by_names_and_shapes(tmp_path, layer, inputs, model):
    shapes = {f"{layer}.lora_A.weight": (1, inputs), f"{layer}.lora_B.weight": (8, 1)}
    assert describe(open_lora(saved(tmp_path, shapes))).base_model.endswith(model)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int64", "float8_e4m3fn"])
def test_an_alpha_of_any_type(tmp_path, dtype):
    alpha = torch.tensor(6).to(getattr(torch, dtype))
    adapter = open_lora(saved(tmp_path, PAIR | {"x.alpha": alpha}))
    assert adapter.scale(adapter.updates[0]) == 1.5


@pytest.mark.parametrize(
    ("frequency", "triggers", "tags"),
    [
        ({"1_ohwx": {"ohwx": 1}}, ("ohwx",), (("ohwx", 1),)),
        ({"2_a": {"cat": 2, " dog": 3}, "3_b": {" cat": 2}}, (), (("cat", 4), ("dog", 3))),
        ({"a": [1], "b": {"cat": "many"}}, (), ()),
        ("text", (), ()),
        ({"1_a\ud800": {"a\ud800": 1}}, ("a",), ((r"a\ud800", 1),)),
    ],
)
def test_tags(tmp_path, frequency, triggers, tags):
    found = describe(open_lora(saved(tmp_path, PAIR, ss_tag_frequency=json.dumps(frequency))))
    assert (found.trigger_words, found.tags) == (triggers, tags)


@pytest.mark.parametrize(
    ("shapes", "named"),
    [
        ({"x.oft_blocks": (2, 3, 3), "x.alpha": ()}, "An OFT"),
        ({f"x.{part}.weight": (4, 4) for part in ("a1", "a2", "b1", "b2")}, "A GLoRA"),
        ({"x.weight": (4,), "x.on_input": ()}, "IA3, which is not supported"),
        (PAIR | {"x.dora_scale": (1, 6)}, "A DoRA of rank 4"),
        (PAIR | {"x.lora_up.scale_weight": ()}, "(not understood): x.lora_up.scale_weight, x."),
    ],
)
def test_every_kind_is_named(tmp_path, shapes, named):
    assert named in str(describe(open_lora(saved(tmp_path, shapes))))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x.weight": (4, 4), "x.alpha": ()}, "not a LoRA"),
        ({"x.lora_down.weight": (4, 6)}, "lacks its up matrix"),
        ({"x.lokr_w1": (4, 6), "x.lokr_w2_a": (4, 6)}, "lacks its w2_b matrix"),
        (PAIR | {"x.lora_up.weight": (4, 5)}, "transposed or of different ranks"),
        (PAIR | {"x.dora_scale": (6, 1)}, r"is \[6, 1\], and its layer \[5, 6\]"),
        (PAIR | {"x.alpha": torch.tensor(torch.nan)}, "not one finite number"),
        (PAIR | {"x.lora_up.weight": (0,)}, "ZeRO-3"),
        (PAIR | {"x.lora_A.weight": (4, 6)}, "holds both"),
        (PAIR | {"x.lora_up.weight": torch.ones(5, 4, dtype=torch.int8)}, "quantized"),
    ],
)
def test_refusals(tmp_path, shapes, message):
    with pytest.raises(CheckpointError, match=message):
        describe(open_lora(saved(tmp_path, shapes)))


def test_a_stray_config_is_not_applied_to_a_download(tmp_path):
    (tmp_path / "adapter_config.json").write_text('{"r": 4, "lora_alpha": 64}')
    shapes = {"transformer.x.lora_A.weight": (4, 6), "transformer.x.lora_B.weight": (5, 4)}
    adapter = open_lora(saved(tmp_path, shapes))
    assert adapter.scale(adapter.updates[0]) == 1


def test_huge_metadata_gives_a_short_description(tmp_path):
    metadata = {
        "ss_base_model_version": "x" * 100_000,
        "trigger_words": "y" * 100_000,
        "ss_tag_frequency": json.dumps({n: {f"{n}\x1b{'z' * 200}": 2} for n in range(20_000)}),
        "lora_adapter_metadata": json.dumps({f"{n}.r": 1 for n in range(20_000)}),
    }
    found = describe(open_lora(saved(tmp_path, PAIR, **metadata)))
    assert len(json.dumps(found.to_json())) < 10_000
    assert "trigger words are left out: 100,000 characters" in str(found)
    assert "\x1b" not in str(found)


def test_a_base_that_only_the_layers_suggest_is_not_stated_as_sure(tmp_path):
    shapes = {f"single_blocks.0.linear2{name[1:]}": shape for name, shape in PAIR.items()}
    assert "for Flux or a relative." in str(describe(open_lora(saved(tmp_path, shapes))))
