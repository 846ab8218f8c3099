"""Expected figures come from NumPy in float64, and decoded values from each format's decoder."""

import json
import tracemalloc
from dataclasses import replace

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from weightsmith import SchemeError, compare, open_checkpoint, quantize, save_folder
from weightsmith.convert.compare import decoded, runs
from weightsmith.tests.gguf_files import gguf_writer
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.support import shared

NAN, INF = float("nan"), float("inf")


@pytest.fixture
def saved(tmp_path):
    def save(tensors, suffix=".safetensors"):
        path = tmp_path / f"{len([*tmp_path.iterdir()])}{suffix}"
        own = {name: tensor.clone() for name, tensor in tensors.items()}
        torch.save(own, path) if suffix == ".pth" else save_file(own, path)
        return open_checkpoint(path)

    torch.manual_seed(0)
    return save


def model(seed=0, layers=3):
    random = torch.Generator().manual_seed(seed + 1)
    tensors = {}
    for layer in range(layers):
        tensors[f"blocks.{layer}.fc.weight"] = torch.randn(256, 256, generator=random) * 0.02
        tensors[f"blocks.{layer}.fc.bias"] = torch.zeros(256)
        tensors[f"blocks.{layer}.norm.weight"] = 1 + torch.randn(256, generator=random) * 0.01
    return tensors


def cast(tensors, *dtypes):
    for dtype in dtypes:
        tensors = {name: tensor.to(dtype) for name, tensor in tensors.items()}
    return tensors


def error(a, b):
    a, b = (x.double().numpy().ravel() for x in (a, b))
    return np.linalg.norm(b - a) / np.linalg.norm(a)


def test_figures_are_numpys_across_containers_and_runs(saved):
    a = {"big": torch.randn(701, 3001).T, "wide": torch.randn(1, 2_200_000), "s": torch.tensor(2.0)}
    b = {name: (t + torch.randn(t.shape) / len(name)).half().contiguous() for name, t in a.items()}
    report = compare(saved(a, ".pth"), saved(b))
    for pair in report.pairs:
        x, y = (side[pair.a.name].double().numpy().ravel() for side in (a, b))
        assert pair.relative_error == pytest.approx(error(a[pair.a.name], b[pair.a.name]), 1e-12)
        assert pair.largest_difference == np.abs(y - x).max()
        assert pair.cosine == pytest.approx(x @ y / np.linalg.norm(x) / np.linalg.norm(y), 1e-12)
        assert pair.changed_values == (x != y).sum()
    errors = [pair.relative_error for pair in report.pairs]
    assert len(errors) == 3
    assert errors == sorted(errors, reverse=True)
    whole = (torch.cat([t.flatten().double() for t in side.values()]) for side in (a, b))
    assert report.relative_error == pytest.approx(error(*whole), 1e-12)


@pytest.mark.parametrize(
    ("dtype", "a", "b", "relative", "largest"),
    [
        (torch.int64, [2**62, 0], [2**62 + 1, 0], 2.0**-62, 1),
        (torch.int64, [-(2**63), 0], [2**63 - 1, 0], 2, 2.0**64),
        (torch.uint64, [2**64 - 1, 0], [2**64 - 2, 0], 2.0**-64, 1),
        (torch.uint8, [255, 0], [0, 0], 1, 255),
        (torch.bool, [True, False], [True, True], 1, 1),
        (torch.complex64, [3j, 4], [-3j, 4], 1.2, 6),
        (torch.float8_e4m3fn, [448, 0], [-448, 0], 2, 896),
        (torch.float8_e8m0fnu, [1, 1], [1, 4], 3 / 2**0.5, 3),
        (torch.float32, [2.0**127] * 2, [2.0**127, -(2.0**127)], 2**0.5, 2.0**128),
        (torch.float32, [2.0**-149, 0], [2.0**-148, 0], 1, 2.0**-149),
        (torch.float64, [3e300, 4e300], [3e300, 0], 0.8, 4e300),
        (torch.float64, [3e-300, 4e-300], [3e-300, 0], 0.8, 4e-300),
        (torch.float32, [0, 0], [0, 5], 1, 5),
        (torch.float32, [16, 0], [17, 0], 1 / 16, 1),
        (torch.float32, [1e-4, 0], [0, 0], 1, float(np.float32(1e-4))),
    ],
)
def test_every_type_and_its_limits(saved, dtype, a, b, relative, largest):
    empty = {"empty": torch.zeros(0, 3)}
    a, b = (saved({"t": torch.tensor(v, dtype=dtype), **empty}, ".pth") for v in (a, b))
    report = compare(a, b)
    (pair,) = report.changed
    assert pair.relative_error == pytest.approx(relative, rel=1e-12, abs=0)
    assert (pair.largest_difference, pair.changed_values) == (largest, 1)
    assert not pair.within_precision
    assert compare(a, a).verdict == "identical"
    json.dumps(report.to_json(), allow_nan=False)


