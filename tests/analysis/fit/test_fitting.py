"""The expected figures are worked out here from the published sizes of the models."""

import itertools
import json
import re
import shlex
import subprocess
import sys

import gguf
import pytest
import torch
from safetensors.torch import load_file, save_file

from weightsmith import WeightsmithError, fit_model
from weightsmith.analysis.fit import hardware
from weightsmith.cli.main import main
from weightsmith.tests.analysis.models import sparse_model, sparse_wan, write_model
from weightsmith.tests.hub_server import serve_hub
from weightsmith.tests.support import shared

GIB = 1 << 30


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def build(name):
        published = json.loads(shared(f"inspect/models/{name}/expected.json").read_text())
        return (
            folder / name if (folder / name).exists() else sparse_model(name, folder / name)
        ), published

    return build


def fit(path, **options):
    report = fit_model(path, **{"ram": "1T", "cache": False, **options}).to_json()
    terms = {term["name"]: term["bytes"] for term in report["terms"]}
    return (
        report,
        terms,
        {option.get("format", option["kind"]): option for option in report["options"]},
    )


def test_a_dense_model_fits_to_the_byte(models):
    path, published = models("llama-3.1-8b")
    needed = published["total_bytes"] + published["kv_cache"]["bytes_at_32768_tokens"]
    just_enough = -(-needed * 100 // 95)
    report, terms, options = fit(path, vram=just_enough)
    assert (report["fits"], options) == (True, {})
    assert terms == {
        "weights": published["total_bytes"],
        "KV cache": 4 * GIB,
        "reserve": just_enough - needed,
    }
    assert [term["exact"] for term in report["terms"]] == [True, True, False]
    report, _, options = fit(path, vram=just_enough - 1)
    assert (report["fits"], options["context"]["context"], options["gpus"]["gpus"]) == (
        False,
        32767,
        2,
    )
    assert fit(path, vram=just_enough - 1, kv_dtype="fp8")[1]["KV cache"] == 2 * GIB


def test_experts_that_stay_on_one_gpu(models):
    path, published = models("qwen3-30b-a3b")
    _, _, options = fit(path, vram="24 GB")
    room = (
        24 * GIB * 95 // 100
        - published["rest_bytes"]
        - published["kv_cache"]["bytes_at_32768_tokens"]
    )
    assert room // published["one_expert_all_layers_bytes"] == 40
    assert (
        "--kt-num-gpu-experts 40 --tensor-parallel-size 1" in options["experts_per_layer"]["flags"]
    )
    assert (
        options["experts_per_layer"]["ram_bytes"] == 88 * published["one_expert_all_layers_bytes"]
    )
    assert room // (published["routed_expert_bytes"] // 48) == 15
    assert "--n-cpu-moe 33 --ctx-size 32768" in options["expert_layers"]["flags"]
    assert "context" not in options
    words = shlex.split(options["experts_per_layer"]["flags"])
    assert words[:4] == ["--kt-weight-path", str(path), "--kt-method", "BF16"]


def test_each_of_two_cards_holds_its_run_of_layers(models):
    path, published = models("qwen3-30b-a3b")
    options = fit(path, vram="24G", gpus=2, ram="8G")[2]
    assert not options["experts_per_layer"]["fits"]
    moved = options["expert_layers"]
    flags = re.search(r"-moe (\d+) .* --tensor-split (\d+),(\d+)", moved["flags"])
    in_ram, first, second = map(int, flags.groups())
    assert first + second == 48 + 1
    head = 151_936 * 2048 * 2  # and so is the embedding
    experts = published["routed_expert_bytes"] // 48
    layer = (published["rest_bytes"] - 2 * head + 3 * GIB) // 48  # with its cache
    cards = first * layer + (first - in_ram) * experts, (second - 1) * (layer + experts) + head
    assert 21 * GIB < min(cards) <= max(cards) <= moved["device_bytes"] < 23 * GIB


def test_a_latent_cache_is_not_split_and_dense_layers_count_for_llama_cpp(models):
    path, published = models("deepseek-v3-fp8")
    report, terms, options = fit(path, vram="80G", gpus=6)
    assert report["tensor_parallel"] == 4
    assert terms["KV cache"] == published["kv_cache"]["bytes_at_32768_tokens"]
    room = 4 * (76 * GIB - terms["KV cache"]) - published["rest_bytes"]
    assert (
        options["experts_per_layer"]["gpu_experts"]
        == room // published["one_expert_all_layers_bytes"]
    )
    assert "--kt-method FP8 " in options["experts_per_layer"]["flags"]
    on_gpu = options["expert_layers"]["gpu_layers"]
    assert f"--n-cpu-moe {61 - on_gpu} " in options["expert_layers"]["flags"]


def test_a_diffusion_model_gets_the_weights_side_alone(models):
    report, terms, options = fit(models("hidream-i1")[0], vram="24G", gpus=2)
    assert (terms["KV cache"], terms["working memory"]) == (None, None)
    assert (report["verdict"], report["tensor_parallel"]) == ("over", 1)
    assert "Fit Workflow" in report["notes"][0]
    assert {option["kind"] for option in options.values()} == {"format"}
    assert all(name.startswith(("comfy-", "gguf-")) for name in options)


def test_weights_that_fit_are_no_verdict(tmp_path):
    path = sparse_wan(tmp_path / "m.safetensors")
    report = fit_model(path, vram="16G", cache=False)
    assert (report.verdict, report.unknown) == ("weights_fit", "working memory")
    assert "only the weights" in str(report)
    assert "spare" not in str(report)


@pytest.mark.parametrize(
    "shapes",
    [
        {"lora_unet_a.lora_down.weight": (64, 512), "lora_unet_a.lora_up.weight": (512, 64)},
        {"decoder.conv_in.weight": (128, 128, 3, 3), "decoder.mid.to_q.weight": (128, 128)},
    ],
)
def test_a_lora_or_a_vae_is_offered_no_format(tmp_path, shapes):
    assert fit(write_model(tmp_path, shapes), vram="8K")[2] == {}


@pytest.mark.parametrize(
    "projections",
    [
        {"k_proj": (1024, 64), "v_proj": (1024, 64)},
        {"qkv_proj": (4096 + 2 * 1024, 64), "o_proj": (64, 4096)},
    ],
)
def test_a_lone_file_gets_the_cache_that_its_weights_show(tmp_path, projections):
    """These are the 32 layers of Llama 3.1 8B, whose cache is 16 GiB at its longest context."""
    shapes = {"model.embed_tokens.weight": (100, 64)}
    for index, (name, shape) in itertools.product(range(32), projections.items()):
        shapes[f"model.layers.{index}.self_attn.{name}.weight"] = shape
    report, terms, options = fit(write_model(tmp_path, shapes), vram="10G", context=131_072)
    assert (report["verdict"], terms["KV cache"]) == ("over", 16 * GIB)
    assert (report["terms"][1]["exact"], options["kv_dtype"]["kv_dtype"]) == (False, "fp8")


@pytest.fixture
def small_model(tmp_path):
    shapes = {"embed_tokens": (50, 192), "layers.0.up_proj": (320, 192), "layers.0.odd": (40, 100)}
    weights = {
        f"model.{name}.weight": torch.randn(shape).bfloat16() for name, shape in shapes.items()
    }
    (tmp_path / "small").mkdir()
    save_file(weights, tmp_path / "small/model.safetensors")
    (tmp_path / "small/config.json").write_text('{"model_type": "llama"}')
    return tmp_path / "small"


@pytest.mark.parametrize(
    ("golden", "count"), [(None, 3), ("fp8_block", 1), ("ct_int8_group_sym", 1)]
)
def test_predicted_sizes_are_what_quantize_writes(small_model, tmp_path, golden, count):
    source = shared(f"quant/golden/{golden}") if golden else small_model
    formats = [
        option for option in fit(source, vram="4K")[0]["options"] if option["kind"] == "format"
    ]
    assert len(formats) >= count
    for option in formats:
        out = tmp_path / f"{option['format']}.safetensors"
        assert main(["quantize", str(source), str(out), "--format", option["format"]]) == 0
        assert option["predicted_bytes"] == sum(value.nbytes for value in load_file(out).values())


def test_predicted_ggufs_are_what_quantize_writes(tmp_path):
    shapes = {
        "time_embed.0.weight": (256, 64),
        "blocks.0.attn.to_v.weight": (256, 256),
        "blocks.0.ff.weight": (96, 257),
        "blocks.0.conv.weight": (64, 64, 3, 3),
        "blocks.0.conv.bias": (64,),
    }
    source, out = tmp_path / "m.safetensors", tmp_path / "out.gguf"
    save_file({name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}, source)
    options = fit(source, vram="4K")[2]
    for format in ("gguf-q8_0", "gguf-q4_k_m"):
        command = options[format]["flags"].replace("SRC", str(source)).replace("DST.gguf", str(out))
        assert main([*command.split()[1:], "--force"]) == 0
        written = sum(tensor.n_bytes for tensor in gguf.GGUFReader(out).tensors)
        assert options[format]["predicted_bytes"] == written


def test_the_defaults_are_this_machines(small_model, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "NVIDIA_QUERY", (sys.executable, "-c", "print('8000\\n7000')"))
    report = fit(small_model, ram=None)[0]
    assert (report["gpus"], report["vram_bytes"]) == (2, 7000 << 20)
    assert report["ram_bytes"] > 0
    assert "fit in 1.00 MiB of RAM" in str(fit_model(small_model, vram=0, ram="1M", cache=False))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"vram": "lots"}, "not a size"),
        ({"vram": "24"}, "lacks its unit"),
        ({"gpus": -1}, "-1 GPUs"),
        ({"context": 0}, "0 tokens"),
    ],
)
def test_refuses(small_model, options, cause):
    with pytest.raises(WeightsmithError, match=cause):
        fit(small_model, **{"vram": "1G", **options})


