import pickle
import random
import zipfile

import numpy as np
import pytest
import torch

from weightsmith import CheckpointError, open_checkpoint
from weightsmith.loaders.tensors import elements
from weightsmith.tests.tensors import assert_same, state_dict


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.pth"


def rezip(path, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    """Write an archive again. `change` returns each record's new content, or None to drop it."""
    with zipfile.ZipFile(path) as old:
        records = {name: change(name, old.read(name)) for name in old.namelist()}
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, data in records.items():
            if data is not None:
                new.writestr(name, data)


def random_view(base, rng):
    view = base.permute(rng.sample(range(3), 3))
    view = view[tuple(slice(rng.randrange(3), None, rng.randrange(1, 4)) for _ in range(3))]
    return view[:, :1].expand(-1, 5, -1) if rng.random() < 0.3 else view


@pytest.mark.parametrize("container", ["zip", "deflated", "legacy"])
@pytest.mark.parametrize("piece_bytes", [64, elements.PIECE_BYTES])
def test_views_of_one_storage(path, monkeypatch, container, piece_bytes):
    monkeypatch.setattr(elements, "PIECE_BYTES", piece_bytes)
    rng, base = random.Random(0), torch.arange(7 * 8 * 9.0).view(7, 8, 9)
    views = {f"view.{index}": random_view(base, rng) for index in range(25)} | {"row": base[2]}
    torch.save(views, path, _use_new_zipfile_serialization=container != "legacy")
    if container == "deflated":
        rezip(path, compression=zipfile.ZIP_DEFLATED)
    assert_same(open_checkpoint(path), views)


def test_lazy_conjugate_and_negative_bits(path):
    z = torch.randn(3, 2, dtype=torch.complex64)
    views = {"conj": z.conj(), "neg": torch._neg_view(z), "int": torch._neg_view(torch.arange(4))}
    torch.save(views | {"imag": z.clone().conj()._neg_view()}, path)
    expected = {"conj": z.conj_physical(), "neg": -z, "int": -torch.arange(4)}
    assert_same(open_checkpoint(path), expected | {"imag": -z.conj_physical()})


@pytest.mark.parametrize(
    ("dtype", "width"),
    [(torch.bfloat16, 2), (torch.float32, 4), (torch.complex64, 4), (torch.int64, 8)],
)
def test_big_endian(path, dtype, width):
    def swap(name, data):
        if "/data/" in name:
            return np.frombuffer(data, f"u{width}").byteswap().tobytes()
        return b"big" if name.endswith("byteorder") else data

    weights = {"w": (torch.randn(3, 4) * 100).to(dtype).T}
    torch.save(weights, path)
    rezip(path, swap)
    assert_same(open_checkpoint(path), weights)


@pytest.mark.parametrize("protocol", range(6))
def test_numpy_arrays_in_a_plain_pickle(path, protocol):
    values = np.random.default_rng(0).standard_normal((40, 50))
    arrays = {
        "rows": values.astype("<f4"),
        "columns": np.asfortranarray(values),
        "big": values.astype(">f2"),
        "permuted": values.reshape(4, 10, 50).transpose(1, 0, 2),
        "empty": np.zeros((0, 2), np.int32),
        "scalar": np.int64(5),
    }
    path.write_bytes(pickle.dumps({"model": arrays, "names": np.array(["a"])}, protocol))
    native = {k: np.array(v, v.dtype.newbyteorder("=")) for k, v in arrays.items()}
    assert_same(open_checkpoint(path), {k: torch.from_numpy(v) for k, v in native.items()})


@pytest.mark.parametrize("protocol", [2, 4])
def test_torch_tensors_in_a_plain_pickle(path, protocol):
    weights = state_dict() | {"large": torch.randn(40, 50).T}
    path.write_bytes(pickle.dumps(weights, protocol))
    assert_same(open_checkpoint(path), weights)


def test_an_ordered_dict_as_python_2_wrote_it(path):
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02i2K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89U\x04\xff\xff\x02\x00tb"
    )
    path.write_bytes(b"\x80\x02ccollections\nOrderedDict\n]](U\x01w" + array + b"ea\x85R.")
    assert open_checkpoint(path)["w"].tolist() == [-1, 2]


class Forged:
    """Pickles as a tensor with any offset, shape and strides."""

    def __init__(self, *geometry):
        self.geometry = geometry

    def __reduce_ex__(self, protocol):
        rebuild, (storage, _, _, _, *rest) = torch.zeros(6).__reduce_ex__(protocol)
        return rebuild, (storage, *self.geometry, *rest)


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (Forged(1, (6,), (1,)), "reach byte 28 of a storage of 24"),
        (Forged(0, (2, 3), (4, 1)), "reach byte 28 of a storage of 24"),
        (Forged(5, (6,), (-1,)), "negative"),
        (Forged(-1, (1,), (1,)), "negative"),
        (Forged(0, (2, 3), (1,)), "2 dimensions and 1 strides"),
        (torch.empty(2, device="meta"), "meta"),
        (torch.nn.Parameter(torch.empty(2, device="meta")), "meta"),
        (torch.eye(2).to_sparse(), "sparse"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_tensor_that_cannot_be_read_is_never_dropped(path, tensor, cause):
    torch.save(state_dict() | {"bad.weight": tensor}, path)
    with pytest.raises(CheckpointError, match=r"'bad\.weight'") as caught:
        open_checkpoint(path)
    assert cause in caught.value.problem


def test_a_missing_storage_record(path):
    torch.save(state_dict(), path)
    rezip(path, lambda name, data: None if name.endswith("data/1") else data)
    with pytest.raises(CheckpointError, match=r"'conv\.bias': the record with its data is missing"):
        open_checkpoint(path)


def test_damage_outside_a_view_is_still_found(path):
    torch.save({"w": torch.full((64,), 3.0)[:4]}, path)
    data = path.read_bytes()
    at = data.rindex(np.float32(3).tobytes())
    path.write_bytes(data[:at] + bytes(4) + data[at + 4 :])
    with pytest.raises(CheckpointError, match=r"corrupt.*checksum"):
        open_checkpoint(path)["w"]


def test_optimizer_state_is_never_read(path):
    moments = {"state": {0: {"exp_avg": torch.full((64,), 3.0)}}, "param_groups": []}
    torch.save({"model": state_dict(), "optimizer": moments}, path)
    path.write_bytes(path.read_bytes().replace(np.float32(3).tobytes() * 64, bytes(256)))
    assert_same(open_checkpoint(path), state_dict())
    with pytest.raises(CheckpointError, match="checksum"):
        dict(open_checkpoint(path, section="optimizer.state"))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_cut_anywhere_is_called_truncated(path, zipped):
    torch.save(state_dict(), path, _use_new_zipfile_serialization=zipped)
    data = path.read_bytes()
    for size in range(1, len(data), 7):
        path.write_bytes(data[:size])
        with pytest.raises(CheckpointError) as caught:
            open_checkpoint(path)
        assert "truncated" in caught.value.problem, size


def test_a_second_pickle_is_not_passed_over(path):
    path.write_bytes(pickle.dumps({"a": np.ones(2)}) + pickle.dumps({"b": np.ones(2)}))
    with pytest.raises(CheckpointError, match="several pickles"):
        open_checkpoint(path)


def test_a_zipped_checkpoint_says_to_unpack_it(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("SDMatte.pth", b"weights")
    with pytest.raises(CheckpointError, match=r"holds SDMatte\.pth\. Unpack"):
        open_checkpoint(path)