def test_verdicts(saved):
    base, other = model(), model(1)
    tuned = {name: tensor + 0.002 * other[name] for name, tensor in base.items()}
    half, brain = torch.float16, torch.bfloat16
    for a, b, verdict in [
        (cast(base, brain), cast(base, brain, torch.float32), "identical"),
        (cast(base, half), cast(base, brain), "same"),
        (base, cast(base, half, torch.float32), "same"),
        (base, cast(base, torch.float8_e4m3fn), "same"),
        (cast(base, brain), cast(tuned, brain), "fine-tune"),
        (base, cast(tuned, half), "fine-tune"),
        (base, other, "different"),
        (base, {"x": torch.ones(3)}, "different"),
        (base, model(layers=2), "partial"),
    ]:
        assert compare(saved(a), saved(b)).verdict == verdict


@pytest.mark.parametrize("format", ["comfy-fp8", "block-fp8", "ct-int8", "ct-int4"])
def test_quantizing_keeps_the_model_and_does_not_hide_another(saved, tmp_path, format):
    base = saved(model())
    view, _ = quantize(base, format)
    save_folder(view, tmp_path / "small")
    for small in (view, open_checkpoint(tmp_path / "small")):
        report = compare(base, small)
        assert (report.verdict, len(report.changed)) == ("same", 3)
    assert compare(saved(model(1)), small).verdict == "different"


def test_each_format_is_its_own_decoders_values_when_cut_into_bands(monkeypatch):
    monkeypatch.setattr(decoded, "BAND_VALUES", 1024)
    cases = [path for path in shared("quant/golden").iterdir() if path.is_dir()]
    assert len(cases) > 50
    for case in cases:
        expected = case / "expected.safetensors"
        files = [file for file in case.iterdir() if file != expected and file.suffix != ".json"]
        source, *_ = *case.glob("*.index.json"), *files
        report = compare(open_checkpoint(expected), open_checkpoint(source))
        is_exact = not any("rotated" in pair.b.type for pair in report.pairs)
        assert report.verdict == "identical" or (not is_exact and report.verdict == "same"), case
        assert max(pair.relative_error for pair in report.pairs) < 1e-6, case


def test_every_nan_is_listed_and_the_rest_is_still_measured(saved):
    base, bad = model(), model()
    base["mask"] = bad["mask"] = torch.tensor([0, -INF, NAN])
    weight = bad["blocks.1.fc.weight"]
    weight[3, 4], weight[200, 0], weight[9, 9] = NAN, INF, 1
    assert compare(saved(base), saved(base)).verdict == "identical"
    report = compare(saved(base), saved(bad))
    assert report.verdict == "damaged"
    found = {(f.file, f.name): (f.nans, f.infinities, f.first) for f in report.not_finite}
    masks = {(file, "mask"): (1, 1, (1,)) for file in "AB"}
    assert found == {**masks, ("B", "blocks.1.fc.weight"): (1, 1, (3, 4))}
    worst, finite = report.pairs[0], weight.isfinite()
    assert (worst.broken_values, worst.changed_values) == (2, 3)
    assert worst.relative_error == pytest.approx(error(base[worst.a.name][finite], weight[finite]))
    json.dumps(report.to_json(), allow_nan=False)
    assert compare(saved(model())).verdict == "finite"


