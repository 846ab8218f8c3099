import itertools
import math
import random

import pytest

from weightsmith.analysis.training.accelerators import describe_accelerator
from weightsmith.analysis.training.job import Choices, Job
from weightsmith.analysis.training.planning import plan_training, read_shape
from weightsmith.analysis.training.search.fastest import search
from weightsmith.analysis.training.search.pipeline import Pipeline
from weightsmith.analysis.training.search.space import list_strategies
from weightsmith.analysis.training.workload.estimated import Estimated
from weightsmith.analysis.training.workload.measured import Measured
from weightsmith.analysis.training.workload.profile import read_profile
from weightsmith.core.errors import PlanError
from weightsmith.tests.analysis.training.profiles import write_config, write_profile
from weightsmith.tests.support import shared

TOP = 5
SMALL = {
    "model_type": "qwen3_moe",
    "hidden_size": 1024,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "num_hidden_layers": 6,
    "intermediate_size": 4096,
    "moe_intermediate_size": 2048,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "vocab_size": 32000,
}


def random_case(seed, folder):
    """A measured model, the same for Tinker, or an estimated one with two kinds of layer."""
    rng = random.Random(seed)
    layers, devices = rng.randint(4, 8), rng.choice([4, 6])
    job = Job(layers, 1024, rng.choice([6, 12, 24]), devices, 2, tinker_compatible=seed % 3 == 1)
    if seed % 3 == 2:
        config = {"mlp_only_layers": rng.sample(range(layers), 3), "num_hidden_layers": layers}
        config |= {"vocab_size": rng.choice([1000, 150_000]), "tie_word_embeddings": seed % 2 == 0}
        shape = read_shape(write_config(folder, **SMALL | config))
        return Estimated(shape, job, describe_accelerator()), job

    def block():
        time, size = rng.uniform(100, 9000), rng.uniform(10, 900)
        return time, 2 * time, 8, 8, size, rng.uniform(10, 900), rng.uniform(0, 300), 0

    configs = {name: [block() for _ in range(4)] for name in ("tp1_mbs1", "tp1_mbs2", "tp2_mbs1")}
    write_profile(folder, configs, inter=(2,))
    return Measured(read_profile(folder), job, describe_accelerator()), job


