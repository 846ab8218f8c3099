import pytest
import torch

from weightsmith.kernels.registry import Operation, on_device
from weightsmith.kernels.workspace import Workspace

CPU, GPU = torch.device("cpu"), torch.device("meta")
ANYWHERE = Operation("add", torch.add)


def adding_one(fits_on):
    def add_one(x, progress):
        if x.device not in fits_on:
            raise torch.OutOfMemoryError
        return x + 1

    return add_one


@pytest.mark.parametrize(("gpu_rows", "device", "rows"), [(300, GPU, 256), (0, CPU, 64)])
def test_a_full_gpu_gets_smaller_pieces_and_then_none(gpu_rows, device, rows):
    done, workspace = [], Workspace(GPU, 1 << 30)

    def work(span, on):
        if on == GPU and span.stop - span.start > gpu_rows:
            raise torch.OutOfMemoryError
        done.append((span.start, span.stop, on))

    workspace.run_by_rows(ANYWHERE, work, (1024, 1024), multiple=8)
    assert done == [(start, start + rows, device) for start in range(0, 1024, rows)]
    assert bool(workspace.notes) == (device == CPU)


def test_whole_work_leaves_a_full_gpu_and_keeps_the_reason():
    workspace = Workspace(GPU)
    assert workspace.run(Operation("add", adding_one([CPU])), torch.ones(1)).item() == 2
    assert workspace.device == CPU
    assert workspace.notes == ("meta had too little memory to add, so the CPU took over.",)


def test_a_full_cpu_is_raised():
    with pytest.raises(torch.OutOfMemoryError):
        Workspace(GPU).run(Operation("add", adding_one([])), torch.ones(1))


def test_another_failure_on_the_gpu_is_raised():
    workspace = Workspace(GPU)
    with pytest.raises(RuntimeError, match="meta"):
        workspace.run(Operation("read", lambda x, progress: x.item()), torch.ones(1))
    assert workspace.device == GPU


def test_only_the_operation_that_a_device_does_not_support_leaves_it():
    workspace, devices = Workspace(GPU), []
    for operation in Operation("add", torch.add, needs=(on_device("cpu"),)), ANYWHERE:
        workspace.run_by_rows(operation, lambda span, on: devices.append(on), (1, 1))
    assert devices == [CPU, GPU]
