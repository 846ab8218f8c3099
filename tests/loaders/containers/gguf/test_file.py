import json
import os
import random
import struct
import subprocess
import sys
import time

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from safetensors.torch import load_file, save_file

from weightsmith import open_checkpoint
from weightsmith.core.errors import CheckpointError
from weightsmith.loaders.containers.gguf.header import MAX_HEADER_BYTES
from weightsmith.tests.gguf_files import gguf_writer
from weightsmith.tests.support import shared

# ggml's Q8_1 has two halves where the package still counts two floats. No file holds it.
QUANTIZED = [
    kind for kind, (values, _) in gguf.GGML_QUANT_SIZES.items() if values > 1 and kind != Type.Q8_1
]
ROWS = np.arange(64, dtype=np.float32).reshape(2, 32)


def write(path, tensors, prepare=lambda writer: None, **options):
    """Write a file with the gguf package. A tensor is an array, or bytes and their type."""
    with gguf_writer(path, "test", **options) as writer:
        prepare(writer)
        for name, tensor in tensors.items():
            data, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
            writer.add_tensor(name, data, raw_dtype=kind)
    return path


def string(text):
    return struct.pack("<Q", len(text)) + text.encode()


def key(name, kind, layout, *values):
    return string(name) + struct.pack(f"<I{layout}", kind, *values)


def record(name="w", sizes=(8,), kind=0, offset=0):
    return string(name) + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, kind, offset)


def by_hand(keys=(), records=None, version=3):
    records = records or [record()]
    header = b"GGUF" + struct.pack("<IQQ", version, len(records), len(keys))
    return header + b"".join([*keys, *records]) + bytes(256)


@pytest.mark.parametrize(
    "case", ["bf16_f16", "iq4_mxfp4", "k_quants", "legacy_quants", "orig_shape"]
)
def test_golden_files(case):
    folder = shared(f"quant/golden/gguf_{case}")
    checkpoint = open_checkpoint(folder / "model.gguf")
    expected = load_file(folder / "expected.safetensors")
    assert checkpoint.format == "gguf"
    assert checkpoint.shapes == {name: tuple(value.shape) for name, value in expected.items()}
    assert not any("orig_shape" in key for key in checkpoint.metadata)
    for theirs in gguf.GGUFReader(folder / "model.gguf").tensors:
        ours = checkpoint.tensors[theirs.name]
        assert bytes(ours.read_bytes()) == theirs.data.tobytes()
        if ours.info.dtype.block_values == 1:
            assert torch.equal(ours.read().float(), expected[theirs.name])


@pytest.mark.parametrize("alignment", [8, 32, 4096])
def test_plain_types(tmp_path, alignment):
    names = ["float16", "float32", "float64", "int8", "int16", "int32", "int64"]
    arrays = {name: np.arange(-15, 15).astype(name).reshape(1, 2, 3, 1, 5) for name in names}
    arrays |= {"scalar": np.array(3, np.float32), "empty": np.zeros((0, 4), np.float32)}
    path = write(tmp_path / "m.gguf", arrays, lambda w: w.add_custom_alignment(alignment))
    checkpoint = open_checkpoint(path)
    assert list(checkpoint) == list(arrays)
    for name, array in arrays.items():
        torch.testing.assert_close(checkpoint[name], torch.from_numpy(array), rtol=0, atol=0)


@pytest.mark.parametrize("kind", QUANTIZED, ids=lambda kind: kind.name)
def test_quantized_types_are_listed_and_give_their_blocks(tmp_path, kind):
    values, nbytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 256, (3, 2 * nbytes), np.uint8)
    checkpoint = open_checkpoint(write(tmp_path / "m.gguf", {"w": (blocks, kind)}))
    info = checkpoint.info("w")
    assert (info.dtype.name, info.shape, info.nbytes) == (kind.name, (3, 2 * values), blocks.size)
    assert bytes(checkpoint.tensors["w"].read_bytes()) == blocks.tobytes()
    with pytest.raises(
        CheckpointError, match=rf"'w' is quantized \({kind.name}\). Dequantize the model"
    ):
        checkpoint["w"]