def every_plan(workload, job, strategy):
    pipeline, pp, vpp = Pipeline(workload, job, strategy), strategy.pp, strategy.vpp
    if vpp > 1:
        return [pipeline.plan(((job.layers // pp // vpp,) * pp,) * vpp)]
    return [
        pipeline.plan((tuple(b - a for a, b in itertools.pairwise((0, *cuts, job.layers))),))
        for cuts in itertools.combinations(range(1, job.layers), pp - 1)
    ]


def figures(plan):
    return round(plan.iteration_us, 4), round(plan.peak_mib, 6)


@pytest.mark.parametrize("seed", range(24))
def test_against_brute_force(seed, tmp_path):
    workload, job = random_case(seed, tmp_path)
    strategies = list_strategies(workload, job, Choices())
    groups = [[figures(p) for p in every_plan(workload, job, s)] for s in strategies]
    peaks = sorted(peak for group in groups for _, peak in group)
    only_one_over = max(min(group)[1] for group in groups) - 1e-3
    limits = peaks[0] - 1, peaks[3] + 1e-3, peaks[len(peaks) // 3] + 1e-3, only_one_over, math.inf
    for limit in limits:
        found = search(workload, job, Choices(), limit, TOP)
        fitting = ([plan for plan in group if plan[1] < limit] for group in groups)
        best = sorted(min(group) for group in fitting if group)[:TOP]
        assert all(plan.peak_mib < limit for plan in found.best)
        if not best:
            assert not found.best
            assert found.plan.peak_mib == pytest.approx(peaks[0])
        elif job.tinker_compatible:  # which lists several splits of one strategy
            assert found.best[0].iteration_us == pytest.approx(best[0][0])
        else:
            assert [figures(plan) for plan in found.best] == best
        if not job.tinker_compatible:
            rejected = min((min(g) for g in groups if min(g)[1] >= limit), default=None)
            assert (found.rejected and figures(found.rejected)) == rejected


def test_the_strategies_of_a_small_job(tmp_path):
    """Two devices, two sequences and four experts."""
    shape = read_shape(write_config(tmp_path, **SMALL))
    job = Job(6, 1024, 2, 2, 8)
    workload = Estimated(shape, job, describe_accelerator())
    listed = list_strategies(workload, job, Choices(recompute="none"))
    assert sorted(map(str, listed)) == [
        *(f"TP 1, PP 1, DP 2, EP 2, micro-batch 1, ZeRO {zero}" for zero in (1, 2, 3)),
        *(f"TP 1, PP 1, DP 2, micro-batch 1, ZeRO {zero}" for zero in (1, 2, 3)),
        "TP 1, PP 2 x 3 virtual, DP 1, micro-batch 1",
        *(f"TP 1, PP 2, DP 1, micro-batch {mbs}" for mbs in (1, 2)),
        *(f"TP 2 with SP, PP 1, DP 1, micro-batch {mbs}" for mbs in (1, 2)),
    ]


def test_the_limit_is_strict_and_the_rejection_says_why(tmp_path):
    config, choices = write_config(tmp_path, **SMALL), Choices(tp=1, pp=1, ep=1, mbs=1, zero=1)
    first = plan_training(config, choices=choices).plan
    report = plan_training(config, choices=choices, memory_limit=round(first.peak_mib * 2**20))
    assert (report.rejected.strategy, report.plan.strategy.recompute) == (first.strategy, "full")
    assert f"Stage 0 needs {first.peak_mib:,.0f} MiB" in report.to_json()["rejected"]["reason"]


def test_80_layers_on_1024_devices_cost_few_of_their_splits(monkeypatch):
    costed, plan = [], Pipeline.plan
    monkeypatch.setattr(Pipeline, "plan", lambda *both: costed.append(1) or plan(*both))
    config = shared("inspect/models/mixtral-8x7b/config.json")
    report = plan_training(config, layers=80, devices=1024)
    assert sum(map(sum, report.layout.llm_pp_layers)) == 80
    assert len(costed) < report.strategies_considered / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"choices": Choices(tp=4)},
            "TP 4 does not divide the model's 2 key-value heads. Use 1 or",
        ),
        ({"choices": Choices(ep=3)}, "EP 3 does not divide the model's 4 experts"),
        ({"choices": Choices(pp=3)}, "8 devices do not divide into TP 1 x EP 1 x PP 3"),
        ({"choices": Choices(pp=8)}, "6 layers cannot fill 8 stages"),
        ({"choices": Choices(dp=3)}, "No TP x PP makes 8 devices with DP 3"),
        ({"choices": Choices(pp=1, vpp=2)}, "Virtual stages need PP 2"),
        ({"choices": Choices(pp=4, even_stages=True)}, "do not divide evenly into 4 stages"),
        ({"choices": Choices(stage_layers=((2, 3),))}, "hold 5 layers and the model has 6"),
        ({"choices": Choices(tp=1, sp=True)}, "Sequence parallelism needs a TP above 1"),
        ({"choices": Choices(tp=2), "seq_length": 1001}, "Experts under TP 2 need sequence"),
        ({"choices": Choices(pp=1), "global_batch_size": 3}, "Make it a multiple of 4"),
        ({"devices": 0}, "number of devices cannot be 0"),
        ({"layers": 10**9}, "number of layers cannot be"),
        ({"optimizer_multiplier": math.nan}, "optimizer multiplier cannot be nan"),
        ({"memory_limit": "0G"}, "memory limit cannot be 0"),
        ({"tinker_compatible": True}, "Give a profile"),
    ],
)
def test_a_job_that_cannot_run_is_explained(tmp_path, options, message):
    with pytest.raises(PlanError, match=message):
        plan_training(write_config(tmp_path, **SMALL), **options)
