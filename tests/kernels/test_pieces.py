import pytest
import torch

from weightsmith.kernels.pieces import Workspace


@pytest.mark.parametrize(("gpu_rows", "device", "rows"), [(300, "cuda", 256), (0, "cpu", 64)])
def test_a_full_gpu_gets_smaller_pieces_and_then_none(gpu_rows, device, rows):
    done = []

    def work(start, stop, on):
        if on.type == "cuda" and stop - start > gpu_rows:
            raise torch.cuda.OutOfMemoryError
        done.append((start, stop, on.type))

    Workspace(torch.device("cuda"), 1 << 30).run(work, rows=1024, columns=1024, multiple=8)
    assert done == [(start, start + rows, device) for start in range(0, 1024, rows)]
