import json
import random

import pytest
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save, save_file

from weightsmith import CheckpointError, open_checkpoint
from weightsmith.core.dtypes import DTYPES_BY_CODE
from weightsmith.tests.tensors import assert_same


def write(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def entry(begin, end, dtype="U8", shape=None):
    return {"dtype": dtype, "shape": shape or [end - begin], "data_offsets": [begin, end]}


def test_reads_every_dtype_that_the_library_writes(tmp_path):
    raw = torch.randint(0, 2, (3, 16), dtype=torch.uint8)
    tensors = {code: raw.clone().view(getattr(torch, d.name)) for code, d in DTYPES_BY_CODE.items()}
    save_file(tensors, tmp_path / "m", metadata={"title": "é"})
    checkpoint = open_checkpoint(tmp_path / "m")
    assert_same(checkpoint, tensors)
    assert checkpoint.metadata == {"title": "é"}


def test_a_header_length_that_spells_a_pickle(tmp_path):
    header = json.dumps({"a": entry(0, 1)}).encode().ljust(0x0280)
    assert open_checkpoint(write(tmp_path / "m", header, b"\x07"))["a"].tolist() == [7]


@pytest.mark.parametrize(
    ("header", "data", "cause"),
    [
        ({"a": entry(0, 4), "b": entry(2, 6)}, bytes(6), "overlaps"),
        ({"a": entry(2, 4)}, bytes(4), "gap"),
        ({"a": entry(0, 4)}, bytes(5), "corrupt"),
        ({"a": entry(0, 4)}, bytes(3), "truncated"),
        ({"a": entry(0, 4, "F32", [2])}, bytes(4), "takes 8 bytes"),
        ({"a": entry(0, 4, "U8", [-4])}, bytes(4), "negative"),
        ({"a": entry(0, 0, "U8", [0, 2**50, 2**50])}, b"", "too large"),
        ({"a": entry(0, 4, "Q4")}, bytes(4), "'Q4'"),
        ({"a": 3}, b"", "no dtype"),
        ({}, b"", "no tensors"),
        (b'{"a": 1, "a": 2}', b"", "twice"),
        pytest.param(b'{"a":' + b"[" * 200_000, b"", "nested too deeply", id="deep"),
    ],
)
def test_refuses(tmp_path, header, data, cause):
    with pytest.raises(CheckpointError) as caught:
        open_checkpoint(write(tmp_path / "m", header, data))
    assert cause in caught.value.problem


def test_the_librarys_own_layout_is_read_at_once_and_as_strictly(tmp_path):
    """Whichever byte of a header is damaged, the result is the library's or a refusal."""
    tensors = {name: torch.full((2, 5), n).byte() for n, name in enumerate(["a", "é", "c", "d"])}
    whole, rng, path = save(tensors, {"about": '"e":{"f"},'}), random.Random(0), tmp_path / "m"
    path.write_bytes(whole)
    assert_same(open_checkpoint(path), tensors)
    for at in range(8, len(whole) - 40):
        for byte in rng.sample(b'01a"\\,]\n\xff', 3):
            path.write_bytes(damaged := whole[:at] + bytes([byte]) + whole[at + 1 :])
            try:
                expected = load(damaged)
            except SafetensorError:
                with pytest.raises(CheckpointError):
                    open_checkpoint(path)
            else:
                assert_same(open_checkpoint(path), expected)


@pytest.mark.parametrize("names", ["aab", "aba", ["__metadata__", "__metadata__", "a"]])
def test_a_name_twice_in_the_librarys_layout(tmp_path, names):
    members = (f'"{name}":{json.dumps(entry(n, n + 1))}' for n, name in enumerate(names))
    header = f"{{{','.join(members)}}}".replace(" ", "").encode()
    with pytest.raises(CheckpointError, match="twice"):
        open_checkpoint(write(tmp_path / "m", header, bytes(3)))


@pytest.mark.parametrize("options", [{}, {"indent": 2}, {"indent": "\t"}, {"ensure_ascii": False}])
@pytest.mark.parametrize("metadata", [{}, {"a": "x", "b": "y"}])
def test_an_index_gives_its_order_however_it_is_spelled(tmp_path, options, metadata):
    places = {"d": "1", "b": "2", "é": "1", "a": "2", "c": "1"}
    for shard in "12":
        own = {name: torch.tensor(int(shard)) for name in places if places[name] == shard}
        save_file(own, tmp_path / shard)
    index = json.dumps({"metadata": metadata, "weight_map": places}, **options)
    (tmp_path / "index").write_text(index, encoding="utf-8")
    found = open_checkpoint(tmp_path / "index")
    assert [(name, str(found[name].item())) for name in found] == list(places.items())


def test_header_limit(tmp_path):
    (tmp_path / "m").write_bytes((100_000_001).to_bytes(8, "little") + b"{}")
    with pytest.raises(CheckpointError, match="100,000,001 bytes and the limit is 100,000,000"):
        open_checkpoint(tmp_path / "m")
