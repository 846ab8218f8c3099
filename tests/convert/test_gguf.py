"""Files are read back by the gguf package, as ComfyUI-GGUF reads them."""

import itertools
import json
import math
import random
import re

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from weightsmith import (
    WeightsmithError,
    dequantize,
    open_checkpoint,
    quantize,
    save_checkpoint,
    save_folder,
)
from weightsmith.cli.main import main
from weightsmith.convert.block_budget import Candidate, measure, spend
from weightsmith.core.scheme import Scheme
from weightsmith.formats.targets.gguf import BLOCKS, GGUF_FORMATS, TO_SIZE
from weightsmith.kernels.quantize.encode import encode
from weightsmith.kernels.workspace import Workspace
from weightsmith.tests.nodes import synthetic

LONG = "blocks.0." + "very_" * 12 + "long"
LAYERS = {
    "blocks.0.attn.q": (8, 256),
    "blocks.0.attn.v": (8, 256),
    "blocks.0.attn.qkv": (24, 256),
    "blocks.0.ffn.up": (128, 40),  # rows are not whole blocks, but the whole is
    "blocks.0.ffn.down": (8, 512),
    "blocks.0.odd": (9, 32),  # no blocks of 256
    "blocks.0.conv": (64, 64, 3, 3),
    LONG: (256, 8),
}
PLAIN = {
    "time_embedding.0.weight": ((256, 256), "F32"),
    "blocks.0.ada_norm.weight": ((256, 256), "BF16"),
    "encoder.conv.weight": ((64, 64, 1, 1), "F32"),
    "blocks.0.prime.weight": ((7, 11), "F32"),
    "blocks.0.depthwise.weight": ((64, 1, 3, 3), "F32"),
    "blocks.0.transposed.weight": ((128, 128, 2, 2), "F32"),
    "blocks.0.modulation": ((1, 6, 16384), "F32"),
    "blocks.0.attn.q.bias": ((8,), "F32"),
    "patch_embedding.weight": ((64, 64, 1, 4, 4), "F32"),
    "conv_in.weight": ((64, 4, 3, 3), "F32"),
}
# Above what ggml's own quantizer gives normal values, and far below the next narrower type.
MOST_ERROR = {"2": 0.31, "3": 0.16, "4": 0.09, "5": 0.045, "6": 0.019, "8": 0.006}


def saved(path, weights, metadata=None):
    save_file(weights, path, metadata)
    return open_checkpoint(path)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    torch.manual_seed(0)
    shapes = {f"{name}.weight": shape for name, shape in LAYERS.items()}
    shapes |= {name: shape for name, (shape, _) in PLAIN.items()}
    weights = {name: torch.randn(shape).bfloat16() for name, shape in shapes.items()}
    weights |= {"mask": torch.tensor([True, False]), "gain": torch.tensor(0.5)}
    metadata = {"config": '{"größe": 2}', "general.alignment": "7"}
    return saved(tmp_path_factory.mktemp("gguf") / "in.safetensors", weights, metadata)


def read(path):
    """Return the reader, and each tensor's type and values."""
    reader, types, values = gguf.GGUFReader(path), {}, {}
    for tensor in reader.tensors:
        assert len(tensor.shape) <= 4
        field = reader.get_field(f"comfy.gguf.orig_shape.{tensor.name}")
        assert field is None or field.types == [gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.INT32]
        shape = field.contents() if field else tensor.shape[::-1].tolist()
        is_bytes = tensor.data.dtype == np.uint8
        data = gguf.dequantize(tensor.data, tensor.tensor_type) if is_bytes else tensor.data
        types[tensor.name] = tensor.tensor_type.name
        values[tensor.name] = torch.tensor(data).reshape(shape)
    return reader, types, values


def errors_in(path, source):
    _, types, values = read(path)
    return {
        name: float((values[name] - source[name]).norm() / source[name].float().norm())
        for name in values
        if types[name].startswith("Q")
    }