def test_nans_in_codes_and_scales_of_one_file(saved):
    tensors = {"scaled_fp8": torch.zeros(0, dtype=torch.float8_e4m3fn)}
    for layer, scale in enumerate([1, NAN, INF, 1]):
        codes = torch.ones(32, 32)
        codes[2, 5] = 1 if layer else NAN
        tensors[f"{layer}.weight"] = codes.to(torch.float8_e4m3fn)
        tensors[f"{layer}.scale_weight"] = torch.tensor(float(scale))
    report = compare(saved(tensors | {"3.scale_input": torch.tensor(NAN)}))
    assert report.verdict == "not-finite"
    assert {f.name: (f.nans, f.infinities, f.first) for f in report.not_finite} == {
        "0.weight": (1, 0, (2, 5)),
        "1.weight": (1024, 0, (0, 0)),
        "2.weight": (0, 1024, (0, 0)),
        "3.scale_input": (1, 0, ()),
    }


def test_an_all_in_one_against_its_diffusion_model(saved):
    whole = {f"model.diffusion_model.{name}": tensor for name, tensor in model().items()}
    whole["vae.conv.weight"] = torch.full((999, 999), NAN)
    report = compare(saved(whole, ".pth"), saved(model()))
    assert (report.verdict, report.shared_verdict) == ("partial", "identical")
    assert report.a.unpaired[0].name == report.not_finite[0].name == "vae.conv.weight"
    assert "model.diffusion_model.* -> *: 9 tensors" in str(report)


def test_renames_by_content_and_what_has_no_partner(saved):
    base = model(layers=20)
    names = {name: f"t{index}" for index, name in enumerate(base)}
    renamed = {names[name]: tensor.half() for name, tensor in base.items()}
    a = base | {"gone": torch.randn(256, 256), "grown": torch.ones(4, 2)}
    b = renamed | {"new": torch.randn(256, 256), "grown": torch.ones(5, 2)}
    report = compare(saved(a), saved(b))
    assert {p.a.name: p.b.name for p in report.pairs if p.found_by == "content"} == names
    assert [each.name for each in report.a.unpaired + report.b.unpaired] == ["gone", "new"]
    assert [(p.a.name, p.relative_error) for p in report.misshapen] == [("grown", None)]


def test_a_tied_head_has_a_partner_and_an_untied_one_has_none(saved):
    tied = model() | {"model.embed_tokens.weight": torch.randn(64, 32)}
    twice = saved(tied | {"lm_head.weight": tied["model.embed_tokens.weight"]})
    assert compare(saved(tied), twice).verdict == compare(twice, saved(tied)).verdict == "identical"
    report = compare(saved(tied), saved(tied | {"lm_head.weight": torch.randn(64, 32)}))
    assert [each.name for each in report.b.unpaired] == ["lm_head.weight"]


@pytest.mark.parametrize("is_in_out", [False, True])
def test_fused_experts_against_separate_ones(saved, is_in_out):
    gate, up, down = torch.randn(12, 8, 32), torch.randn(12, 8, 32), torch.randn(12, 32, 8)
    parts = {"gate": gate, "up": up, "down": down}
    separate = {f"m.experts.{e}.{n}_proj.weight": t[e] for n, t in parts.items() for e in range(12)}
    fused = {"m.experts.gate_up_proj": torch.cat([gate, up], 1), "m.experts.down_proj": down}
    fused = {name: (t.mT if is_in_out else t).contiguous() for name, t in fused.items()}
    assert compare(saved(fused), saved(separate)).verdict == "identical"


def test_quantized_fused_experts_against_separate_ones(saved):
    fused, separate = {}, {}
    for leaf, kinds in {"gate_up_proj": ("gate", "up"), "down_proj": ("down",)}.items():
        codes = torch.randn(3, 128 * len(kinds), 128).to(torch.float8_e4m3fn)
        scales = torch.rand(3, len(kinds), 1)
        fused |= {f"m.experts.{leaf}": codes, f"m.experts.{leaf}_scale_inv": scales}
        for expert, matrix in enumerate(codes.float() * scales.repeat_interleave(128, 1)):
            for kind, part in zip(kinds, matrix.split(128), strict=True):
                separate[f"m.experts.{expert}.{kind}_proj.weight"] = part
    section = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    report = compare(
        saved(separate), replace(saved(fused), config={"quantization_config": section})
    )
    assert (report.verdict, len(report.pairs)) == ("identical", 9)
    assert all("fp8" in pair.b.type for pair in report.pairs)


