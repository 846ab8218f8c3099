import pytest
import torch

from weightsmith import DeviceError
from weightsmith.kernels.devices import resolve_device


def test_a_device_that_is_not_there_is_refused():
    with pytest.raises(DeviceError, match="'cuda:99' cannot be used"):
        resolve_device("cuda:99")


def test_a_full_device_is_not_taken_for_a_missing_one(monkeypatch):
    def full(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(torch, "zeros", full)
    assert resolve_device("cuda:0") == torch.device("cuda:0")
