import json

import pytest
import torch
import transformers
from safetensors.torch import save_file

from weightsmith import WeightsmithError, dequantize, open_checkpoint, quantize, save_folder
from weightsmith.cli.main import main
from weightsmith.formats.targets.formats import FORMATS
from weightsmith.tests.support import shared, unavailable
from weightsmith.tests.tensors import assert_same

# Half a step, as a share of the largest magnitude that shares the scale.
HALF_STEP = {"comfy-fp8": 16 / 448, "block-fp8": 16 / 448, "ct-int8": 1 / 255, "ct-int4": 1 / 15}
HALF_STEP |= {"comfy-int8": 1 / 254, "comfy-mxfp8": 1 / 16, "comfy-nvfp4": 1 / 4}
KEPT = ("embed_tokens", "lm_head", "mlp.gate", "mlp.router.layer", "q_norm")


@pytest.fixture
def source(tmp_path):
    torch.manual_seed(0)
    layers = {"up_proj": (192, 128), "mlp.gate_proj": (64, 320), "mlp.shared_experts.w": (64, 64)}
    weights = {f"model.{name}.weight": torch.randn(shape) for name, shape in layers.items()}
    weights |= {f"model.{name}.weight": torch.randn(8, 64) for name in KEPT}
    weights["model.up_proj.weight"][:70] = 0
    weights["model.up_proj.bias"] = torch.randn(192)
    save_file(weights, tmp_path / "in.safetensors")
    return open_checkpoint(tmp_path / "in.safetensors")


@pytest.mark.parametrize("format", FORMATS)
def test_rounds_to_nearest_and_reports_the_true_error(source, format, tmp_path, capsys):
    out = tmp_path / "out.safetensors"
    assert main(["quantize", str(source.path), str(out), "--format", format, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    decoded, _ = dequantize(open_checkpoint(out), dtype="float32")
    errors = {layer["name"]: layer["relative_error"] for layer in report["layers"]}
    assert len(errors) == 3
    assert list(errors.values()) == sorted(errors.values(), reverse=True)
    for name, error in errors.items():
        difference = decoded[name] - source[name]
        assert difference.abs().max() <= 1.001 * HALF_STEP[format] * source[name].abs().max()
        assert error == pytest.approx(float(difference.norm() / source[name].norm()), rel=1e-4)
    assert_same(decoded.without(errors), source.without(errors))
    assert sorted(report["kept"]) == sorted(f"model.{name}.weight" for name in KEPT)


@pytest.mark.parametrize("format", FORMATS)
def test_the_result_does_not_depend_on_the_pieces(source, format):
    assert_same(quantize(source, format, max_memory=1)[0], quantize(source, format)[0])


def test_requantizing_in_one_pass_equals_two():
    gptq = open_checkpoint(shared("quant/golden/gptq_4bit_v2"))
    one_pass, _ = quantize(gptq, "ct-int8")
    assert_same(one_pass, quantize(dequantize(gptq)[0], "ct-int8")[0])
    assert one_pass.config["quantization_config"]["quant_method"] == "compressed-tensors"


def test_ignore_include_and_layers_that_groups_do_not_fit(source):
    options = {"ignore": ["re:.*shared"], "include": ["model.lm_head"], "group_size": 64}
    report = quantize(source, "ct-int4", **options)[1].report()
    assert {name.split(".")[-2] for name, _ in report.errors} == {"up_proj", "gate_proj", "lm_head"}
    kept = quantize(source, "ct-int4", group_size=128)[1].report().kept
    assert kept["model.mlp.gate_proj.weight"] == "columns not a multiple of 128"


def test_fused_experts(tmp_path):
    experts = torch.randn(3, 130, 136) * torch.tensor([1, 10, 100])[:, None, None]
    save_file({"mlp.experts.down_proj": experts}, tmp_path / "m")
    quantized, quantizer = quantize(
        open_checkpoint(tmp_path / "m"), "block-fp8", include=["mlp.experts"]
    )
    scales = (
        quantized["mlp.experts.down_proj_scale_inv"]
        .repeat_interleave(128, 1)
        .repeat_interleave(128, 2)
    )
    decoded = quantized["mlp.experts.down_proj"].float() * scales[:, :130, :136]
    torch.testing.assert_close(decoded, experts, rtol=1 / 16, atol=1e-3)
    assert "short" in quantizer.report().notes[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "int3"}, "Choose from comfy-fp8"),
        ({"format": "comfy-fp8", "group_size": 32}, "cannot have a group size"),
        ({"format": "ct-int4", "ignore": ["typo"]}, "no layer is named by typo"),
        ({"format": "ct-int4", "ignore": ["re:.*"]}, "nothing to quantize"),
        ({"format": "ct-int4", "ignore": ["re:("]}, "not a regular expression"),
    ],
)
def test_refuses(source, options, cause):
    with pytest.raises(WeightsmithError, match=cause):
        quantize(source, **options)


