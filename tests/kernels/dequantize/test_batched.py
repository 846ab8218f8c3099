import weakref

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from weightsmith.core.ggml import GGUF_TYPES
from weightsmith.core.scheme import Scheme
from weightsmith.kernels.dequantize import batched
from weightsmith.kernels.dequantize.packed import PackedWeight, as_matrix
from weightsmith.tests.kernels.dequantize.samples import (
    CASES,
    assert_equals_reference,
    random_operands,
)

META = torch.device("meta")


class Launches(TorchDispatchMode):
    """Records the operations that compute, their devices, and the memory that they take."""

    def __init__(self):
        super().__init__()
        self.count, self.devices, self.held_bytes, self.peak_bytes = 0, set(), 0, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.devices |= {each.device for each in args if torch.is_tensor(each) and each.dim()}
        if not function.is_view and "_unsafe_view" not in str(function):
            self.count += "empty" not in str(function)
            if not function._schema.is_mutable:
                self._hold(result.nbytes)
                weakref.finalize(result.untyped_storage(), self._hold, -result.nbytes)
        return result

    def _hold(self, nbytes):
        self.held_bytes += nbytes
        self.peak_bytes = max(self.peak_bytes, self.held_bytes)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("piece_values", [1, batched.CPU_PIECE_VALUES])
def test_equals_the_reference(case, piece_values, monkeypatch):
    monkeypatch.setattr(batched, "CPU_PIECE_VALUES", piece_values)
    assert_equals_reference(batched.decode, case, range(6))


@pytest.mark.parametrize("case", CASES)
def test_nothing_travels_to_or_from_the_device_after_the_first_call(case):
    operands = random_operands(case, 0).to(META)  # reading a value from here is an error
    out = as_matrix(torch.empty(operands.rows * operands.columns, device=META), operands)
    batched.decode(operands, out)
    with Launches() as launches:
        batched.decode(operands, out)
    assert launches.devices == {META}


@pytest.mark.parametrize(("name", "most"), [("Q8_0", 3), ("Q4_0", 5), ("Q4_K", 21), ("Q6_K", 15)])
def test_a_layer_takes_few_launches_and_a_huge_one_no_more_memory(name, most):
    def launches_for(rows):
        block = GGUF_TYPES[name]
        codes = torch.empty(
            rows * 4096 // block.values * block.nbytes, dtype=torch.uint8, device=META
        )
        weight = PackedWeight(Scheme.of_blocks(name), (rows, 4096), {"codes": codes})
        out = weight.decode(torch.empty(weight.shape, dtype=torch.bfloat16, device=META))
        with Launches() as launches:
            weight.decode(out)
        return launches

    assert launches_for(4096).count <= most
    assert 1 << 20 < launches_for(65536).peak_bytes <= 128 << 20


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("case", CASES)
def test_equals_the_reference_on_a_gpu(case):
    assert_equals_reference(batched.decode, case, range(6), device="cuda")
