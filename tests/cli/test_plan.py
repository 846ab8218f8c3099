import json
import shutil
from functools import partial

import pytest

from weightsmith.cli.main import main
from weightsmith.convert.reshard.recipe import read_layout
from weightsmith.core.layout import Layout
from weightsmith.tests.support import shared

JOB = "--layers 32 --seq-length 4096 --global-batch-size 64 --devices 16 --devices-per-node 8"


@pytest.fixture
def plan(capsys):
    def run(options, *more, status=0, source=()):
        assert main(["plan", *map(str, (*source, *options.split(), *more))]) == status
        output = capsys.readouterr()
        assert not (output.out if status else output.err)
        return output.err or (json.loads(output.out) if "--json" in options else output.out)

    return run


@pytest.fixture
def tinker(plan):
    profile = "--profile", shared("inspect/cost/tinker"), "--tinker-compatible"
    return partial(plan, source=(*profile, *JOB.split()))


@pytest.mark.parametrize("limit", ["12000MiB", "12000", str(12000 << 20)])
def test_a_search_on_measured_blocks(tinker, limit):
    expected = json.loads(shared("inspect/cost/tinker/expected.json").read_text())["search"][2]
    best = tinker(f"--json --memory-limit {limit}")["best"]
    assert len(best) == 10
    for found, wanted in zip(best, expected["best"], strict=False):
        own = {key: found[key] for key in wanted}
        own |= {key: round(own[key], 3) for key in ("iteration_us", "peak_memory_mib")}
        assert json.dumps(own) == json.dumps(wanted)


def test_one_layout_in_detail(tinker):
    text = tinker("--tp 2 --sp --mbs 2 --stage-layers 7,9,9,7 --zero 1 --recompute full --detail")
    for figure in ("iteration 7,996.361 ms", "memory 10,808.248 MiB", "1,680.3 per device"):
        assert figure in text
    assert "d = 2" in text
    assert "n = 4" in text


def test_the_winner_is_saved_for_reshard_and_can_be_costed_again(tinker, tmp_path):
    path = tmp_path / "new folder" / "layout.json"
    text = tinker("--memory-limit 12000M -o", path)
    assert "Stage 0 needs 80,896 MiB, which is 68,896 over the limit" in text
    assert read_layout(path).target == Layout(llm_pp_layers=((7, 8, 9, 8),), tp_size=4)
    again = tinker("--json --mbs 1 --recompute none --layout", path)
    assert [round(plan["iteration_us"], 3) for plan in again["best"]] == [8905066.724]
    assert "the file exists" in tinker("-o", path, status=1)
    tinker("--memory-limit 57000M --force -o", path)
    assert read_layout(path).target == Layout(llm_pp_layers=((32,),), tp_size=2)


def test_nothing_fits(tinker, tmp_path):
    report = tinker("--json --memory-limit 3000M")
    assert (report["best"], report["fits"], report["megatron_flags"]) == ([], False, "")
    assert report["plan"]["peak_memory_mib"] > 3000
    message = tinker("--memory-limit 3000M -o", tmp_path / "layout.json", status=1)
    assert "No layout fits in 3,000 MiB" in message
    assert not list(tmp_path.iterdir())


def test_a_config_on_a_described_accelerator(plan, tmp_path):
    config = shutil.copy(shared("inspect/models/llama-3.1-8b/config.json"), tmp_path)
    device = "--accelerator H100 --tflops 800 --inter-node-bandwidth 12.5 --memory-limit 40G"
    report = plan(f"--json --devices 4 --lora-rank 8 --stage-layers 9,8/8,7 {device}", tmp_path)
    assert report["accelerator"]["tflops"] == 800
    assert report["memory_limit_mib"] == 40 * 1024
    assert report["best"][0]["layout"]["llm_pp_layers"] == [[9, 8], [8, 7]]
    assert "also an input" in plan("--force -o", config, tmp_path, status=1)


def test_only_a_named_accelerator_limits_a_profiles_memory(tinker):
    assert tinker("--json --memory-bandwidth 1600")["memory_limit_mib"] is None
    assert tinker("--json --accelerator a100-40gb")["memory_limit_mib"] == 40 * 1024


@pytest.mark.parametrize(
    "options", ["", "x --stage-layers 7,,x", "x --memory-limit lots", "x --layout y --pp 4"]
)
def test_usage(options):
    with pytest.raises(SystemExit, match="2"):
        main(["plan", *options.split()])
