import shlex

import pytest

from weightsmith.analysis.training.job import Choices
from weightsmith.analysis.training.planning import plan_training
from weightsmith.tests.analysis.training.profiles import JOB, tinker_folder
from weightsmith.tests.support import shared, unavailable


def flags(model="mixtral-8x7b", **choices):
    config = shared(f"inspect/models/{model}/config.json")
    report = plan_training(config, devices=16, memory_limit="1T", choices=Choices(**choices))
    return report.to_json()["megatron_flags"]


@pytest.mark.parametrize(("tp", "zero", "connections"), [(2, 1, "1"), (1, 1, None), (2, 3, "8")])
def test_the_environment_is_what_megatron_asserts(tp, zero, connections):
    config, choices = shared("inspect/models/llama-3.1-8b/config.json"), Choices(tp=tp, zero=zero)
    report = plan_training(config, devices=8, memory_limit="1T", choices=choices)
    name = "CUDA_DEVICE_MAX_CONNECTIONS"
    assert report.to_json()["megatron_environment"].get(name) == connections
    assert (f"export {name}={connections}\n" in str(report)) == bool(connections)


def test_every_choice_has_its_flag():
    assert flags(tp=2, pp=2, vpp=4, ep=4, mbs=2, zero=1, recompute="full") == (
        "--tensor-model-parallel-size 2 --pipeline-model-parallel-size 2 "
        "--num-layers-per-virtual-pipeline-stage 4 --expert-model-parallel-size 4 "
        "--sequence-parallel --padded-vocab-size 32000 "
        "--micro-batch-size 2 --global-batch-size 128 --seq-length 4096 --bf16 "
        "--use-distributed-optimizer --recompute-granularity full --recompute-method uniform "
        "--recompute-num-layers 1"
    )
    assert "--data-parallel-sharding-strategy optim_grads_params " in flags(pp=1, zero=3)


@pytest.mark.parametrize("split", [((7, 9, 12, 4),), ((0, 11), (21, 0))])
def test_megatron_reads_uneven_stages_as_planned(split):
    try:
        from megatron.core.transformer.pipeline_parallel_layer_layout import (
            PipelineParallelLayerLayout,
        )
    except ImportError:
        unavailable("needs megatron-core")
    words = shlex.split(flags(stage_layers=split))
    text = words[words.index("--pipeline-model-parallel-layout") + 1]
    layout = PipelineParallelLayerLayout(text, len(split[0]))
    layout.validate_layer_layout(32, None)
    counts = [
        [[kind.name for kind in chunk].count("decoder") for chunk in r] for r in layout.layout
    ]
    assert tuple(zip(*counts, strict=True)) == split


def test_megatron_is_told_the_size_of_the_embedding():
    assert "--padded-vocab-size 151936 " in flags("qwen3-30b-a3b", tp=1)  # for 151,669 tokens
    assert "--padded-vocab-size 49155 " in flags("granite-3.1-1b-a400m", tp=1)
    assert "--padded-vocab-size 49408 " in flags("granite-3.1-1b-a400m", tp=2)  # 193 x 2 x 128


def test_tinkers_trainer_takes_a_list_of_layers():
    report = plan_training(
        profile=tinker_folder(), tinker_compatible=True, memory_limit="12000M", **JOB
    )
    assert "--num-layer-list 7,8,9,8 " in str(report)
