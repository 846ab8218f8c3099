from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from weightsmith.core.ggml import SHARED_CODE_TYPES
from weightsmith.kernels.dequantize import cpu, passes, reference
from weightsmith.tests.kernels.dequantize.samples import (
    CASES,
    assert_equals_reference,
    random_operands,
)


@pytest.mark.parametrize("case", [case for case in CASES if case not in SHARED_CODE_TYPES])
@pytest.mark.parametrize("tile_values", [1, cpu.TILE_VALUES])
def test_equals_the_reference(case, tile_values, monkeypatch):
    monkeypatch.setattr(cpu, "TILE_VALUES", tile_values)
    assert_equals_reference(cpu.decode, case, range(12))


def test_threads_do_not_share_scratch_memory_and_may_outgrow_it(monkeypatch):
    monkeypatch.setattr(cpu, "TILE_VALUES", 1)
    monkeypatch.setattr(passes, "SCRATCH_BYTES", 4096)

    def decoded(decode, operands):
        out = torch.empty(operands.rows, operands.columns)
        decode(operands, out)
        return out

    samples = [random_operands("int4", seed) for seed in range(40)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda operands: decoded(cpu.decode, operands), samples))
    for operands, result in zip(samples, results, strict=True):
        assert result.equal(decoded(reference.decode, operands))
