import threading

import pytest
import torch
from torch import nn

from weightsmith import CheckpointError, load_weights, open_checkpoint
from weightsmith.formats.names import loading as modules
from weightsmith.loaders.tensors.stored import StoredTensor

LAYER_BYTES = 4 * 500 * 500


def layers():
    return nn.Sequential(*(nn.Linear(500, 500, bias=False) for _ in range(8)))


@pytest.fixture
def path(tmp_path):
    torch.save(layers().state_dict(), tmp_path / "layers.pth")
    return tmp_path / "layers.pth"


@pytest.mark.parametrize(("limit", "most_ahead"), [(1, 0), (3 * LAYER_BYTES, 2)])
def test_reads_ahead_within_its_limit(path, monkeypatch, limit, most_ahead):
    reads, seen, read = [], [], StoredTensor.read
    monkeypatch.setattr(modules, "READ_AHEAD_BYTES", limit)
    monkeypatch.setattr(StoredTensor, "read", lambda self: reads.append(1) or read(self))
    model = layers()
    load_weights(model, open_checkpoint(path), progress=lambda _: seen.append(len(reads)))
    torch.testing.assert_close(model.state_dict(), torch.load(path), atol=0, rtol=0)
    assert max(count - loaded for loaded, count in enumerate(seen, 1)) <= most_ahead


def test_one_flipped_bit_is_found_and_no_reader_is_left_running(path):
    content = bytearray(path.read_bytes())
    content[LAYER_BYTES * 5 // 2] ^= 4
    path.write_bytes(content)
    before = threading.active_count()
    with pytest.raises(CheckpointError, match=r"layers\.pth.*data/2.*does not match its checksum"):
        load_weights(layers(), open_checkpoint(path))
    assert threading.active_count() == before
