import math

import pytest
from safetensors import safe_open

from weightsmith.analysis.inspect.inspection import inspect_model
from weightsmith.loaders.tensors.stored import StoredTensor
from weightsmith.tests.analysis.models import write_model
from weightsmith.tests.support import shared

ROWS, COLUMNS = 16, 128


def compressed(**weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "int", **weights}}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


PACKED = {"weight_packed": ("int32", (ROWS, 16)), "weight_shape": ("int64", (2,))}
GROUPED = PACKED | {"weight_scale": (ROWS, 4)}, compressed(group_size=32)
# Each is one weight of ROWS by COLUMNS, all zeros, so that its markers say nothing.
COUNTABLE = {
    "grouped": GROUPED,
    "per row": (PACKED | {"weight_scale": (ROWS, 1)}, compressed(strategy="channel")),
    "gptq": (
        {"qweight": ("int32", (16, ROWS)), "qzeros": ("int32", (4, 2)), "scales": (4, ROWS)},
        {"quant_method": "gptq", "bits": 4, "group_size": 32},
    ),
    "bitsandbytes": (
        {
            "weight": ("uint8", (1024, 1)),
            "weight.absmax": ("float32", (32,)),
            "weight.quant_map": ("float32", (16,)),
            "weight.quant_state.bitsandbytes__nf4": ("uint8", (80,)),
        },
        {},
    ),
    "mlx": (
        {"weight": ("uint32", (ROWS, 24)), "scales": (ROWS, 2), "biases": (ROWS, 2)},
        {"bits": 6, "group_size": 64},
    ),
}
UNCOUNTABLE = {
    "exl3": ({"trellis": ("int16", (8, 1, 64)), "suh": (COLUMNS,)}, {"quant_method": "exl3"}),
    "new method": ({"indices": ("int32", (ROWS, 4))}, {"quant_method": "new"}),
    "no config": ({"qweight": ("int32", (16, ROWS)), "scales": (4, ROWS)}, {}),
}


def test_every_writer_counts_as_its_decoded_weights_do():
    found, expected = {}, {}
    for plain in shared("quant/golden").glob("*/expected.safetensors"):
        case = plain.parent
        with safe_open(plain, "numpy") as file:
            shapes = [file.get_slice(name).get_shape() for name in file.keys()]  # noqa: SIM118
        expected[case.name] = sum(map(math.prod, shapes))
        found[case.name] = inspect_model(next(case.glob("*.gguf"), case)).total_params
    assert found == expected != {}


def inspect_layer(folder, parts, settings):
    tensors = {f"fc.{leaf}": spec for leaf, spec in parts.items()} | {"fc.bias": (ROWS,)}
    return inspect_model(write_model(folder, tensors, {"quantization_config": settings}))


@pytest.mark.parametrize("case", COUNTABLE)
def test_packed_weights_count_unpacked_and_scales_not_at_all(tmp_path, case):
    report = inspect_layer(tmp_path, *COUNTABLE[case])
    assert report.total_params == ROWS * COLUMNS + ROWS
    (scheme,) = report.schemes
    assert scheme.nbytes + report.quant_scale_bytes + 2 * ROWS == report.total_bytes


@pytest.mark.parametrize("case", UNCOUNTABLE)
def test_an_unknown_packing_has_exact_bytes_and_no_count(tmp_path, case):
    report = inspect_layer(tmp_path, *UNCOUNTABLE[case])
    data = (tmp_path / "model.safetensors").read_bytes()
    assert report.total_bytes == len(data) - 8 - int.from_bytes(data[:8], "little")
    assert report.total_params is report.active_params is report.quant_scale_bytes is None
    assert "Parameters  unknown" in str(report)


def test_a_shape_that_the_headers_imply_is_not_read(tmp_path, monkeypatch):
    monkeypatch.delattr(StoredTensor, "read_bytes")
    monkeypatch.setattr(StoredTensor, "read", None)
    report = inspect_layer(tmp_path, *GROUPED)
    assert [scheme.name for scheme in report.schemes] == [
        "compressed-tensors: int4 in groups of 32"
    ]


def test_a_corrupt_marker_is_named_as_dequantize_names_it(tmp_path):
    tensors = {
        "a.weight": ("int8", (4, 8)),
        "a.weight_scale": (1,),
        "a.comfy_quant": ("uint8", (9,)),
    }
    report = inspect_model(write_model(tmp_path, tensors))
    assert "marker 'a.comfy_quant' is not valid JSON" in report.notes[0]


def test_a_setting_in_quotes_is_read_and_one_of_the_wrong_type_is_named(tmp_path):
    config = {"hidden_size": "8", "num_attention_heads": 2.0, "max_position_embeddings": "long"}
    report = inspect_model(write_model(tmp_path, {"a.weight": (8, 8)}, config))
    assert (report.hidden_size, report.attention_heads, report.max_context) == (8, 2, None)
    assert "max_position_embeddings must be a whole number" in report.notes[-1]
