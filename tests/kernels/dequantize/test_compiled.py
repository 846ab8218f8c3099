import pytest
import torch

from weightsmith.kernels.dequantize import compiled, reference
from weightsmith.kernels.dequantize.operation import DEQUANTIZE
from weightsmith.kernels.dequantize.packed import decode_matrix
from weightsmith.kernels.devices import CPU
from weightsmith.kernels.registry import Call
from weightsmith.tests.kernels.dequantize.samples import (
    CASES,
    assert_equals_reference,
    random_operands,
)

pytestmark = pytest.mark.skipif(not compiled.can_build(), reason="needs Linux, AVX2 and cc")
SUPPORTED = [case for case, (s, _) in CASES.items() if compiled.supports(Call(CPU, scheme=s))]


@pytest.mark.parametrize("case", SUPPORTED)
@pytest.mark.parametrize("threads", [1, 3])
def test_equals_the_reference(case, threads, monkeypatch):
    monkeypatch.setattr(compiled, "THREAD_VALUES", 1)
    monkeypatch.setattr(compiled, "PIECE_VALUES", 4096)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    assert_equals_reference(compiled.decode, case, range(9), multiple=compiled.STEP)
    assert_equals_reference(compiled.decode, case, range(6), multiple=64)  # whole, long groups


def test_a_build_that_fails_is_reported_once_and_leaves_nothing(tmp_path, monkeypatch, caplog):
    (back_end,) = (each for each in DEQUANTIZE.back_ends if each.name == "compiled")
    monkeypatch.setattr(back_end, "_failures", {})
    monkeypatch.setattr(compiled, "_library", compiled._library.__wrapped__)
    monkeypatch.setattr(compiled, "FLAGS", ("--no-such-flag",))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    operands = random_operands("Q4_K", 0)
    expected, actual = torch.empty(2, operands.rows, operands.columns)
    reference.decode(operands, expected)
    for _ in range(2):
        decode_matrix(operands, actual.zero_())
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert caplog.text.count("could not be built") == 1
    assert not list((tmp_path / "weightsmith" / "kernels").iterdir())


def test_it_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("WEIGHTSMITH_NO_COMPILER", "1")
    assert not compiled.can_build.__wrapped__()
