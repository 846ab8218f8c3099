import pytest

from weightsmith.kernels.dequantize import cpu
from weightsmith.tests.kernels.dequantize.samples import CASES, assert_equals_reference


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("tile_values", [1, cpu.TILE_VALUES])
def test_equals_the_reference(case, tile_values, monkeypatch):
    monkeypatch.setattr(cpu, "TILE_VALUES", tile_values)
    assert_equals_reference(cpu.decode, case, range(12))