def test_wan_under_diffusers_names(saved):
    time, ffn = torch.randn(8, 8), torch.randn(8, 8)
    theirs = {"condition_embedder.time_proj.weight": time, "blocks.0.ffn.net.2.weight": ffn}
    original = {"time_projection.1.weight": time, "blocks.0.ffn.2.weight": -ffn}
    (pair,) = compare(saved(theirs), saved(original)).changed
    assert (pair.a.name, pair.relative_error) == ("blocks.0.ffn.2.weight", 2)


def test_separate_query_key_and_value_against_fused_ones(saved):
    fused = synthetic.flux()
    separate = saved(synthetic.with_diffusers_names(fused))
    assert compare(separate, saved(fused)).verdict == "identical"
    assert compare(separate, quantize(separate, "gguf-q4_0")[0]).verdict == "same"
    report = compare(saved(fused), quantize(separate, "ct-int4")[0])
    assert report.verdict == "same"
    qkv = next(pair for pair in report.changed if pair.a.name.endswith("img_attn.qkv.weight"))
    assert qkv.b.bytes < qkv.a.bytes / 7


def test_llama_cpps_names_and_order_of_rows(saved, tmp_path):
    names = {"token_embd": "model.embed_tokens", "output_norm": "model.norm"}
    layer = {"attn_norm": "input_layernorm", "ffn_norm": "post_attention_layernorm"}
    layer |= {f"attn_{x}": f"self_attn.{x[0]}_proj" for x in ("q", "k", "v", "output")}
    layer |= {f"ffn_{x}": f"mlp.{x}_proj" for x in ("gate", "up", "down")}
    names |= {f"blk.0.{short}": f"model.layers.0.{long}" for short, long in layer.items()}
    plain, expected, kind = {}, {}, gguf.GGMLQuantizationType.Q4_0
    with gguf_writer(tmp_path / "m.gguf", "llama") as writer:
        writer.add_block_count(1)
        writer.add_context_length(64)
        writer.add_embedding_length(64)
        writer.add_feed_forward_length(64)
        writer.add_head_count(2)
        writer.add_layer_norm_rms_eps(1e-5)
        for short, long in names.items():
            value = plain[f"{long}.weight"] = torch.randn((64,) if "norm" in short else (64, 64))
            if value.ndim == 1:
                writer.add_tensor(f"{short}.weight", value.numpy())
                continue
            if short[-2:] in ("_q", "_k"):
                value = value.view(2, 2, 16, 64).transpose(1, 2).reshape(64, 64)
            blocks = gguf.quantize(value.numpy(), kind)
            writer.add_tensor(f"{short}.weight", blocks, raw_dtype=kind)
            expected[f"{long}.weight"] = error(value, torch.tensor(gguf.dequantize(blocks, kind)))
    report = compare(saved(plain), open_checkpoint(tmp_path / "m.gguf"))
    assert report.verdict == "same"
    assert {p.a.name: p.relative_error for p in report.changed} == pytest.approx(expected, 1e-9)
    assert {(p.b.type, p.b.bytes) for p in report.changed} == {("Q4_0", 64 * 2 * 18)}


def test_an_unknown_scheme_is_compared_only_with_its_like(saved):
    codes = saved({"fc.weight": torch.ones(4, 4, dtype=torch.int8)})
    report = compare(codes, codes)
    assert report.verdict == "identical"
    assert "not decoded" in report.notes[0]
    with pytest.raises(SchemeError, match="part of a quantized layer"):
        compare(saved({"fc.weight": torch.ones(4, 4)}), codes)


def test_a_large_tensor_is_never_held(saved, monkeypatch):
    monkeypatch.setattr(runs, "RUNS_PER_READ", 2)
    large = saved({"row": torch.ones(1, 8 << 20)})
    tracemalloc.start()
    try:
        assert compare(large, large).verdict == "identical"
        assert tracemalloc.get_traced_memory()[1] < large.nbytes / 4
    finally:
        tracemalloc.stop()
