import json
import re
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from weightsmith.core.errors import SchemeError, WeightsmithError
from weightsmith.formats.dialects.detection import detect
from weightsmith.loaders.opening import open_checkpoint
from weightsmith.tests.formats.dialects.inputs import (
    assert_decodes,
    checkpoint,
    decoded,
    fp8,
    lazy,
    module,
)
from weightsmith.tests.support import shared

FP8 = {"quant_method": "fp8", "weight_block_size": [4, 4]}
CASES = [
    "awq_gemm",
    "awq_gemv",
    "bnb_int8",
    "bnb_nf4_double",
    "comfy_awq_w4a16",
    "comfy_mxfp8",
    "comfy_nvfp4",
    "comfy_w6a8",
    "ct_int4_actorder",
    "ct_int4_group_asym",
    "ct_mixed",
    "fp8_block_experts",
    "gptoss_mxfp4",
    "gptq_4bit_desc_act_v1",
    "modelopt_fp8",
    "modelopt_nvfp4",
]


def golden(case):
    folder = shared(f"quant/golden/{case}")
    return folder if (folder / "config.json").exists() else next(folder.glob("model.*"))


def layers(*names):
    tensors = {}
    for name in names:
        tensors |= module(name, weight=fp8(4, 8), weight_scale_inv=torch.rand(1, 2))
    return tensors


def names_of(found):
    return [weight.module for weight in found.weights]


@pytest.mark.parametrize("case", CASES)
def test_a_missing_or_misshapen_part_is_refused_by_layer(case):
    source = open_checkpoint(golden(case))
    for weight in {weight.scheme: weight for weight in detect(source).weights}.values():
        for role, name in weight.parts.items():
            part = source[name]
            changes = [torch.zeros(part.shape, dtype=torch.bool)]
            if role != "codes":
                changes.append(part.flatten().repeat(7))
            damaged = [replace(source, tensors={**source.tensors, name: lazy(c)}) for c in changes]
            for broken in (source.without({name}), *damaged):
                with pytest.raises(SchemeError, match=re.escape(weight.module)):
                    detect(broken)


@pytest.mark.parametrize("case", ["awq_gemm", "ct_nvfp4", "ct_w8a8_tensor_asym", "modelopt_nvfp4"])
def test_no_config_is_refused(case):
    bare = replace(open_checkpoint(golden(case)), config={}, side_files=())
    with pytest.raises(SchemeError, match="the config argument"):
        detect(bare)


@pytest.mark.parametrize(
    ("quantization", "named"),
    [
        ({"quant_method": "hqq"}, "hqq"),
        ({"quant_method": "awq", "version": "GEMV_FAST"}, "gemv_fast"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "marlin"),
        ({"quant_method": "gptq", "format": "gptq_p"}, "gptq_p"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "W4A8_AWQ"),
        ({"quant_method": "fp8", "weight_scale_semantics": "inverse"}, "GPTQModel's FP8"),
    ],
)
def test_a_scheme_that_is_not_served_is_named_with_those_that_are(quantization, named):
    with pytest.raises(SchemeError, match=f"{named}.*not supported.*compressed-tensors.*GGUF"):
        detect(checkpoint({}, quantization))


@pytest.mark.parametrize(
    "tensors",
    [
        module(W_q=torch.ones(2, 2, dtype=torch.uint8)),
        module(weight=torch.ones(2, 2, dtype=torch.uint32), scales=torch.ones(2, 1)),
        module(weight=fp8(2, 2), scale_input=torch.ones(())),
        module("layer.experts", down_proj=torch.ones(2, 2, 2, dtype=torch.int8)),
        module("layer.mlp1_weight", blocks=torch.ones(2, 2, 1, 16, dtype=torch.uint8)),
    ],
)
def test_codes_never_pass_as_plain(tensors):
    with pytest.raises(SchemeError, match="'layer"):
        detect(checkpoint(tensors))


def test_scale_in_a_name_proves_nothing():
    names = ("logit_scale", "norm.scale", "attn.k_scale", "moe.experts.per_expert_scale")
    assert detect(checkpoint(dict.fromkeys(names, torch.ones(2)))).plain == names


@pytest.mark.parametrize("config", [FP8, {"quantization_config": FP8}])
@pytest.mark.parametrize("own", [None, {**FP8, "weight_block_size": [2, 2]}, {"quant_method": "x"}])
def test_the_users_config_wins(own, config):
    tensors = layers("layer")
    scales = tensors["layer.weight_scale_inv"].repeat_interleave(4, 1)
    weight = tensors["layer.weight"].float() * scales
    assert_decodes(checkpoint(tensors, own), weight, config=config)


def test_the_users_ignore_list_adds_to_the_checkpoints():
    tensors = layers("a", "b") | module("cast", weight=fp8(2, 2))
    found = detect(checkpoint(tensors, {**FP8, "ignore": ["cast"]}), {"ignore": ["b"]})
    assert names_of(found) == ["a", "cast"]
    assert found.left_quantized == ("b.weight_scale_inv",)


@pytest.mark.parametrize(
    ("pattern", "rest"),
    [
        ("h.1", ["h.10", "x.h.1"]),
        ("h.1.weight", ["h.10", "x.h.1"]),
        (r"re:h\.1", ["x.h.1"]),
        (r"re:.*h\.1$", ["h.10"]),
        ("h", ["h.1", "h.10", "x.h.1"]),
    ],
)
def test_ignore_is_exact_or_anchored_at_the_start(pattern, rest):
    found = detect(checkpoint(layers("h.1", "h.10", "x.h.1"), FP8), ignore=[pattern])
    assert names_of(found) == rest
    assert found.unused_patterns == ((pattern,) if len(rest) == 3 else ())


def test_an_ignored_layer_is_untouched_even_if_it_is_broken():
    tensors = layers("a") | module("b", weight=fp8(4, 8), weight_scale_inv=torch.rand(7))
    out = decoded(checkpoint(tensors, FP8), ignore=["b"])
    assert set(out) == {"a.weight", "b.weight", "b.weight_scale_inv"}
    assert out["b.weight"].dtype == torch.float8_e4m3fn


def test_a_bad_expression_is_reported():
    with pytest.raises(WeightsmithError, match="not a regular expression"):
        detect(checkpoint(layers("a"), FP8), ignore=["re:("])


def test_a_side_file_may_name_its_own_method(tmp_path):
    path = tmp_path / "quantize_config.json"
    path.write_text(json.dumps({"method": "awq"}))
    assert detect(replace(checkpoint({}), side_files=(path,))).settings.method == "awq"


def test_detection_imports_no_torch():
    script = """
import sys
from weightsmith.formats.dialects.detection import detect
from weightsmith.loaders.opening import open_checkpoint
assert all(detect(open_checkpoint(path)).weights for path in sys.argv[1:])
assert "torch" not in sys.modules
"""
    paths = map(golden, (*CASES, "gguf_k_quants", "gptq_4bit_sym_v1"))
    subprocess.run([sys.executable, "-I", "-c", script, *paths], check=True)
