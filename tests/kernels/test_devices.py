import pytest
import torch

from weightsmith import DeviceError
from weightsmith.cli.common.process import explaining_no_memory
from weightsmith.kernels.devices import enough_memory, resolve_device


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(DeviceError, match="'cuda:99' cannot be used"):
        resolve_device("cuda:99")


def test_a_full_device_is_not_taken_for_a_missing_one(monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(torch, "zeros", full)
    assert resolve_device("cuda:0") == torch.device("cuda:0")


@pytest.mark.parametrize(
    ("text", "is_gpu"),
    [
        ("MPS backend out of memory (MPS allocated: 9 GB)", True),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", True),
        ("DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.", False),
    ],
)
def test_only_a_full_gpu_is_torchs_error_too_and_the_nearest_advice_stays(text, is_gpu):
    with (
        pytest.raises(DeviceError, match="Nearest") as caught,
        explaining_no_memory(),
        enough_memory("Further."),
        enough_memory("Nearest."),
    ):
        raise RuntimeError(text)
    assert isinstance(caught.value, torch.OutOfMemoryError) == is_gpu