def test_metadata(tmp_path):
    def prepare(writer):
        numbers = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
        for name in [*numbers, "float32", "float64"]:
            getattr(writer, f"add_{name}")(name, 7 if name[0] == "u" else -7)
        writer.add_bool("bool", True)
        writer.add_name("Grüße")
        writer.add_array("nested", [["a"], ["b", "c"]])
        writer.add_token_list([str(number) for number in range(2000)])
        writer.add_token_scores([0.5] * 2000)

    metadata = dict(open_checkpoint(write(tmp_path / "m.gguf", {"w": ROWS}, prepare)).metadata)
    assert metadata.pop("general.architecture") == "test"
    assert metadata.pop("general.name") == "Grüße"
    assert {key: json.loads(value) for key, value in metadata.items()} == {
        **dict.fromkeys(["uint8", "uint16", "uint32", "uint64"], 7),
        **dict.fromkeys(["int8", "int16", "int32", "int64", "float32", "float64"], -7),
        "bool": True,
        "nested": [["a"], ["b", "c"]],
        "tokenizer.ggml.tokens.length": 2000,
        "tokenizer.ggml.scores.length": 2000,
    }


def test_a_large_vocabulary_is_listed_quickly_and_without_numpy(tmp_path):
    tokens = b"".join(string(f"token{number}") for number in range(250_000))
    path = tmp_path / "m.gguf"
    path.write_bytes(by_hand([key(name, 9, "IQ", 8, 250_000) + tokens for name in "ab"]))
    start = time.process_time()
    assert open_checkpoint(path).metadata == {"a.length": "250000", "b.length": "250000"}
    assert time.process_time() - start < 1
    script = (
        "import sys, weightsmith; weightsmith.open_checkpoint('m.gguf').shapes; "
        "sys.exit('torch' in sys.modules or 'numpy' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=tmp_path)


def test_version_2(tmp_path):
    (tmp_path / "m.gguf").write_bytes(by_hand(version=2))
    assert open_checkpoint(tmp_path / "m.gguf").shapes == {"w": (8,)}


def test_a_tensor_count_that_spells_a_brace_is_not_safetensors(tmp_path):
    path = write(tmp_path / "m.gguf", {f"w{number}": ROWS for number in range(ord("{"))})
    assert len(open_checkpoint(path)) == 123


def test_big_endian_is_refused(tmp_path):
    path = write(tmp_path / "m.gguf", {"w": ROWS}, endianess=gguf.GGUFEndian.BIG)
    with pytest.raises(CheckpointError, match="big-endian"):
        open_checkpoint(path)


REFUSALS = {
    "GGUF version 1": by_hand(version=1),
    "GGUF version 4": by_hand(version=4),
    "from before GGUF": b"tjgg" + bytes(60),
    "limit is 1,000,000 of each": b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 0),
    f"limit is {MAX_HEADER_BYTES:,}": by_hand([key("k", 9, "IQ", 8, 1 << 60)]),
    "unknown type 13": by_hand([key("k", 13, "I", 0)]),
    "nests arrays": by_hand([key("k", 9, "IQ" * 9, *[9, 1] * 9)]),
    "lists 'k' twice": by_hand([key("k", 4, "I", 0)] * 2),
    "not a power of two": by_hand([key("general.alignment", 4, "I", 0)]),
    "33 dimensions": by_hand(records=[record(sizes=[1] * 33)]),
    "shape is too large": by_hand(records=[record(sizes=[1 << 40] * 2)]),
    "ggml type 4 ": by_hand(records=[record(kind=4)]),
    "do not fill Q8_0 blocks": by_hand(records=[record(sizes=(16, 2), kind=8)]),
    "not a multiple of 32": by_hand(records=[record(offset=4)]),
    "overlaps": by_hand(records=[record("a", (16,)), record("b", offset=32)]),
    "listed twice": by_hand(records=[record(), record(offset=32)]),
    "original shape": by_hand([key("comfy.gguf.orig_shape.w", 9, "IQ2i", 5, 2, 3, 3)]),
    "shape is negative": by_hand([key("comfy.gguf.orig_shape.w", 9, "IQ2i", 5, 2, -2, -4)]),
    "split.count is not a whole": by_hand([key("split.count", 6, "f", 1.5)]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(tmp_path, message):
    (tmp_path / "m.gguf").write_bytes(REFUSALS[message])
    with pytest.raises(CheckpointError, match=message):
        open_checkpoint(tmp_path / "m.gguf")


@pytest.fixture
def sample(tmp_path):
    def prepare(writer):
        writer.add_token_list(["a"] * 1025)
        writer.add_custom_alignment(32)
        writer.add_array("comfy.gguf.orig_shape.q", [4, 16])

    tensors = {"q": (gguf.quantize(ROWS, Type.Q8_0), Type.Q8_0), "w": ROWS}
    return write(tmp_path / "m.gguf", tensors, prepare)


def test_a_file_that_is_cut_anywhere_is_truncated(sample):
    size = sample.stat().st_size
    for length in [*range(size - 1, size - 600, -1), *range(size - 600, 200, -101), 24, 9, 4]:
        os.truncate(sample, length)
        with pytest.raises(CheckpointError, match="truncated"):
            open_checkpoint(sample)


def test_damage_gives_only_our_errors(sample):
    whole, rng = sample.read_bytes(), random.Random(0)
    places = [*range(140), *range(len(whole) - 600, len(whole) - 340)]  # around the vocabulary
    for _ in range(int(os.environ.get("WEIGHTSMITH_FUZZ_ROUNDS", "1000"))):
        data = bytearray(whole)
        for place in rng.sample(places, rng.randint(1, 3)):
            data[place] = rng.choice([0, 1, 8, 9, 255, rng.randrange(256)])
        sample.write_bytes(data)
        try:
            checkpoint = open_checkpoint(sample)
        except CheckpointError:
            continue
        for tensor in checkpoint.tensors.values():
            assert len(tensor.read_bytes()) == tensor.info.nbytes


@pytest.fixture
def parts(tmp_path):
    """A split model whose first file has no tensor, but the shape of one in the last."""
    write(
        tmp_path / "m.gguf",
        {"a": ROWS, "b": ROWS + 1, "c": ROWS + 2},
        lambda writer: writer.add_array("comfy.gguf.orig_shape.c", [8, 8]),
        split_max_tensors=2,
        small_first_shard=True,
    )
    return [tmp_path / f"m-0000{number}-of-00003.gguf" for number in (1, 2, 3)]


def test_any_part_or_the_folder_opens_a_split_model(parts):
    for path in [*parts, parts[0].parent]:
        checkpoint = open_checkpoint(path)
        assert (checkpoint.format, checkpoint.files) == ("gguf", tuple(parts))
        assert checkpoint.metadata["general.architecture"] == "test"
        assert list(checkpoint) == ["a", "b", "c"]
        assert np.array_equal(checkpoint["c"], (ROWS + 2).reshape(8, 8))


def test_a_missing_part_is_named(parts):
    parts[1].unlink()
    with pytest.raises(CheckpointError, match=f"missing: {parts[1].name}"):
        open_checkpoint(parts[2])


def test_a_renamed_part_is_not_taken_for_the_model(parts):
    with pytest.raises(CheckpointError, match=r"part 2 of 3.*-00002-of-00003\.gguf"):
        open_checkpoint(parts[1].rename(parts[1].with_name("model.gguf")))


def test_a_part_of_another_split_is_refused(parts):
    write(parts[1], {"a": ROWS})
    with pytest.raises(CheckpointError, match="hold 2 tensors, not 3"):
        open_checkpoint(parts[0])


def test_there_are_no_sections(parts, sample):
    for path in (parts[0], sample):
        with pytest.raises(CheckpointError, match="no sections"):
            open_checkpoint(path, section="ema")


def test_a_folder_prefers_safetensors_and_then_the_text_model(tmp_path):
    write(tmp_path / "mmproj-f16.gguf", {"vision": ROWS})
    write(tmp_path / "text.gguf", {"text": ROWS})
    assert list(open_checkpoint(tmp_path)) == ["text"]
    save_file({"plain": torch.zeros(1)}, tmp_path / "weights.safetensors")
    assert list(open_checkpoint(tmp_path)) == ["plain"]
