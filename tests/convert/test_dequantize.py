import csv
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from weightsmith import SchemeError, dequantize, open_checkpoint, save_checkpoint
from weightsmith.cli.main import main
from weightsmith.kernels.dequantize.operation import DEQUANTIZE
from weightsmith.tests.support import SHARED, shared
from weightsmith.tests.tensors import assert_same


def golden_cases():
    table = SHARED / "quant/golden/cases.tsv"
    if not table.exists():
        return [("awq_gemm", "exact")]
    rows = csv.DictReader(table.read_text(encoding="utf-8").splitlines(), delimiter="\t")
    return [(row["case"], row["match"]) for row in rows]


def copy_of(case, tmp_path):
    skip = shutil.ignore_patterns("expected.*")
    folder = tmp_path / case
    shutil.copytree(
        shared(f"quant/golden/{case}"), folder, ignore=skip, copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    return folder


def assert_golden(actual, case, match, dtype=torch.float32):
    folder = shared(f"quant/golden/{case}")
    expected, stored = load_file(folder / "expected.safetensors"), open_checkpoint(folder)
    assert folder / "expected.safetensors" not in stored.files
    assert sorted(actual) == sorted(expected)
    for name, exact in expected.items():
        value = actual[name]
        is_plain = name in stored and stored.info(name).dtype.name in (
            "float32",
            "float16",
            "bfloat16",
        )
        if is_plain and stored.info(name).shape == exact.shape:
            assert_same({name: value}, {name: stored[name]})
            continue
        slack = 0 if match == "exact" else float(exact.abs().max()) * 1e-6
        rounding = 0 if match == "exact" or dtype == torch.float32 else torch.finfo(dtype).eps
        torch.testing.assert_close(value, exact.to(dtype), atol=slack, rtol=rounding, msg=name)


@pytest.mark.parametrize(("case", "match"), golden_cases())
@pytest.mark.parametrize("back_end", ["cpu", "batched", "reference"])
def test_golden_as_a_view(case, match, back_end, monkeypatch):
    (only,) = (each for each in DEQUANTIZE.back_ends if each.name == back_end)
    monkeypatch.setattr(DEQUANTIZE, "reference", only)  # so that nothing can fall back
    monkeypatch.setattr(DEQUANTIZE, "back_ends", (only,))
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        plain, _ = dequantize(
            open_checkpoint(shared(f"quant/golden/{case}")), dtype=dtype, device="cpu"
        )
        assert_golden(plain, case, match, dtype)


@pytest.mark.parametrize(("case", "match"), golden_cases())
def test_golden_through_the_command_in_small_pieces(case, match, tmp_path):
    command = ["dequantize", str(shared(f"quant/golden/{case}")), str(tmp_path / "out")]
    assert main([*command, "--dtype", "float32", "--max-memory", "1", "--shard-size", "20K"]) == 0
    shards = [load_file(path) for path in (tmp_path / "out").glob("model-*.safetensors")]
    assert_golden({name: value for shard in shards for name, value in shard.items()}, case, match)
    written = open_checkpoint(tmp_path / "out")
    assert "quant" not in json.dumps([dict(written.config), dict(written.metadata)])
    assert {file.name for file in written.side_files} <= {"config.json", "expected.safetensors"}


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize(("case", "match"), golden_cases())
def test_golden_on_a_gpu(case, match, caplog):
    plain, _ = dequantize(
        open_checkpoint(shared(f"quant/golden/{case}")), dtype="float32", device="cuda"
    )
    assert_golden(plain, case, match)
    assert not caplog.records


@pytest.mark.parametrize(
    ("case", "dtype"),
    [("awq_gemm", "float16"), ("ct_nvfp4", "bfloat16"), ("comfy_nvfp4", "bfloat16")],
)
def test_the_default_dtype_is_the_models_own(case, dtype):
    assert dequantize(open_checkpoint(shared(f"quant/golden/{case}")))[1].dtype == dtype


@pytest.mark.parametrize(
    "case", ["ct_mixed", "gptq_4bit_v2", "comfy_nvfp4", "comfy_scaled_fp8_legacy"]
)
def test_a_layer_left_alone_can_be_dequantized_later(case, tmp_path):
    source = open_checkpoint(shared(f"quant/golden/{case}"))
    partly, report = dequantize(source, dtype="float32", ignore=[r"re:.*\.(q_proj|qkv)$", "typo"])
    left = [name for name in source if ".q_proj." in name or ".qkv." in name]
    assert_same({name: partly[name] for name in left}, {name: source[name] for name in left})
    assert "Left quantized" in report.notes[0]
    assert "typo" in report.notes[1]
    saved = save_checkpoint(partly, tmp_path / "partly.safetensors")
    assert_golden(dequantize(open_checkpoint(saved.path), dtype="float32")[0], case, "exact")


def test_a_users_config_stands_in_for_a_lost_one(tmp_path, capsys):
    folder = copy_of("fp8_block_ragged", tmp_path)
    (folder / "config.json").unlink()
    command = ["dequantize", str(folder), str(tmp_path / "out"), "--dtype", "float32"]
    assert main(command) == 1
    assert "--config" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    own = {"model_type": "mine", "quant_method": "fp8", "weight_block_size": [128, 128]}
    (tmp_path / "own.json").write_text(json.dumps(own), encoding="utf-16")
    assert main([*command, "--config", str(tmp_path / "own.json")]) == 0
    assert_golden(open_checkpoint(tmp_path / "out"), "fp8_block_ragged", "exact")
    assert open_checkpoint(tmp_path / "out").config == {"model_type": "mine"}


def test_the_weights_file_of_a_folder_finds_its_config():
    plain, _ = dequantize(
        open_checkpoint(shared("quant/golden/gptq_4bit_v2/model.safetensors")), dtype="float32"
    )
    assert_golden(plain, "gptq_4bit_v2", "exact")


def test_convert_points_gguf_to_dequantize(tmp_path, capsys):
    assert main(["convert", str(shared("quant/golden/gguf_k_quants")), str(tmp_path / "x")]) == 1
    assert "Dequantize it first" in capsys.readouterr().err


def test_float16_does_not_overflow_silently(tmp_path):
    weight = torch.full((2, 2), 448).to(torch.float8_e4m3fn)
    save_file({"a.weight": weight, "a.scale_weight": torch.tensor(1000.0)}, tmp_path / "m")
    with pytest.raises(SchemeError, match="beyond float16"):
        dequantize(open_checkpoint(tmp_path / "m"), dtype="float16")[0]["a.weight"]
