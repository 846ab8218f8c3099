"""Estimates from a config, against published figures."""

import pytest

from weightsmith.analysis.training.accelerators import describe_accelerator
from weightsmith.tests.analysis.training.profiles import cost, published, write_config
from weightsmith.tests.support import shared

SETTINGS = {
    "tp_only": {"sp": False},
    "sp": {"sp": True},
    "selective": {"sp": False, "recompute": "selective"},
    "sp_and_selective": {"sp": True, "recompute": "selective"},
    "full": {"sp": False, "recompute": "full"},
}


def released(name):
    return shared(f"inspect/models/{name}/config.json")


@pytest.fixture(params=range(4), ids=["22B", "175B", "530B", "1T"])
def paper(request, tmp_path):
    """A row of Korthikanti et al., and our plan for each of its settings."""
    row = published("activations")["rows"][request.param]
    sizes = {"n_embd": row["hidden"], "n_head": row["heads"], "n_layer": row["layers"]}
    config = write_config(tmp_path, model_type="gpt2", vocab_size=51200, **sizes)
    return row, {
        name: cost(
            config,
            accelerator="a100",
            flash_attention=False,
            devices=row["tp"] * row["pp"] * row["dp"],
            seq_length=row["seq"],
            global_batch_size=row["global_batch"],
            layout={key: row[key] for key in ("tp", "pp", "vpp", "mbs")} | setting,
        )
        for name, setting in SETTINGS.items()
    }


def test_the_papers_memory(paper):
    def gib(plan, size):
        """The paper counts the first stage's transformer layers."""
        blocks = (b for b in plan["stages"][0]["blocks"] if b["name"] == "transformer_block")
        return sum(block["count"] * size(block) for block in blocks) / 1024

    row, plans = paper
    kept = {n: gib(p, lambda b: b["in_flight"] * b["activations_mib"]) for n, p in plans.items()}
    for name, wanted in row["activation_gib"].items():
        assert kept[name] == pytest.approx(wanted, rel=1e-12)
    for name, wanted in row["activation_percent_of_tp_only"].items():
        assert 100 * kept[name] / kept["tp_only"] == pytest.approx(wanted, abs=0.14)
    state = gib(plans["sp"], lambda b: b["memory_mib"]) - kept["sp"]
    # The paper leaves out the norms.
    assert state == pytest.approx(row["model_state_gib"], rel=3e-4)


def test_the_papers_a100_times(paper):
    row, plans = paper
    for name, seconds in row["a100_iteration_s"].items():
        assert plans[name]["iteration_us"] / 1e6 == pytest.approx(seconds, rel=0.06)


def test_megatrons_report():
    for row in published("megatron_report")["rows"]:
        layout = {key: row[key] for key in ("tp", "pp", "ep", "vpp", "mbs")}
        memory = cost(
            released(row["model"]),
            devices=row["tp"] * row["pp"] * row["dp"],
            seq_length=row["seq"],
            global_batch_size=row["micro_batches"] * row["dp"] * row["mbs"],
            layout=layout | {"zero": int(row["dist_opt"]), "recompute": "selective"},
        )["stages"][0]["memory_mib"]
        state = memory["weights"] + memory["gradients"] + memory["optimizer"]
        # Megatron spreads the final norm over all stages.
        assert state == pytest.approx(row["weight_and_optimizer_mib"], abs=0.03)
        if row["activation_mib"]:
            assert memory["activations"] == pytest.approx(row["activation_mib"], abs=0.006)


def test_a_gated_mlp_keeps_more_than_the_published_formula():
    layer = cost(released("llama-3.1-8b"), layout={})["stages"][0]["blocks"][1]
    norms, attention, mlp = 4 * 4096, 2 * 4096 + 2 * 1024, 3 * 14336  # values for each token
    kept = layer["activations_mib"] + layer["extra_activations_mib"]
    assert kept == 2 * (norms + attention + mlp) * 4096 / 2**20


def test_lora_trains_only_its_adapters():
    full, lora = (cost(released("llama-3.1-8b"), lora_rank=rank, layout={}) for rank in (0, 16))
    adapters = 41_943_040  # as PEFT counts "all-linear" at rank 16
    memory = {name: size * 2**20 for name, size in lora["stages"][0]["memory_mib"].items()}
    assert memory["weights"] == pytest.approx(2 * (8_030_261_248 + adapters))
    assert (memory["gradients"], memory["optimizer"]) == pytest.approx(
        (4 * adapters, 12 * adapters)
    )
    assert 0.6 < lora["iteration_us"] / full["iteration_us"] < 0.75  # two matmuls of three


@pytest.mark.parametrize("ep", [1, 4])
@pytest.mark.parametrize("lora_rank", [0, 8])
def test_zero_3_holds_every_weight_once(ep, lora_rank):
    model, job = released("mixtral-8x7b"), {"devices": 8, "lora_rank": lora_rank}
    whole = cost(model, layout={}, **job)["stages"][0]["memory_mib"]
    sharded = cost(model, layout={"zero": 3, "ep": ep}, **job)["stages"][0]["memory_mib"]
    for part in ("weights", "gradients", "optimizer"):
        assert 8 * sharded[part] == pytest.approx(whole[part])


def test_tied_embeddings_are_copied_only_to_another_stage():
    def weights(pp):
        stages = cost(released("granite-3.1-1b-a400m"), layout={"pp": pp})["stages"]
        return sum(stage["memory_mib"]["weights"] for stage in stages) * 2**19

    assert (weights(1), weights(2)) == pytest.approx((1_334_628_352, 1_334_628_352 + 49155 * 1024))


@pytest.mark.parametrize(("name", "tflops"), [("a100", 271.2), ("h100", 794.5), ("mi300x", 668.4)])
def test_arithmetic_runs_at_the_rate_that_a_device_was_measured_to_reach(name, tflops):
    device = describe_accelerator(name, memory_gb_per_s=1e9)
    stage = cost(released("llama-3.1-8b"), accelerator=device, layout={})["stages"][0]
    matrices, causal_attention = 2 * 7.505e9 * 4096, 32 * 2 * 4096**3
    wanted_us = (matrices + causal_attention) / tflops / 1e6
    assert stage["time_us"]["forward"] == pytest.approx(wanted_us, rel=0.01)


def test_a_described_accelerator_scales_its_own_terms():
    def times(**figures):
        device = describe_accelerator(**figures)
        layout = {"ep": 8, "zero": 1}
        return cost(released("mixtral-8x7b"), accelerator=device, layout=layout)["time_us"]

    usual, doubled = times(), times(tflops=624, memory_gb_per_s=4078)
    assert doubled["forward"] == pytest.approx(usual["forward"] / 2)
    assert doubled["communication"] == usual["communication"]
    assert times(inter_node_gb_per_s=1) == usual  # one node
    assert times(intra_node_gb_per_s=30)["communication"] > 9 * usual["communication"]
