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
        ({"a": entry(0, 4)}, bytes(3), "truncated"),
        ({"a": entry(0, 4, "F32", [2])}, bytes(4), "'a': float32 of shape [2] takes 8 bytes"),
        ({"a": entry(0, 4, "U8", [-4])}, bytes(4), "negative"),
        ({"a": entry(0, 0, "U8", [0, 2**50, 2**50])}, b"", "too large"),
        ({"a": entry(0, 4, "Q4")}, bytes(4), "'Q4'"),
        ({"a": 3}, b"", "no dtype"),
        ({"a": entry(0, 2), "b": entry(2, 4, "U8", [2.0])}, bytes(4), "not a whole number"),
        ({"a": entry(0, 2, "U8", [[2]])}, bytes(2), "no shape"),
        ({"a": {**entry(0, 1), "shape": ""}}, bytes(1), "not a list"),
        ({"a": {**entry(0, 1), "data_offsets": [0, 1, 2]}}, bytes(1), "no pair of offsets"),
        ({}, b"", "no tensors"),
        (b'{"a": 1, "a": 2}', b"", "twice"),
        pytest.param(b'{"a":' + b"[" * 200_000, b"", "nested too deeply", id="deep"),
    ],
)
def test_refuses(tmp_path, header, data, cause):
    with pytest.raises(CheckpointError) as caught:
        open_checkpoint(write(tmp_path / "m", header, data))
    assert cause in caught.value.problem


def test_a_header_is_read_as_strictly_as_by_the_library(tmp_path):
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_gives_its_order(tmp_path, encoding):
    places = {"d": "1", "b": "2", "é": "1", "a": "2", "c": "1"}
    for shard in "12":
        own = {name: torch.tensor(int(shard)) for name in places if places[name] == shard}
        save_file(own, tmp_path / shard)
    index = json.dumps({"weight_map": places}, ensure_ascii=False)
    (tmp_path / "index").write_text(index, encoding=encoding)
    found = open_checkpoint(tmp_path / "index")
    assert [(name, str(found[name].item())) for name in found] == list(places.items())


def test_header_limit(tmp_path):
    (tmp_path / "m").write_bytes((100_000_001).to_bytes(8, "little") + b"{}")
    with pytest.raises(CheckpointError, match="100,000,001 bytes and the limit is 100,000,000"):
        open_checkpoint(tmp_path / "m")
