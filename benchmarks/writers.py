"""A random weight in each quantized format, and the decoder of the library that writes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module

import torch
from torch import Tensor

from weightsmith.core.ggml import GGUF_TYPES
from weightsmith.core.scheme import WHOLE, Scheme

SIDE = 4096
SHAPE = (SIDE, SIDE)
BF16 = torch.bfloat16
PER_ROW = (1, WHOLE)
NESTED_OFFSET = 0.03125

Parts = Mapping[str, Tensor]
Decoder = Callable[[], Tensor]


@dataclass(frozen=True)
class Sample:
    name: str
    library: str
    """The writer, under its name on PyPI."""
    scheme: Scheme
    parts: Parts
    peer: Callable[[Parts], Decoder] | None
    """Sets up the writer's decoder, if it has one for the CPU."""
    shape: tuple[int, ...] = SHAPE


def samples() -> Iterator[Sample]:
    torch.manual_seed(0)
    for writer in (compressed_tensors, transformers, comfy, gptq, awq, bnb, modelopt, gguf):
        yield from writer()


def noise(rows: int, columns: int, dtype: torch.dtype = torch.uint8) -> Tensor:
    return torch.randint(256, (rows, columns * dtype.itemsize), dtype=torch.uint8).view(dtype)


def e4m3(*shape: int) -> Tensor:
    """Every finite code is as likely as any other."""
    codes = torch.randint(254, shape, dtype=torch.uint8)
    return (codes + (codes >= 0x7F)).view(torch.float8_e4m3fn)


def e8m0(*shape: int) -> Tensor:
    return torch.randint(118, 124, shape, dtype=torch.uint8)


