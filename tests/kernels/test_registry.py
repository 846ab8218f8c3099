import cmath
import math

import pytest
import torch

from weightsmith.core.scheme import Scheme
from weightsmith.kernels.registry import BackEnd, Call, Need, Operation, in_dtype, on_device

CPU, CUDA = torch.device("cpu"), torch.device("cuda")
FP8, INT8 = Scheme("e4m3", 8), Scheme("signed", 8)


def test_the_first_back_end_whose_needs_are_met_runs():
    wide = Need("8 columns", lambda call: call.shape[1] >= 8)
    gpu = BackEnd("gpu", lambda: "gpu", on_device("cuda"), in_dtype(torch.float16))
    operation = Operation("name", lambda: "reference", gpu, BackEnd("wide", lambda: "wide", wide))
    assert operation.run(Call(CUDA, torch.float16, (1, 8))) == "gpu"
    assert operation.run(Call(CUDA, torch.float32, (1, 8))) == "wide"
    assert operation.run(Call(CPU, torch.float16, (1, 7))) == "reference"
    assert gpu.why_not(Call(CPU)) == "it needs a cuda device"
    assert gpu.why_not(Call(CUDA)) == "it needs float16"


def test_a_back_end_that_fails_where_the_reference_succeeds_is_off_for_such_calls(caplog):
    real = BackEnd("real", math.sqrt)
    operation = Operation("root", cmath.sqrt, real)
    call = Call(CPU, scheme=FP8)
    assert [operation.run(call, -9) for _ in range(2)] == [3j, 3j]
    assert real.why_not(call._replace(shape=(2, 2))).startswith("ValueError: ")
    assert ["ValueError" in record.message for record in caplog.records] == [True]
    for other in Call(CPU, scheme=INT8), Call(CUDA, scheme=FP8), Call(CPU, torch.float16, (), FP8):
        assert operation.back_end_for(other) is real


def test_a_call_that_the_reference_refuses_too_blames_nobody(caplog):
    real = BackEnd("real", math.sqrt)
    operation = Operation("root", cmath.sqrt, real)
    with pytest.raises(TypeError):
        operation.run(Call(CPU), "nine")
    assert operation.back_end_for(Call(CPU)) is real
    assert not caplog.records


def test_a_back_end_that_does_not_import_says_so_once(caplog):
    missing = BackEnd("missing", lambda x: __import__("not_installed"))
    operation = Operation("root", math.sqrt, missing)
    assert [operation.run(Call(CPU, scheme=scheme), 9) for scheme in (FP8, INT8)] == [3, 3]
    assert ["not_installed" in record.message for record in caplog.records] == [True]
    assert "not_installed" in missing.why_not(Call(CPU, scheme=INT8))


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        MemoryError(),
        RuntimeError("MPS backend out of memory"),
        KeyboardInterrupt(),
    ],
)
def test_memory_and_interrupts_are_not_the_back_ends_fault(error):
    def fail():
        raise error

    operation = Operation("nothing", lambda: None, BackEnd("fast", fail))
    with pytest.raises(type(error)):
        operation.run(Call(CPU))
    assert operation.back_end_for(Call(CPU)).name == "fast"


def test_a_callback_that_cancels_only_once_still_cancels():
    pending = [ValueError("cancelled")]

    def cancel(done):
        if pending:
            raise pending.pop()

    def work(progress):
        progress(0.5)

    operation = Operation("report", work, BackEnd("fast", work))
    with pytest.raises(ValueError, match="cancelled"):
        operation.run(Call(CPU), progress=cancel)
    assert operation.back_end_for(Call(CPU)).name == "fast"
