import pickle
import pickletools
import random
import sys

import pytest

from weightsmith import CheckpointError, WeightsmithError, open_checkpoint
from weightsmith.loaders.containers.pickles import unpickler
from weightsmith.loaders.containers.pickles.unpickler import unpickle
from weightsmith.loaders.containers.pickles.values import Global


def refusal(tmp_path, data):
    (tmp_path / "m").write_bytes(data)
    with pytest.raises(CheckpointError) as caught:
        open_checkpoint(tmp_path / "m")
    return caught.value.problem


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_reads_as_python_reads_it(protocol):
    twice = [1.5, None]
    value = {
        "numbers": [0, -1, 255, 256, 70_000, -(2**31), 2**70, -(2**70), True, False],
        "tuples": [(), (1,), (1, 2), (1, 2, 3), (1, 2, 3, 4)],
        "naïve\n\\透明": {3: twice, 4: twice},
        "long": list(range(2_500)),
    }
    assert unpickle(pickle.dumps(value, protocol)).value == value


def test_knows_every_instruction_but_out_of_band_buffers():
    known = {*unpickler._INSTRUCTIONS, pickle.STOP[0]}
    assert [op.name for op in pickletools.opcodes if ord(op.code) not in known] == ["NEXT_BUFFER"]


@pytest.mark.parametrize(
    "data",
    [
        b"cthis\nrun\n(K\x01tR.",
        b"\x8c\x04this\x8c\x03run\x93K\x01\x85\x81.",
        b"(K\x01ithis\nrun\n.",
        b"(cthis\nrun\nK\x01o.",
    ],
)
def test_a_call_is_recorded_and_its_module_is_not_imported(data):
    placeholder = unpickle(data).value
    assert (placeholder.callee, placeholder.args) == (Global("this", "run"), (1,))
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        pytest.param(b"(" * 1_001, "1,000 levels of nesting", id="marks"),
        pytest.param(b"})" + b"\x85" * 300_000 + b"Ns.", "no tensors", id="deep key"),
        pytest.param(b"})" + b"2\x86" * 200 + b"Ns.", "no tensors", id="key of 2**200 leaves"),
        pytest.param(b")" + b"2\x86" * 200 + b".", "no tensors", id="value of 2**200 leaves"),
        pytest.param(b"Nr\xff\xff\xff\x7f.", "no tensors", id="huge memo index"),
        pytest.param(b"]q\x00h\x00a.", "no tensors", id="list in itself"),
        pytest.param(b"\x8e" + b"\xff" * 8 + b".", "truncated", id="huge string"),
        pytest.param(b"R.", "corrupt", id="empty stack"),
    ],
)
def test_hostile_pickles_end_quickly(tmp_path, body, cause):
    assert cause in refusal(tmp_path, b"\x80\x04" + body)


def test_size_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(unpickler, "MAX_INSTRUCTIONS", 1_000)
    assert "1,000 instructions" in refusal(tmp_path, pickle.dumps(list(range(2_000))))
    monkeypatch.setattr(unpickler, "MAX_PICKLE_BYTES", 500)
    assert "500 bytes" in refusal(tmp_path, pickle.dumps("x" * 600))
    assert "no tensors" in refusal(tmp_path, pickle.dumps(bytes(50_000)))  # array data is free


def test_random_instructions_give_our_error(tmp_path):
    rng = random.Random(0)
    names = ("_rebuild_tensor_v2", "_rebuild_parameter", "_rebuild_from_type_v2", "FloatStorage")
    words = [f"ctorch\n{name}\n".encode() for name in names]
    words += [b"cnumpy\n_reconstruct\n", b"cnumpy\nscalar\n", b"\x8c\x05model", b"\x8c\x07storage"]
    words += [bytes([code]) for code in b"((()))}]NNttRRRbbQsuae2\x85\x85\x86\x86\x87"] + [b"K\x01"]
    for _ in range(3_000):
        body = b"".join(rng.choices(words, k=rng.randrange(1, 14)))
        (tmp_path / "m").write_bytes(b"\x80\x04" + body + b".")
        with pytest.raises(WeightsmithError):
            open_checkpoint(tmp_path / "m")
