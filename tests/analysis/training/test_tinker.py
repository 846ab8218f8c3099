"""--tinker-compatible against Tinker's own outputs."""

import json

import pytest

from weightsmith.analysis.training.job import Choices
from weightsmith.analysis.training.planning import plan_training
from weightsmith.analysis.training.workload.profile import read_profile
from weightsmith.core.errors import PlanError
from weightsmith.tests.analysis.training.profiles import (
    JOB,
    NOTHING,
    cost,
    tinker_folder,
    write_profile,
)

ROUNDED = 6e-4  # expected.json has three decimals


@pytest.fixture
def expected():
    return json.loads((tinker_folder() / "expected.json").read_text())


def test_single_blocks(expected, tmp_path):
    block = tuple(expected["single_block"]["block"].values())
    write_profile(tmp_path, {"tp2_mbs1": (NOTHING, block, NOTHING, NOTHING)})
    for case in expected["single_block"]["cases"]:
        pp = case["in_flight"] + 1  # the second stage starts with a transformer block
        stage = cost(
            profile=tmp_path,
            tinker_compatible=True,
            layers=2 * pp,
            seq_length=4096 if case["mask_mib"] else 1,
            devices=case["tp"] * case["dp"] * pp,
            precision="bf16" if case["bf16"] else "fp16",
            layout={
                "tp": case["tp"],
                "pp": pp,
                "zero": int(case["dist_opt"]),
                "recompute": "full" if case["recompute"] else "none",
            },
        )["stages"][1]
        own = stage["blocks"][0 if case["first_in_stage"] else 1]
        breakdown = case["expect"].pop("breakdown")
        assert {key: (stage | own)[key] for key in case["expect"]} == pytest.approx(case["expect"])
        assert breakdown == {
            "fwd": own["forward_us"],
            "bwd": own["backward_us"],
            "weight": own["weights_mib"],
            "grad": own["gradients_mib"],
            "weight_bf16": own["gradient_copy_mib"],
            "full_precision_weight": own["unsharded_master_mib"],
            "optimizer_state": own["unsharded_optimizer_state_mib"],
            "inputs": own["inputs_mib"],
            "activation": own["activations_mib"],
            "pipeline_fwd_act": own["in_flight"] * (own["inputs_mib"] + own["activations_mib"]),
            "dp_dist_opt": stage["optimizer_shards"],
        }


def test_transfers(expected):
    profile = read_profile(tinker_folder())
    for case in expected["p2p"]:
        link = profile.inter_node if case["inter_node"] else profile.intra_node
        time = case["size_mib"] / link.tinker_speed(case["size_mib"])
        assert time == pytest.approx(case["expect_us"], abs=ROUNDED)
    assert profile.intra_node.tinker_speed(0.01) == 3 / 1000  # Tinker reads from the wrong end


def test_simulations(expected):
    for case in expected["simulate"]:
        layout = {key: case[key] for key in ("tp", "sp", "mbs", "dp")}
        layout |= {"zero": case["dist_opt"], "recompute": ("none", "full")[case["recompute"]]}
        layout |= {"stage_layers": (tuple(case["layers"]),)}
        plan = cost(profile=tinker_folder(), tinker_compatible=True, layout=layout, **JOB)
        plan["stage_memory_mib"] = [stage["peak_memory_mib"] for stage in plan["stages"]]
        plan["stage_iteration_us"] = [stage["iteration_us"] for stage in plan["stages"]]
        for key, value in case["expect"].items():
            assert plan[key] == pytest.approx(value, abs=ROUNDED), key


def test_searches(expected):
    for case in expected["search"]:
        report = plan_training(
            profile=tinker_folder(),
            tinker_compatible=True,
            memory_limit=case["memory_limit_mib"] << 20,
            top=3,
            **JOB,
        ).to_json()
        assert report["strategies_considered"] == case["strategies_considered"]
        for found, wanted in zip(report["best"], case["best"], strict=True):
            assert found["layers"] == wanted.pop("layers")
            assert {key: found[key] for key in wanted} == pytest.approx(wanted, abs=ROUNDED)


def test_experts_fp16_and_nodes_that_stages_do_not_fill(tmp_path):
    """The figures are from a run of Tinker on this profile."""
    ends = (40, 90, 24, 24, 0.008, 48, 0, 24), (21000, 43000, 24, 0.016, 300, 900, 700, 350)
    embedding = 900, 2500, 0.031, 24, 300, 24, 20, 410
    configs = {
        "tp1_sp0_ep2_mbs1_algo0": (embedding, (5200, 11000, 24, 24, 210, 640, 90, 260), *ends),
        "tp1_sp0_ep1_mbs2_algo0": (embedding, (9100, 19000, 24, 24, 380, 1280, 90, 520), *ends),
    }
    write_profile(tmp_path, configs, intra=(3, 6, 9, 12, 15, 17), inter=(1, 2, 4, 5, 8, 9))
    report = plan_training(
        profile=tmp_path,
        tinker_compatible=True,
        layers=11,
        seq_length=2048,
        global_batch_size=48,
        devices=12,
        devices_per_node=6,
        precision="fp16",
        memory_limit="12000M",
        top=5,
    )
    assert report.strategies_considered == 28
    assert [
        (plan.strategy.sharding.ep, plan.split[0], round(plan.iteration_us), round(plan.peak_mib))
        for plan in report.best
    ] == [
        (1, (6, 5), 1251120, 9900),
        (1, (4, 4, 3), 1373380, 8546),
        (1, (3, 3, 3, 2), 1478040, 7956),
        (2, (4, 5, 2), 1531930, 10546),
        (1, (2, 2, 2, 2, 2, 1), 1638960, 7540),
    ]


@pytest.mark.parametrize("choices", [Choices(zero=2), Choices(vpp=2)])
def test_what_tinker_lacks_is_refused(choices):
    with pytest.raises(PlanError, match="Leave out the tinker_compatible"):
        plan_training(profile=tinker_folder(), tinker_compatible=True, choices=choices, **JOB)