def scales(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return (0.01 + 0.01 * torch.rand(shape)).to(dtype)


def e4m3_scales(group_size: int) -> Tensor:
    return (4 + 8 * torch.rand(SIDE, SIDE // group_size)).to(torch.float8_e4m3fn)


def compressed_tensors() -> Iterator[Sample]:
    stored_names = {"scales": "scale", "zeros": "zero_point", "divisor": "global_scale"}

    def sample(name: str, format: str, scheme: Scheme, parts: Parts, **weights: object) -> Sample:
        def peer(parts: Parts) -> Decoder:
            config = import_module("compressed_tensors.quantization")
            base = import_module("compressed_tensors.compressors").BaseCompressor
            arguments = config.QuantizationArgs(num_bits=scheme.bits, **weights)
            group = config.QuantizationScheme(targets=["Linear"], weights=arguments)
            state = {
                f"weight_{stored_names[role]}": parts[role] for role in stored_names & parts.keys()
            }
            state["weight_packed" if "pack" in format else "weight"] = parts["codes"]
            state["weight_shape"] = torch.tensor(SHAPE)
            compressor = base.get_value_from_registry(format)
            return lambda: compressor.decompress(state, group)["weight"]

        return Sample(f"compressed-tensors {name}", "compressed-tensors", scheme, parts, peer)

    by_group = scales(SIDE, SIDE // 128, dtype=BF16)
    for bits in (3, 4, 8):
        scheme = Scheme("unsigned", bits, group=(1, 128), bias=1 << bits - 1)
        parts = {"codes": noise(SIDE, SIDE * bits // 32, torch.int32), "scales": by_group}
        yield sample(f"int{bits}", "pack-quantized", scheme, parts, group_size=128)

    scheme = Scheme("unsigned", 4, group=(1, 128), bias=8, zero_layout="down")
    parts = {"codes": noise(SIDE, SIDE // 8, torch.int32), "scales": by_group}
    parts["zeros"] = noise(SIDE // 8, SIDE // 128, torch.int32)
    yield sample("int4, zeros", "pack-quantized", scheme, parts, group_size=128, symmetric=False)

    parts = {"codes": noise(*SHAPE, torch.int8), "scales": scales(SIDE, 1, dtype=BF16)}
    scheme = Scheme("signed", 8, group=PER_ROW)
    yield sample("W8A8", "int-quantized", scheme, parts, strategy="channel")

    scheme, parts = Scheme("e4m3", 8, group=PER_ROW), {**parts, "codes": e4m3(*SHAPE)}
    yield sample("FP8", "float-quantized", scheme, parts, type="float", strategy="channel")

    scheme = Scheme("e2m1", 4, group=(1, 16), scale_type="e4m3")
    parts = {"codes": noise(SIDE, SIDE // 2), "scales": e4m3_scales(16), "divisor": 1 / scales(1)}
    weights = {"type": "float", "strategy": "tensor_group", "group_size": 16}
    yield sample("NVFP4", "nvfp4-pack-quantized", scheme, parts, **weights)

    scheme = Scheme("e2m1", 4, group=(1, 32), scale_type="e8m0")
    parts = {"codes": noise(SIDE, SIDE // 2), "scales": e8m0(SIDE, SIDE // 32)}
    yield sample("MXFP4", "mxfp4-pack-quantized", scheme, parts, type="float", group_size=32)

    scheme = Scheme("e4m3", 8, group=(1, 32), scale_type="e8m0")
    parts = {**parts, "codes": e4m3(*SHAPE)}
    yield sample("MXFP8", "mxfp8-quantized", scheme, parts, type="float", group_size=32)


def transformers() -> Iterator[Sample]:
    def fp8(parts: Parts) -> Decoder:
        operation = import_module("transformers.integrations.finegrained_fp8").Fp8Dequantize(None)
        state = {"weight": parts["codes"], "weight_scale_inv": parts["scales"]}
        return lambda: operation.convert(state)["weight"]

    def mxfp4(parts: Parts) -> Decoder:
        convert = import_module("transformers.integrations.mxfp4").convert_moe_packed_tensors
        return partial(convert, parts["codes"], parts["scales"])

    parts = {"codes": e4m3(*SHAPE), "scales": scales(SIDE // 128, SIDE // 128)}
    yield Sample(
        "fine-grained FP8", "transformers", Scheme("e4m3", 8, group=(128, 128)), parts, fp8
    )

    scheme = Scheme("e2m1", 4, group=(1, 32), scale_type="e8m0", transposed=True)
    codes = noise(SIDE, SIDE // 2).view(1, SIDE, -1, 16)
    parts = {"codes": codes, "scales": e8m0(1, SIDE, SIDE // 32)}
    yield Sample("gpt-oss MXFP4", "transformers", scheme, parts, mxfp4, (1, *SHAPE))


def comfy() -> Iterator[Sample]:
    def sample(name: str, layout: str, scheme: Scheme, parts: Parts, **fields: object) -> Sample:
        def peer(parts: Parts) -> Decoder:
            kind = import_module("comfy_kitchen.tensor.base").get_layout_class(layout)
            own = {"scale": parts["scales"], **fields}
            params = kind.Params(orig_dtype=BF16, orig_shape=SHAPE, **own)
            return partial(kind.dequantize, parts["codes"], params)

        return Sample(f"ComfyUI {name}", "comfy-kitchen", scheme, parts, peer)

    parts = {"codes": e4m3(*SHAPE), "scales": scales()}
    yield sample("FP8", "TensorCoreFP8Layout", Scheme("e4m3", 8), parts)

    scheme = Scheme("e2m1", 4, "high_first", (1, 16), scale_type="e4m3", scale_layout="swizzled")
    parts = {"codes": noise(SIDE, SIDE // 2), "scales": e4m3_scales(16), "factor": scales()}
    fields = {"scale": parts["factor"], "block_scale": parts["scales"]}
    yield sample("NVFP4", "TensorCoreNVFP4Layout", scheme, parts, **fields)

    scheme = Scheme("e4m3", 8, group=(1, 32), scale_type="e8m0", scale_layout="swizzled")
    parts = {"codes": e4m3(*SHAPE), "scales": e8m0(SIDE, SIDE // 32).view(torch.float8_e8m0fnu)}
    yield sample("MXFP8", "TensorCoreMXFP8Layout", scheme, parts)

    parts = {"codes": noise(*SHAPE, torch.int8), "scales": scales(SIDE, 1)}
    yield sample("int8", "TensorWiseINT8Layout", Scheme("signed", 8, group=PER_ROW), parts)
    scheme = Scheme("signed", 8, group=PER_ROW, rotation=256)
    yield sample("int8, rotated", "TensorWiseINT8Layout", scheme, parts, convrot=True)

    scheme = Scheme("signed", 4, group=PER_ROW, rotation=256)
    parts = {"codes": noise(SIDE, SIDE // 2, torch.int8), "scales": scales(SIDE)}
    yield sample("W4A4", "TensorCoreConvRotW4A4Layout", scheme, parts)

    scheme = Scheme("table", 4, group=(1, 16), scale_type="e4m3", rotation=256)
    parts = {**parts, "scales": e4m3_scales(16), "row_scales": scales(SIDE)}
    table, rows = torch.linspace(-9, 9, 16), {"s_channel": parts["row_scales"]}
    with_table = {**parts, "table": table}
    yield sample("W4A8", "AsymW4A8Int8Layout", scheme, with_table, codebook=table, **rows)

    scheme = Scheme("unsigned", 6, "planes", (1, 16), 32, scale_type="e4m3", rotation=256)
    parts = {**parts, "codes": noise(SIDE, SIDE * 3 // 4, torch.int8)}
    yield sample("W6A8", "AsymW4A8Int8Layout", scheme, parts, **rows)

    scheme = Scheme("unsigned", 4, group=(1, 64), bias=8, scale_layout="columns")
    parts = {role: scales(SIDE // 64, SIDE, dtype=BF16) for role in ("scales", "offsets")}
    parts["codes"] = noise(SIDE, SIDE // 2, torch.int8)
    yield sample("AWQ", "TensorCoreAWQW4A16Layout", scheme, parts, zeros=parts["offsets"])


def gptq() -> Iterator[Sample]:
    def peer(parts: Parts, bits: int, desc_act: bool) -> Decoder:
        linear = import_module("gptqmodel.nn_modules.qlinear.torch").TorchLinear
        layer = linear(bits, 128, False, desc_act, SIDE, SIDE).eval()
        layer.qweight, layer.qzeros = parts["codes"], parts["zeros"]
        layer.scales, layer.g_idx = parts["scales"], parts["group_index"]
        layer.post_init()
        return lambda: layer.dequantize_weight().T

    for bits, desc_act in ((2, False), (3, False), (4, False), (4, True), (8, False)):
        columns = torch.randperm(SIDE) if desc_act else torch.arange(SIDE)
        parts = {
            "codes": noise(SIDE * bits // 32, SIDE, torch.int32),
            "zeros": noise(SIDE // 128, SIDE * bits // 32, torch.int32),
            "scales": scales(SIDE // 128, SIDE, dtype=torch.float16),
            "group_index": columns.int() // 128,
        }
        name = f"GPTQ int{bits}{', desc_act' if desc_act else ''}"
        scheme = Scheme(
            "unsigned", bits, "columns", (1, 128), scale_layout="columns", zero_layout="across"
        )
        yield Sample(name, "gptqmodel", scheme, parts, partial(peer, bits=bits, desc_act=desc_act))


def awq() -> Iterator[Sample]:
    def peer(parts: Parts) -> Decoder:
        decode = import_module("awq.utils.packing_utils").dequantize_gemm
        return lambda: decode(parts["codes"], parts["zeros"], parts["scales"], 4, 128).T

    scheme = Scheme("unsigned", 4, "awq", (1, 128), scale_layout="columns", zero_layout="awq")
    parts = {
        "codes": noise(SIDE, SIDE // 8, torch.int32),
        "zeros": noise(SIDE // 128, SIDE // 8, torch.int32),
        "scales": scales(SIDE // 128, SIDE, dtype=torch.float16),
    }
    yield Sample("AWQ gemm", "autoawq", scheme, parts, peer)

    scheme = Scheme("unsigned", 4, group=(1, 128), zero_layout="rows")
    parts = {**parts, "zeros": noise(SIDE, SIDE // 1024, torch.int32)}
    parts["scales"] = scales(SIDE, SIDE // 128, dtype=torch.float16)
    yield Sample("AWQ gemv", "autoawq", scheme, parts, None)


def bnb() -> Iterator[Sample]:
    def four_bits(parts: Parts, kind: str) -> Decoder:
        library = import_module("bitsandbytes.functional")
        state = library.QuantState(
            parts["scales"], torch.Size(SHAPE), parts["table"], 64, kind, BF16
        )
        if "nested_table" in parts:
            state.nested, state.offset = True, torch.tensor(NESTED_OFFSET)
            state.state2 = library.QuantState(
                parts["nested_scales"], None, parts["nested_table"], 256, dtype=torch.float32
            )
        return partial(library.dequantize_4bit, parts["codes"], state)

    def eight_bits(parts: Parts) -> Decoder:
        decode = import_module("bitsandbytes.functional").int8_vectorwise_dequant
        return partial(decode, parts["codes"], parts["scales"])

    # NF4 is quantiles of the normal distribution, seven below zero and eight above.
    below, above = (torch.special.ndtri(torch.linspace(0.9677083, 0.5, n)) for n in (8, 9))
    nf4 = torch.cat([-below[:-1], above.flip(0)]) / above[0]
    fp4 = torch.tensor([0, 0.0625, 8, 12, 4, 6, 2, 3]) / 12
    scheme = Scheme("table", 4, "high_first", (1, 64), scale_layout="flat")
    for kind, table in (("nf4", nf4), ("fp4", torch.cat([fp4, -fp4]))):
        count = SIDE * SIDE
        parts = {"codes": noise(count // 2, 1), "scales": scales(count // 64), "table": table}
        peer = partial(four_bits, kind=kind)
        yield Sample(f"bitsandbytes {kind.upper()}", "bitsandbytes", scheme, parts, peer)

    parts = {**parts, "table": nf4, "scales": noise(count // 64, 1).flatten()}
    parts |= {
        "nested_table": torch.linspace(-1, 1, 256),
        "nested_scales": scales(count // 64 // 256),
    }
    scheme = replace(scheme, nested_group=256, nested_offset=NESTED_OFFSET)
    peer = partial(four_bits, kind="nf4")
    yield Sample("bitsandbytes NF4, nested", "bitsandbytes", scheme, parts, peer)

    scheme = Scheme("signed", 8, group=PER_ROW, multiplier=1 / 127)
    parts = {"codes": noise(*SHAPE, torch.int8), "scales": scales(SIDE)}
    yield Sample("bitsandbytes int8", "bitsandbytes", scheme, parts, eight_bits)


def modelopt() -> Iterator[Sample]:
    def peer(parts: Parts, kind: str, **options: object) -> Decoder:
        stored = getattr(import_module("modelopt.torch.quantization.qtensor"), kind)
        weight = stored(torch.Size(SHAPE), BF16, parts["codes"])
        return partial(weight.dequantize, scale=parts["scales"], **options)

    parts = {"codes": e4m3(*SHAPE), "scales": scales()}
    fp8 = partial(peer, kind="FP8QTensor")
    yield Sample("ModelOpt FP8", "nvidia-modelopt", Scheme("e4m3", 8), parts, fp8)

    scheme = Scheme("e2m1", 4, group=(1, 16), scale_type="e4m3")
    parts = {"codes": noise(SIDE, SIDE // 2), "scales": e4m3_scales(16), "factor": scales()}
    nvfp4 = partial(peer, kind="NVFP4QTensor", double_scale=parts["factor"], block_sizes={-1: 16})
    yield Sample("ModelOpt NVFP4", "nvidia-modelopt", scheme, parts, nvfp4)


def gguf() -> Iterator[Sample]:
    def peer(parts: Parts, name: str) -> Decoder:
        library = import_module("gguf")
        data, kind = parts["codes"].numpy(), library.GGMLQuantizationType[name]
        return lambda: torch.from_numpy(library.dequantize(data, kind))

    for name, block in GGUF_TYPES.items():
        blocks = noise(SIDE * SIDE // block.values, block.nbytes)
        if name == "MXFP4":
            blocks[:, 0] = e8m0(len(blocks))
        for factor in (block.scale, block.offset):
            if factor.half:  # its top four bits make it a small positive number
                top = factor.half[-1]
                byte = (top.starts(1)[0] + top.bits - 1) // 8
                blocks[:, byte] = blocks[:, byte] & 0x0F | 0x20
        parts = {"codes": blocks.view(SIDE, -1)}
        yield Sample(
            f"GGUF {name}", "gguf", Scheme.of_blocks(name), parts, partial(peer, name=name)
        )