@pytest.mark.parametrize("format", [name for name in GGUF_FORMATS if name != TO_SIZE])
def test_the_gguf_package_reads_what_is_reported(source, format, tmp_path, capsys):
    out = tmp_path / "out.gguf"
    assert main(["quantize", str(source.path), str(out), "--format", format, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    reader, types, values = read(out)
    errors = errors_in(out, source)
    assert {layer["name"] for layer in report["layers"]} == {f"{name}.weight" for name in LAYERS}
    for layer in report["layers"]:
        assert types[layer["name"]] == layer["type"]
        assert errors[layer["name"]] == pytest.approx(layer["relative_error"], rel=1e-3)
        assert layer["relative_error"] < 1.1 * MOST_ERROR[layer["type"][1]]
    assert types["blocks.0.attn.q.weight"] == format[5:9].upper()
    assert (report["bytes"], report["sampled"]) == (out.stat().st_size, 0)
    label = gguf.LlamaFileType(reader.get_field("general.file_type").contents()).name
    assert label.startswith(f"MOSTLY_{format[5:].upper()}")
    ours, _ = dequantize(open_checkpoint(out), dtype="float32")
    assert all(ours[name].float().equal(values[name].float()) for name in values)


def test_a_mix_and_what_stays_plain(source, tmp_path):
    view, quantizer = quantize(source, "gguf-q4_k_m")
    save_checkpoint(view, tmp_path / "out.gguf")
    reader, types, values = read(tmp_path / "out.gguf")
    expected = ["Q4_K", "Q6_K", "Q5_K", "Q4_K", "Q5_K", "Q5_1", "Q4_K", "Q4_K"]
    assert [types[f"{name}.weight"] for name in LAYERS] == expected
    for name, (_, type) in PLAIN.items():
        assert types[name] == type
        assert values[name].equal(source[name].float())
    assert (values["mask"].tolist(), values["gain"].tolist()) == ([1, 0], [0.5])
    assert reader.get_field("config").contents() == '{"größe": 2}'
    assert reader.get_field("general.architecture").contents() == "flux"
    notes = " ".join(quantizer.report().notes)
    assert all(part in notes for part in ("no name for this family", "config", "63 bytes"))


def test_a_gguf_is_requantized_and_convolutions_can_be_named(source, tmp_path):
    save_checkpoint(quantize(source, "gguf-q8_0")[0], tmp_path / "8.gguf")
    named = {"ignore": ["blocks.0.conv"], "include": ["conv_in"]}
    view, _ = quantize(open_checkpoint(tmp_path / "8.gguf"), "gguf-q4_0", **named)
    save_checkpoint(view, tmp_path / "4.gguf")
    reader, types, values = read(tmp_path / "4.gguf")
    assert (types["blocks.0.conv.weight"], types["conv_in.weight"]) == ("F32", "Q4_0")
    assert values["patch_embedding.weight"].shape == (64, 64, 1, 4, 4)
    assert reader.get_field("general.file_type").contents() == gguf.LlamaFileType.MOSTLY_Q4_0


def test_an_all_in_one_checkpoint_gives_its_diffusion_model(tmp_path):
    flux = synthetic.flux()
    weights = {f"model.diffusion_model.{name}": tensor for name, tensor in flux.items()}
    weights["vae.decoder.mid.weight"] = torch.randn(64, 64, 3, 3)
    view, _ = quantize(saved(tmp_path / "in", weights), "gguf-q8_0")
    assert "Left out 1 tensor (vae)" in str(save_checkpoint(view, tmp_path / "out.gguf"))
    assert read(tmp_path / "out.gguf")[2].keys() == flux.keys()


def test_a_size_is_kept_and_beats_the_mix_of_that_size(source, tmp_path):
    def written(name, *arguments, **options):
        save_checkpoint(quantize(source, *arguments, **options)[0], tmp_path / name)
        errors = errors_in(tmp_path / name, source).values()
        return (tmp_path / name).stat().st_size, math.hypot(*errors)

    size, error = written("mix.gguf", "gguf-q4_k_m")
    own_size, own_error = written("fit.gguf", TO_SIZE, size=size)
    assert own_size <= size
    assert own_error < error
    with pytest.raises(WeightsmithError, match="least possible") as caught:
        quantize(source, TO_SIZE, size=1000)
    least = int(re.search(r"is ([\d,]+) bytes", str(caught.value))[1].replace(",", ""))
    assert written("least.gguf", TO_SIZE, size=least)[0] == least
    for size in range(least + 31, least + 45_000, 7_001):
        assert written(f"{size}.gguf", TO_SIZE, size=size)[0] <= size


def test_spending_comes_within_one_step_of_trying_everything():
    rng = random.Random(0)
    for _ in range(30):
        layers = {}
        for name in "abcde":
            values, noise = rng.randint(1, 4), rng.uniform(0.5, 2)
            layers[name] = [Candidate(None, values * bits, noise / 4**bits) for bits in range(4)]
        spare = rng.randint(4, 30)
        chosen = spend(layers, spare).values()
        assert sum(each.nbytes for each in chosen) <= spare
        best = min(
            sum(each.squared_error for each in option)
            for option in itertools.product(*layers.values())
            if sum(each.nbytes for each in option) <= spare - 4
        )
        assert sum(each.squared_error for each in chosen) <= best + 1e-12


def test_a_sample_finds_the_error_that_a_few_large_rows_hold():
    torch.manual_seed(0)
    weight, workspace = torch.rand(2048, 256) - 0.5, Workspace.within(torch.device("cpu"), 1 << 26)
    weight[5:8] = 30 * torch.randn(3, 256) ** 3
    whole = encode(weight, Scheme.of_blocks("Q4_0"), workspace)
    (sampled,) = measure(weight, [BLOCKS["Q4_0"]], workspace)
    assert sampled.squared_error == pytest.approx(whole.squared_error / whole.squared_norm, 0.03)
    assert measure(0 * weight, [BLOCKS["Q4_0"]], workspace)[0].squared_error == 0


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("a.gguf", "--format comfy-fp8", "quantized to a GGUF format"),
        ("a.safetensors", "--format gguf-q8_0", "End the name in .gguf"),
        ("folder", "--format gguf-q8_0", "End the name in .gguf"),
        ("a.gguf", "--format gguf-fit", "such as 10GB, with --size"),
        ("a.gguf", "--format gguf-q8_0 --size 1G", "Choose gguf-fit"),
        ("a.gguf", "--format gguf-fit --size 1K", "Give a size of at least 2M"),
        ("a.gguf", "--format gguf-q8_0 --group-size 32", "cannot have a group size"),
    ],
)
def test_the_command_refuses(source, tmp_path, capsys, name, options, cause):
    assert main(["quantize", str(source.path), str(tmp_path / name), *options.split()]) == 1
    assert cause in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_a_language_model_is_left_to_llama_cpp(tmp_path):
    layers = ("model.embed_tokens", "model.layers.0.mlp.up_proj", "lm_head")
    source = saved(tmp_path / "in", {f"{name}.weight": torch.ones(8, 256) for name in layers})
    with pytest.raises(WeightsmithError, match=r"language model.*that is llama\.cpp's job"):
        quantize(source, "gguf-q4_k_m")


def test_python_refuses_the_wrong_container(source, tmp_path):
    view, _ = quantize(source, "gguf-q8_0")
    with pytest.raises(WeightsmithError, match="one file, not a folder"):
        save_folder(view, tmp_path / "folder")
    with pytest.raises(WeightsmithError, match="quantized to a GGUF format"):
        save_checkpoint(source, tmp_path / "plain.gguf")


@pytest.mark.parametrize("options", [{"format": "gguf-q4_k"}, {"format": TO_SIZE, "size": 1 << 30}])
def test_nan_is_named_and_leaves_nothing(tmp_path, options):
    weights = synthetic.flux()
    weights["single_blocks.0.linear1.weight"][3, 3] = torch.nan
    source = saved(tmp_path / "in", weights)
    with pytest.raises(WeightsmithError, match=r"linear1\.weight' holds infinity or NaN"):
        save_checkpoint(quantize(source, **options)[0], tmp_path / "out.gguf")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
