"""What the default adds to Tinker, against sums worked by hand."""

import pytest

from weightsmith.tests.analysis.training.profiles import NOTHING, cost, published, write_profile

BLOCK = 1000, 2000, 8, 8, 100, 50, 0, 0  # 100 MiB of weights


@pytest.fixture
def measure(tmp_path):
    """Links of 10 and 1 MiB/ms, from 8 MiB up."""
    configs = {"tp1_mbs1": (NOTHING, BLOCK, NOTHING, NOTHING)}
    write_profile(tmp_path, configs, intra=(1, 1, 1, 10), inter=(0.1, 0.1, 0.1, 1))
    job = {"layers": 4, "seq_length": 1024, "devices": 4, "global_batch_size": 8}
    return lambda layout, **more: cost(profile=tmp_path, layout=layout, **job | more)


@pytest.mark.parametrize(
    ("zero", "sent_mib"),
    # 400 MiB of weights and 800 of gradients, in two micro-batches
    [(0, 2 * 800), (1, 800 + 400), (2, 2 * 800 + 400), (3, 2 * (800 + 2 * 400))],
)
def test_data_parallel_traffic(measure, zero, sent_mib):
    ring_us = sent_mib * 3 / 4 * 1000
    assert measure({"zero": zero})["time_us"]["communication"] == pytest.approx(ring_us / 10)
    apart = measure({"zero": zero}, devices_per_node=2)  # two links leave each node
    assert apart["time_us"]["communication"] == pytest.approx(ring_us / 2)
    assert sum(apart["time_us"].values()) == pytest.approx(apart["iteration_us"])


def test_the_optimizer_step_moves_30_bytes_for_each_parameter(measure):
    step_us = 30 * 400 * 2**19 / 2039e9 * 1e6
    assert measure({})["time_us"]["optimizer"] == pytest.approx(step_us)
    assert measure({"zero": 1})["time_us"]["optimizer"] == pytest.approx(step_us / 4)


def test_the_mask_and_a_recomputed_input_count_once(measure):
    layout = {"pp": 2, "recompute": "full"}
    assert measure(layout)["stages"][1]["memory_mib"]["activations"] == 2 * 8 + 1
    tinker = measure(layout, tinker_compatible=True)
    assert tinker["stages"][1]["memory_mib"]["activations"] == 3 * 8 + 2


def test_a_transfer_takes_its_own_column_and_its_slowest_pair(measure):
    stages = measure({"pp": 4}, devices=12, devices_per_node=8, global_batch_size=12)["stages"]
    # Devices 6 to 8 are the third stage, which so lies in both nodes.
    assert [stage["terms"]["send_us"] for stage in stages] == pytest.approx([800, 8000, 8000, 0])


@pytest.mark.parametrize("vpp", [1, 2, 4])
def test_the_published_bubble(tmp_path, vpp):
    write_profile(tmp_path, {"tp1_mbs1": (NOTHING, (1, 2, *[0] * 6), NOTHING, NOTHING)})
    job = {"layers": 16, "devices": 4, "global_batch_size": 12}
    plan = cost(profile=tmp_path, layout={"pp": 4, "vpp": vpp}, **job)
    assert published("bubble")["idle_over_ideal_time"] == "(pp - 1)/(vpp * micro_batches)"
    assert plan["bubble_ratio"] == pytest.approx(3 / (vpp * 12))


def state_bytes(folder, params, dp, zero, **job):
    block = 1, 1, 0, 0, 2 * params / 2**20, 0, 0, 0
    write_profile(folder, {"tp1_mbs1": (NOTHING, block, NOTHING, NOTHING)})
    plan = cost(profile=folder, layers=1, devices=dp, layout={"zero": zero}, **job)
    memory = plan["stages"][0]["memory_mib"]
    return 2**20 * (memory["weights"] + memory["gradients"] + memory["optimizer"])


def test_the_zero_papers_table(tmp_path):
    table = published("zero")
    for row in table["rows"]:
        for zero in (1, 2, 3):
            options = {"precision": "fp16", "master_multiplier": 2}
            found = state_bytes(tmp_path, table["params"], row["dp"], zero, **options) / 1e9
            wanted = row[f"stage{zero}"]
            assert found == pytest.approx(wanted, abs=0.051 if wanted > 10 else 0.0051)


@pytest.mark.parametrize("precision", ["bf16", "fp16", "fp32"])
def test_megatrons_bytes_per_parameter(tmp_path, precision):
    row = published("megatron_bytes_per_param")[precision]
    whole, sharded = map(int, row["dist_opt"].removesuffix("/dp").split("+"))
    assert state_bytes(tmp_path, 1e6, 8, 0, precision=precision) == pytest.approx(
        1e6 * row["plain"]
    )
    found = state_bytes(tmp_path, 1e6, 8, 1, precision=precision)
    assert found == pytest.approx(1e6 * (whole + sharded / 8))


def test_multipliers(tmp_path):
    options = {"master_multiplier": 0, "optimizer_multiplier": 1}  # as with 8-bit Adam
    assert state_bytes(tmp_path, 1e6, 1, 0, **options) == pytest.approx(8e6)
