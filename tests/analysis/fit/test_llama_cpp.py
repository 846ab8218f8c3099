"""The expected figures are those that the real llama.cpp reports, in the folder $LLAMA_CPP."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from weightsmith import fit_model
from weightsmith.tests.analysis.fit.ggufs import Sizes, families, write_gguf
from weightsmith.tests.analysis.models import from_header
from weightsmith.tests.support import shared, unavailable

MIB = 1 << 20
FAMILIES = list(families(Sizes()))


@pytest.fixture(scope="module")
def prefix():
    if "LLAMA_CPP" not in os.environ:
        unavailable("needs llama.cpp: set LLAMA_CPP to the folder that holds its bin/")
    return Path(os.environ["LLAMA_CPP"])


def project(prefix, path, flags, **variables):
    """Have llama.cpp lay a model out. Return each device's MiB of weights, cache and compute."""
    command = [prefix / "bin/llama-fit-params", "-m", path, *flags.split(), "--fit-print", "on"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stderr[-2000:]
    rows = re.findall(r"^(\w+) (\d+) (\d+) (\d+)", done.stdout, re.MULTILINE)
    return {name: tuple(map(int, sizes)) for name, *sizes in rows}


def fit(path, **options):
    report = fit_model(path, **{"ram": "1T", "cache": False, **options})
    return report, {term.name: term.nbytes for term in report.terms}


@pytest.mark.parametrize("family", FAMILIES)
def test_caches_are_what_llama_cpp_allocates(prefix, tmp_path, family):
    wide = {"hidden": 2048, "heads": 32, "kv_heads": 16}  # so that 256 cells are many MiB
    path = write_gguf(tmp_path / "m.gguf", family, **wide)
    for context, kv_dtype in [(1000, "float32"), (5000, "q8_0"), (20_000, "float16")]:
        report, terms = fit(path, vram="8G", context=context, kv_dtype=kv_dtype)
        said = terms["KV cache"] + terms.get("recurrent state", 0)
        assert project(prefix, path, report.flags)["Host"][1] == said // MIB


@pytest.mark.parametrize(("kv_dtype", "head"), [("q8_0", 80), ("fp8", 80), ("fp8", 64)])
def test_a_cache_type_that_llama_cpp_refuses_is_replaced(prefix, tmp_path, kv_dtype, head):
    path = write_gguf(tmp_path / "m.gguf", "qwen3", head=head)
    report, terms = fit(path, vram="8G", context=4096, kv_dtype=kv_dtype)
    assert f"no {kv_dtype} cache" in report.notes[0]
    assert project(prefix, path, report.flags)["Host"][1] == terms["KV cache"] // MIB


@pytest.mark.parametrize(
    ("family", "gpus"),
    [("gemma3", 1), ("deepseek", 2), ("gpt-oss", 3), ("hybrid", 2)],
)
def test_no_card_gets_more_than_was_said(prefix, tmp_path, family, gpus):
    """Mesa's software driver for Vulkan stands in for each of the cards."""
    drivers = list(prefix.glob("share/vulkan/icd.d/lvp_icd*.json"))
    if not drivers:
        unavailable("needs mesa-lavapipe beside llama.cpp")
    cards = {"VK_ICD_FILENAMES": str(drivers[0]), "GGML_VK_VISIBLE_DEVICES": ",".join("0" * gpus)}
    path = write_gguf(tmp_path / "m.gguf", family, layers=24, inner=2048)
    whole, _ = fit(path, vram="8G", gpus=gpus, context=8192)
    report, _ = fit(path, vram=whole.budget.device_bytes * 9 // 10, gpus=gpus, context=8192)
    moved = next(x for x in report.options if x.kind in ("layers", "expert_layers"))
    for flags, said in (whole.flags, whole.budget.device_bytes), (moved.flags, moved.device_bytes):
        devices = project(prefix, path, flags, **cards)
        fullest = max(sum(sizes) for name, sizes in devices.items() if name != "Host")
        assert said / MIB - 60 < fullest <= said / MIB


def test_a_dense_gguf_is_offered_its_layers_and_a_smaller_cache(prefix, tmp_path):
    path = from_header("fit_dense_gguf", "m.gguf", 8_308_660_256, tmp_path)
    options = {x.kind: x for x in fit(path, vram="8G", ram="32G", context=8192)[0].options}
    assert options.keys() == {"layers", "gpus"}
    assert re.match(r"--n-gpu-layers 3\d --ctx-size 8192", options["layers"].flags)
    options |= {x.kind: x for x in fit(path, vram="9200M", context=8192)[0].options}
    assert "--cache-type-k q8_0 --cache-type-v q8_0" in options["kv_dtype"].flags
    caches = {kind: project(prefix, path, x.flags)["Host"][1] for kind, x in options.items()}
    assert (caches["layers"], caches["gpus"], caches["kv_dtype"]) == (1280, 1280, 680)
    assert not fit(path, vram="4G", ram="2G", context=8192)[0].options[-1].fits


def test_phi3s_window_saves_nothing():
    path = shared("cases/models/phi3_kv/phi3.gguf")
    assert fit(path, vram="8G", context=4096)[1]["KV cache"] == 2 * MIB
