"""A round trip cannot tell whether heads were interleaved as Megatron wants. Its logits can."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from weightsmith.convert.reshard.job import reshard
from weightsmith.core.layout import Layout
from weightsmith.loaders.opening import open_checkpoint
from weightsmith.tests.convert.reshard.models import build, tensors_in
from weightsmith.tests.support import unavailable
from weightsmith.tests.tensors import assert_same

TP2 = Layout(tp_size=2)
LAYOUTS = {"llama": TP2, "qwen2-tied": TP2, "qwen3": TP2, "qwen3-moe": Layout(ep_size=2)}
TOKENS = torch.tensor([[3, 60, 17, 41, 8, 33, 5, 29]])


@pytest.fixture(scope="module")
def results(saved, tmp_path_factory):
    if importlib.util.find_spec("megatron") is None:
        unavailable("needs megatron-core")
    folder = tmp_path_factory.mktemp("megatron")
    torch.save(TOKENS, folder / "tokens.pt")
    cut = [reshard(saved(name), folder / name, layout).path for name, layout in LAYOUTS.items()]
    reshard(saved("llama"), folder / "dcp", "dcp")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    script = Path(__file__).with_name("megatron_ranks.py")
    run = subprocess.run([*torchrun, script, *cut], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-6000:]
    return folder


@pytest.mark.parametrize("name", LAYOUTS)
def test_two_ranks_load_strictly_and_give_transformers_logits(name, results):
    with torch.no_grad():
        expected = build(name)(TOKENS).logits
    for rank in (0, 1):
        logits = torch.load(results / f"{name}.logits{rank}")
        torch.testing.assert_close(logits, expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("name", LAYOUTS)
def test_what_megatron_saves_merges_with_only_the_config(name, results, saved, tmp_path):
    reshard(
        results / f"{name}.trained", tmp_path / "back", "hf", config=saved(name) / "config.json"
    )
    assert_same(tensors_in(tmp_path / "back"), tensors_in(saved(name)))


@pytest.mark.parametrize("name", ["qwen3", "qwen3-moe"])
def test_megatrons_own_dcp_format_merges(name, results, saved, tmp_path):
    reshard(results / f"{name}.torch_dist", tmp_path / "back", "hf", config=saved(name))
    assert_same(tensors_in(tmp_path / "back"), tensors_in(saved(name)))


def test_two_ranks_load_our_dcp_in_halves_and_we_read_theirs(results, saved):
    assert len(list((results / "dcp.halves").glob("*.distcp"))) == 2
    assert_same(open_checkpoint(results / "dcp.halves"), tensors_in(saved("llama")))
