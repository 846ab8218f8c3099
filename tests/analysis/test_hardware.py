import pytest

from weightsmith.analysis.hardware import ACCELERATORS, describe_accelerator
from weightsmith.core.errors import WeightsmithError


def test_accelerators_are_found_as_people_name_them():
    typed = {"A100": "a100-80gb", "a100-40G": "a100-40gb", "NVIDIA GeForce RTX 4090": "rtx-4090"}
    for text, name in (typed | {name: name for name in ACCELERATORS}).items():
        assert describe_accelerator(text).name == name


@pytest.mark.parametrize("name", ["rtx", "tpu"])
def test_an_unknown_accelerator_lists_the_known(name):
    with pytest.raises(WeightsmithError, match="Name one of a100-80gb"):
        describe_accelerator(name)


@pytest.mark.parametrize("tflops", [0, -1, float("nan"), float("inf")])
def test_a_figure_must_be_positive(tflops):
    with pytest.raises(WeightsmithError, match="tflops cannot be"):
        describe_accelerator(tflops=tflops)