def test_the_command_on_the_hub_reads_only_headers_and_imports_no_torch(models, tmp_path):
    path, _ = models("llama-3.1-8b")
    script = "import sys, weightsmith.cli.main as m; sys.exit(m.main() or 'torch' in sys.modules)"
    with serve_hub(path) as hub:
        command = [
            sys.executable,
            "-c",
            script,
            "fit",
            hub.address,
            "--vram",
            "12288M",
            "--ram",
            "1T",
        ]
        printed = subprocess.check_output([*command, "--json", "--no-cache"], cwd=tmp_path)
    assert hub.bytes_sent < 1 << 20
    assert json.loads(printed)["options"] == fit(path, vram="12G")[0]["options"]


def test_modulation_is_offered_where_it_decides(tmp_path):
    """Two blocks of two layers, of which FP8 halves one or both: 3 MiB or 2 MiB."""
    layers = [f"blocks.{n}.{name}" for n in "01" for name in ("img_mod.1", "mlp.0")]
    path = write_model(tmp_path, {f"{layer}.weight": (1024, 512) for layer in layers})
    for vram, is_offered in (("2560K", True), ("3584K", False)):
        flags = [option.flags for option in fit_model(path, vram=vram, cache=False).options]
        assert any(text.endswith("comfy-fp8 --include modulation") for text in flags) == is_offered


def test_a_vision_model_is_given_no_kv_cache(tmp_path):
    shapes = {"vit.encoder.layer.0.attention.attention.query.weight": (8, 8)}
    report = fit_model(write_model(tmp_path, shapes, {"model_type": "vit"}), vram="1G", cache=False)
    assert (report.verdict, report.unknown) == ("weights_fit", "working memory")
    assert "video" not in str(report).replace(str(tmp_path), "")
