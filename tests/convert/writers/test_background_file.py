import errno
import os
import random

import pytest
import torch
from safetensors.torch import load_file, save_file

from weightsmith import open_checkpoint, save_checkpoint
from weightsmith.convert.writers import background_file
from weightsmith.convert.writers import safetensors as safetensors_writer
from weightsmith.core.errors import OutputError
from weightsmith.tests.tensors import assert_same

has_direct = pytest.mark.skipif(not hasattr(os, "O_DIRECT"), reason="needs direct writes")


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Tensors around the sizes of a block and a buffer. Those of odd sizes make the writer seek."""
    monkeypatch.setattr(safetensors_writer, "LARGE_FILE_BYTES", 0)
    monkeypatch.setattr(background_file, "BUFFER_BYTES", 3 * 4096)
    rng = random.Random(0)
    torch.manual_seed(0)
    sizes = [rng.randrange(9) * 4096 + rng.choice((0, 0, 3, 8, 4088)) for _ in range(60)]
    tensors = {f"t{n}": torch.randint(256, (size,)).byte() for n, size in enumerate(sizes)}
    save_file(tensors, tmp_path / "source")
    return tmp_path / "source"


def failing(number):
    def pwrite(*_):
        raise OSError(number, os.strerror(number))

    return pwrite


@pytest.mark.parametrize("system", ["as it is", "no direct", "refuses", "writes short"])
def test_every_byte_arrives(source, monkeypatch, system):
    if system == "no direct":
        monkeypatch.delattr(os, "O_DIRECT", raising=False)
    elif system != "as it is":
        real = getattr(os, "pwrite", None)
        pwrite = {
            "refuses": failing(errno.EINVAL),
            "writes short": lambda file, data, at: real(file, data[:4096], at),
        }
        monkeypatch.setattr(os, "pwrite", pwrite[system], raising=False)
    save_checkpoint(open_checkpoint(source), source.with_name("out"))
    assert_same(load_file(source.with_name("out")), load_file(source))


@has_direct
def test_a_full_disk_is_reported_and_leaves_nothing(source, monkeypatch):
    monkeypatch.setattr(os, "O_DIRECT", 0)  # so that any file system opens it
    monkeypatch.setattr(os, "pwrite", failing(errno.ENOSPC))
    with pytest.raises(OutputError, match="No space left"):
        save_checkpoint(open_checkpoint(source), source.with_name("out"))
    assert list(source.parent.iterdir()) == [source]
