import pytest

from weightsmith.analysis.training.accelerators import ACCELERATORS, describe_accelerator
from weightsmith.core.errors import WeightsmithError


def test_accelerators_are_found_as_people_name_them():
    typed = {"A100": "a100-80gb", "a100-40G": "a100-40gb", "NVIDIA GeForce RTX 4090": "rtx-4090"}
    typed |= {"NVIDIA H100 80GB HBM3": "h100", "NVIDIA A100-SXM4-40GB": "a100-40gb"}
    typed |= {"H200 SXM 141GB": "h200", "AMD Instinct MI300X": "mi300x"}
    for text, name in (typed | {name: name for name in ACCELERATORS}).items():
        assert describe_accelerator(text).name == name


@pytest.mark.parametrize("name", ["rtx", "tpu", "H100 PCIe", "A100 64GB"])
def test_an_unknown_accelerator_lists_the_known(name):
    with pytest.raises(WeightsmithError, match="Name one of a100-80gb"):
        describe_accelerator(name)


@pytest.mark.parametrize("tflops", [0, -1, float("nan"), float("inf")])
def test_a_figure_must_be_positive(tflops):
    with pytest.raises(WeightsmithError, match="tflops cannot be"):
        describe_accelerator(tflops=tflops)
