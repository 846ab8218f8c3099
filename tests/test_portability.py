"""Most users are on Windows. Every command runs here under its limits: see `like_windows.py`."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image
from safetensors.torch import load, save

from weightsmith.cli.main import COMMANDS
from weightsmith.tests import like_windows
from weightsmith.tests.hub_server import serve_hub
from weightsmith.tests.support import ROOT, shared
from weightsmith.tests.tensors import assert_same, state_dict

FOLDER = "My Models [v2] (копия) 模型 100% & é"
MODEL, LORA, PHOTOS = "модель 模型", "лора 适配器", "фото [1] 照片"
LAYER = "model.layers.0.self_attn.q_proj"

# Each of these runs twice, the second time over its own output.
WRITERS = {
    "convert": ["convert", "веса 权重.pth", "out/веса 权重.safetensors"],
    "convert legacy": ["convert", "старый.pth", "out/старый.safetensors"],
    "convert large": ["convert", "большой.safetensors", "out/большой.safetensors"],
    "quantize": ["quantize", MODEL, "out/量化", "--format", "ct-int8", "--shard-size", "20K"],
    "dequantize": ["dequantize", "out/量化", "out/反量化"],
    "dequantize gguf": ["dequantize", "квант.gguf", "out/квант.safetensors"],
    "merge-lora": ["merge-lora", MODEL, LORA, "out/слияние"],
    "inspect": ["inspect", MODEL, "--html", "out/报告.html"],
    "compare": ["compare", MODEL, "out/量化", "--html", "out/比较.html"],
    "fit": ["fit", MODEL, "--vram", "8G", "--ram", "8G", "--html", "out/显存.html"],
    "plan": ["plan", MODEL, "--devices", "2", "-o", "out/план.json", "--html", "out/план.html"],
    "reshard": ["reshard", "--layout", "раскладка.yaml"],
    "reshard to dcp": ["reshard", "out/ранги", "out/分布式", "--layout", "dcp"],
    "reshard to hf": ["reshard", "out/分布式", "out/снова", "--layout", "hf"],
    "matte": ["matte", f"{PHOTOS}/*.png", "--mask", "маска.png", "-o", "out/抠图/"],
    "download": ["download", "SDMatte", "-o", "out/下载"],
}
RUNS = {
    **WRITERS,
    **{f"{name} again": [*command, "--force", "--json"] for name, command in WRITERS.items()},
    **{f"{name} help": [name, "--help"] for name in COMMANDS},
    "inspect the hub": ["inspect", "hf://1038lab/SDMatte/SDMatte.safetensors", "--json"],
    "clear the cache": ["inspect", "--clear-cache"],
    "kernels": ["kernels", "--device", "cpu"],
}
REFUSALS = {
    "missing": (["inspect", "нет 没有.pth"], "no such file"),
    "stream": (["convert", "старый.pth", "out/12:30.safetensors"], "allows no ':'"),
    "device": (["dequantize", "квант.gguf", "out/aux/model"], "allows no 'aux'"),
    "escapes": (["reshard", "--layout", "escapes.yaml"], "Write paths with /"),
}
GUARDED = {
    "convert/writers/background_file.py os.O_DIRECT",
    "convert/writers/background_file.py os.pwrite",
    "nodes/host/memory.py resource.RUSAGE_SELF",
    "nodes/host/memory.py resource.getrusage",
}


def write_inputs(folder):
    for name in (MODEL, LORA, PHOTOS, "hub"):
        (folder / name).mkdir(parents=True)
    for file in shared("inspect/reshard/tiny-qwen2.5-vl/hf").iterdir():
        shutil.copyfile(file, folder / MODEL / file.name)
    shutil.copyfile(shared("quant/golden/gguf_k_quants/model.gguf"), folder / "квант.gguf")
    with (folder / "веса 权重.pth").open("wb") as new, (folder / "старый.pth").open("wb") as old:
        torch.save(state_dict(), new)
        torch.save(state_dict(), old, _use_new_zipfile_serialization=False)
    large = {"вес": torch.arange(17 << 20, dtype=torch.int32)}  # enough for the threaded writer
    factors = {"A": torch.ones(2, 32), "B": torch.ones(32, 2)}
    lora = {f"base_model.model.{LAYER}.lora_{name}.weight": v for name, v in factors.items()}
    layout = f"hf_dir: {MODEL}\r\nmm_dir: out/ранги\r\ntp_size: 2\r\n"
    contents = {
        "большой.safetensors": save(large),
        "hub/SDMatte.safetensors": save({"weight": torch.ones(3)}),
        f"{LORA}/adapter_model.safetensors": save(lora),
        f"{LORA}/adapter_config.json": b'{"peft_type": "LORA", "r": 2, "lora_alpha": 2}',
        "раскладка.yaml": layout.encode("utf-16"),  # as PowerShell's > writes it
        "escapes.yaml": rb'{hf_dir: "D:\new\base", mm_dir: out/ranks, tp_size: 2}',
    }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    for source, name in ("photo", f"{PHOTOS}/кот"), ("photo", f"{PHOTOS}/猫"), ("mask", "маска"):
        with Image.open(ROOT / "samples" / f"{source}.png") as image:
            image.resize((96, 96)).save(folder / f"{name}.png")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("portability") / FOLDER
    write_inputs(folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def results(folder):
    commands = RUNS | {name: command for name, (command, _) in REFUSALS.items()}
    python = [sys.executable, "-X", "warn_default_encoding", "-X", "utf8=0"]
    with serve_hub(folder / "hub", "1038lab/SDMatte"):
        subprocess.run(
            [*python, "-m", like_windows.__name__, "results.json"],
            input=json.dumps(list(commands.values())).encode(),
            cwd=folder,
            env={**os.environ, "LC_ALL": "C.UTF-8", "XDG_CACHE_HOME": str(folder / "кэш")},
            check=True,
        )
    return dict(zip(commands, json.loads((folder / "results.json").read_bytes()), strict=True))


def test_no_command_is_left_out():
    assert {command[0] for command in RUNS.values() if "--help" not in command} == set(COMMANDS)


@pytest.mark.parametrize("name", RUNS)
def test_a_command_works(results, name):
    result = results[name]
    assert (result["code"], result["faults"]) == (0, []), result["err"]
    if "--json" in RUNS[name]:
        assert isinstance(json.loads(result["out"]), dict)


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_is_one_line(results, name):
    (line,) = results[name]["err"].splitlines()
    assert results[name]["code"] == 1
    assert REFUSALS[name][1] in line


def tensors_at(path):
    files = path.glob("*.safetensors") if path.is_dir() else [path]
    return {name: value for file in files for name, value in load(file.read_bytes()).items()}


def test_the_outputs_are_right(folder, results):
    out, model = folder / "out", tensors_at(folder / MODEL)
    assert_same(tensors_at(out / "веса 权重.safetensors"), state_dict())
    assert_same(tensors_at(out / "старый.safetensors"), state_dict())
    assert_same(tensors_at(out / "большой.safetensors"), tensors_at(folder / "большой.safetensors"))
    assert_same(tensors_at(out / "снова"), model)
    merged = model | {f"{LAYER}.weight": model[f"{LAYER}.weight"] + 2}
    assert_same(tensors_at(out / "слияние"), merged)
    assert sorted(path.name for path in (out / "抠图").iterdir()) == ["кот.png", "猫.png"]
    assert [path.name for path in out.rglob(".*")] == [".metadata"]


def test_json_keeps_names_whole(folder, results):
    report = json.loads(results["reshard again"]["out"])
    assert (folder / report["output"]).is_dir()
    assert "release/mp_rank_01/model_optim_rng.pt" in report["files"]


def posix_names(file):
    modules = {module.__name__: pattern for module, pattern in like_windows.POSIX_ONLY.items()}
    modules |= dict.fromkeys(("fcntl", "grp", "pwd", "resource", "termios"), r"\w+")
    for node in ast.walk(ast.parse(file.read_bytes(), feature_version=(3, 10))):
        match node:
            case ast.Attribute(ast.Name(module), name):
                names = [name]
            case ast.ImportFrom(module, aliases, level=0):
                names = [alias.name for alias in aliases]
            case _:
                continue
        yield from (f"{module}.{n}" for n in names if re.fullmatch(modules.get(module, ""), n))


def test_what_windows_lacks_is_used_only_behind_a_guard():
    """This also reaches the nodes, and the branches that no command above takes."""
    layers = ("analysis", "cli", "convert", "core", "kernels", "loaders", "matting", "nodes")
    found = {
        f"{file.relative_to(ROOT).as_posix()} {name}"
        for layer in layers
        for file in (ROOT / layer).rglob("*.py")
        for name in posix_names(file)
    }
    assert found
    assert not found - GUARDED, "Give these another way on Windows, and then list them in GUARDED."


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a Git checkout")
def test_the_repository_checks_out_on_windows():
    def git(*words):
        return subprocess.check_output(["git", *words], cwd=ROOT, encoding="utf-8").splitlines()

    names = git("ls-files")
    assert len({name.casefold() for name in names}) == len(names)
    assert all(re.fullmatch(r"[\w./-]{1,100}", name) for name in names)
    assert not {"aux", "con", "nul", "prn"} & {
        w for n in names for w in re.split("[/.]", n.lower())
    }
    assert not [
        entry for entry in git("ls-files", "--stage") if entry.startswith("120000")
    ]  # links
    script = ["git", "-c", "core.autocrlf=true", "cat-file", "--filters", "HEAD:.ci/run"]
    assert b"\r" not in subprocess.check_output(script, cwd=ROOT)
