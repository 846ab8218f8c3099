"""Faulty inputs, as the command meets them."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from weightsmith.cli.main import main
from weightsmith.core import patterns
from weightsmith.tests.support import shared

PLAN = "plan --profile p --layers 8 --seq-length 4096 --global-batch-size 16 --devices 4"
SLOW = "(.*)*(.*)*z"


@pytest.fixture
def case(tmp_path, monkeypatch, capsys):
    """Copy a case, and return a function that gives a command's exit code and all it printed."""

    def run(command, *words):
        return main([*command.split(), *words]), "".join(capsys.readouterr())

    def enter(name):
        shutil.copytree(
            shared(f"cases/{name}"), tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile
        )
        for folder in (tmp_path, *filter(lambda path: path.is_dir(), tmp_path.iterdir())):
            folder.chmod(0o700)
        monkeypatch.chdir(tmp_path)
        return run

    monkeypatch.setattr(patterns, "MOST_SECONDS", 1)
    return enter


def edit(path, **settings):
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))


@pytest.mark.parametrize(
    ("name", "command", "code", "words"),
    [
        ("regex-in-config", "inspect g", 0, f"'{SLOW}', because it takes too long"),
        ("override-typo", "dequantize g o --config typo.json", 1, "'checkpoint-format'"),
        ("override-typo", f"dequantize g o --ignore re:{SLOW}", 1, "takes too long"),
        ("override-typo", "dequantize g o --ignore nowhere", 0, "No layer is named by: nowhere"),
        ("override-typo", "quantize g o --format ct-int8 --ignore nowhere", 1, "by nowhere"),
        ("typed-json-called-corrupt", "dequantize g o --config c.json", 1, "quotes: line 1"),
        ("duplicate-layout-key", "reshard m o --layout l.yaml", 1, "'tp_size' is set twice"),
        ("adapter-lacks-tensors", "merge-lora m ad o", 1, "lora_magnitude_vector (use_dora)"),
        # 2 layers × 256 tokens × a key and a value of 16 × 2 bytes
        ("kv-heads-zero", "fit m --vram 100K --ram 1G", 0, "32.00 KiB  exact, for one"),
        ("nan-scale", "dequantize g o", 1, "down_proj.weight' decodes to NaN"),
        ("nan-scale", "dequantize g o --dtype float32", 1, "down_proj.weight' decodes to NaN"),
        ("nan-scale", "dequantize g o --dtype bfloat16", 1, "down_proj.weight' decodes to NaN"),
        ("finite-called-nan", "quantize m o --format ct-int8", 0, "to ct-int8"),
    ],
)
def test_each_fault_is_named(case, tmp_path, name, command, code, words):
    result, text = case(f"faults/{name}")(command)
    assert (result, words in text) == (code, True), text
    assert not code or not (tmp_path / "o").exists()


def test_trailing_tabs_change_no_plan(case, tmp_path):
    run = case("faults/csv-two-tabs")
    with_tabs = run(PLAN)
    for path in (tmp_path / "p").iterdir():
        path.write_bytes(path.read_bytes().replace(b"\t", b""))
    assert with_tabs == run(PLAN) == (0, with_tabs[1])


def test_bytes_after_the_last_tensor_are_noted(case):
    code, text = case("models/trailing_bytes")("convert trailing.safetensors out.safetensors")
    assert (code, "after the last tensor of 'trailing.safetensors'" in text) == (0, True)
    out, expected = load_file("out.safetensors"), load_file("expected.safetensors")
    torch.testing.assert_close(out, expected, rtol=0, atol=0)


def test_a_configs_ignore_entry_that_names_nothing_is_named(case, tmp_path):
    run = case("faults/override-typo")
    (tmp_path / "c.json").write_text('{"ignore": ["nowhere", "re:never", "lm_head"]}')
    assert "No layer is named by: nowhere, re:never." in run("dequantize g o --config c.json")[1]


@pytest.mark.parametrize(
    ("settings", "code", "words"),
    [
        ({}, 0, "its modules_to_save names them: lm_head."),
        ({"target_modules": ["q_proj", "k_proj"]}, 0, "them: model.layers.0.self_attn.k_proj, "),
        ({"target_modules": ".*k_proj", "layers_to_transform": 1}, 0, "them: model.layers.1."),
        ({"lora_bias": True}, 1, "lora_B.bias (lora_bias)"),
        ({"trainable_token_indices": [1]}, 1, "new rows"),
        ({"target_modules": SLOW}, 1, "takes too long"),
        ({"rank_pattern": {SLOW: 4}}, 1, "takes too long"),
    ],
)
def test_what_an_adapter_lacks_is_named(case, tmp_path, settings, code, words):
    run = case("faults/adapter-lacks-tensors")
    edit(tmp_path / "ad/adapter_config.json", use_dora=False, **settings)
    result, text = run("merge-lora m ad o")
    assert (result, words in text) == (code, True), text


@pytest.mark.parametrize("has_index", [True, False])
def test_a_shard_that_is_left_out_is_named(case, tmp_path, has_index):
    run = case("models/trailing_bytes")
    (folder := tmp_path / "m").mkdir()
    files = {"a": "model-00001-of-00002", "b": "model-00002-of-00002", "c": "model-00003-of-00003"}
    for name, file in files.items():
        save_file({name: torch.ones(1)}, folder / f"{file}.safetensors")
    if has_index:
        index = {"weight_map": {name: f"{files[name]}.safetensors" for name in "ab"}}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert ": model-00003-of-00003.safetensors." in run("convert m o.safetensors")[1]


@pytest.mark.parametrize("key", ["tp_size: {}", "tp_size: 1\nsave_vit_only: {}", "? {}\n: 1"])
@pytest.mark.parametrize(
    "value",
    ["9" * 400, "9" * 5000, "0x" + "f" * 5000, "1" + ":59" * 300 + ".5", "!mine 1", "!!map [a]"],
    ids=lambda value: f"{value[:8]} of {len(value)}",
)
def test_tags_and_long_numbers_in_a_layout_are_refused(case, tmp_path, key, value):
    run = case("faults/duplicate-layout-key")
    (tmp_path / "l.yaml").write_text(key.format(value))
    code, text = run("reshard m o --layout l.yaml")
    assert (code, text.count("\n")) == (1, 1)


@pytest.mark.parametrize("command", ["inspect", "fit --vram 1G", "plan", "plan --profile"])
@pytest.mark.parametrize("name", ["a\n\x1b[2J\u202eb\udc80", "\ud800", "a\0", "a" * 400], ids=len)
def test_a_missing_files_name_is_escaped(case, command, name):
    code, text = case("faults/kv-heads-zero")(command, name)
    assert (code, text.removesuffix("\n").isprintable()) == (1, True)


@pytest.mark.parametrize("command", ["inspect", "fit --vram 1G", "plan"])
def test_a_reports_file_name_is_escaped(case, tmp_path, command):
    run = case("faults/duplicate-layout-key")
    (tmp_path / "m").rename(tmp_path / "é\u202em")
    assert run(command, "é\u202em")[1].startswith("é\\u202em")