@pytest.mark.parametrize("value", [torch.inf, torch.nan])
def test_a_weight_that_is_not_finite_leaves_nothing(tmp_path, capsys, value):
    save_file({"a.weight": torch.full((2, 32), value)}, tmp_path / "in")
    assert (
        main(["quantize", str(tmp_path / "in"), str(tmp_path / "a/out"), "--format", "ct-int4"])
        == 1
    )
    assert "'a.weight' holds infinity or NaN" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


TEXT = {"vocab_size": 128, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 2, "pad_token_id": 0}
TOWER = {
    "hidden_size": 64,
    "intermediate_size": 60,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
FAMILIES = {
    "BertForMaskedLM": TEXT,
    "GptOssForCausalLM": TEXT | {"num_local_experts": 2, "num_experts_per_tok": 1, "head_dim": 32},
    "Qwen3MoeForCausalLM": TEXT
    | {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 48},
    "LlavaForConditionalGeneration": {
        "text_config": TEXT | {"model_type": "llama"},
        "vision_config": TOWER
        | {"model_type": "clip_vision_model", "image_size": 16, "patch_size": 8},
        "image_token_index": 127,
    },
}


@pytest.mark.parametrize("format", ["ct-int4", "block-fp8"])
@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_transformers_loads_every_weight_of_other_families(tmp_path, family, format):
    torch.manual_seed(0)
    model_class = getattr(transformers, family)
    model = model_class(model_class.config_class(**FAMILIES[family])).bfloat16().eval()
    model.save_pretrained(tmp_path / "plain")
    quantized, quantizer = quantize(
        open_checkpoint(tmp_path / "plain"), format, ignore=["re:.*(q_proj|query)$"]
    )
    save_folder(quantized, tmp_path / "out")
    loaded, found = model_class.from_pretrained(tmp_path / "out", output_loading_info=True)
    assert not [*found["missing_keys"], *found["unexpected_keys"], *quantizer.report().notes]
    ids = torch.arange(3, 20)[None]
    expected = model(input_ids=ids).logits.float()
    assert (loaded(input_ids=ids).logits - expected).norm() < 0.2 * expected.norm()


@pytest.mark.parametrize(
    ("format", "options", "warning"),
    [
        ("comfy-fp8", {}, "Only ComfyUI"),
        ("ct-int8", {"include": ["model.embed_tokens"]}, "only linear layers"),
        ("block-fp8", {"ignore": ["model.experts.0.w"]}, "plain experts"),
    ],
)
def test_warns_of_what_transformers_would_not_load(tmp_path, format, options, warning):
    names = ("embed_tokens", "experts.0.w", "experts.1.w")
    save_file(
        {f"model.{n}.weight": torch.ones(32, 32) for n in names}, tmp_path / "model.safetensors"
    )
    (tmp_path / "config.json").write_text('{"model_type": "mixtral"}')
    assert warning in quantize(open_checkpoint(tmp_path), format, **options)[1].report().notes[0]


@pytest.fixture(scope="module")
def smollm():
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "merges.txt", "model.safetensors"]
    try:
        return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted)
    except Exception as error:
        unavailable(f"needs SmolLM2 from the model hub: {error}")


@pytest.mark.parametrize(
    ("format", "agreement"), [("ct-int4", 0.6), ("ct-int8", 0.9), ("block-fp8", 0.85)]
)
@torch.no_grad()
def test_a_real_model_gives_the_logits_that_the_formats_own_reader_does(
    smollm, tmp_path, format, agreement
):
    def logits(folder, **options):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.float32, **options
        )
        return model(ids).logits

    quantized, plain = str(tmp_path / "quantized"), str(tmp_path / "plain")
    assert main(["quantize", smollm, quantized, "--format", format, "--shard-size", "60MB"]) == 0
    # compressed-tensors decodes to the dtype of its scales, whatever the model is loaded as.
    dtype = "float32" if format == "block-fp8" else "bfloat16"
    assert main(["dequantize", quantized, plain, "--dtype", dtype]) == 0
    text = "The capital of France is Paris, and the capital of Germany is Berlin. One, two, three."
    ids = transformers.AutoTokenizer.from_pretrained(plain)(text, return_tensors="pt").input_ids

    ours = logits(plain)
    if format == "block-fp8":
        reader = transformers.FineGrainedFP8Config(dequantize=True)
    else:
        reader = transformers.CompressedTensorsConfig(dequantize=True)
    torch.testing.assert_close(
        ours, logits(quantized, quantization_config=reader), atol=1e-3, rtol=0
    )
    assert (ours.argmax(-1) == logits(smollm).argmax(-1)).float().mean() >= agreement
