"""Nodes that dequantize and quantize checkpoints. Both give lazy views."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from comfy_api.latest import io

from ...core.sizes import DEFAULT_MEMORY_BYTES, MIB, parse_size
from ...formats.targets.formats import MAX_GROUP_SIZE
from ...formats.targets.gguf import ALL_FORMATS
from ...formats.targets.plain import OUTPUT_DTYPES
from ..host.devices import Notes, for_pieces
from ..host.feedback import node_progress
from ..host.folders import find_file, fingerprint, require_file
from ..host.schema import advanced, choice, integer, text
from ..host.shapes import with_network_shapes
from .links import CheckpointLink, CheckpointType, changed, changed_outputs, quantization_schema

DEFAULT_MIB = DEFAULT_MEMORY_BYTES // MIB
REPORT_TIP = "What was done to which layers."


class Dequantize(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return quantization_schema(
            node_id="WeightsmithDequantize",
            display_name="Dequantize (Weightsmith)",
            description="Turn FP8, GGUF, NF4, GPTQ, AWQ, NVFP4 and others back into plain weights.",
            search_aliases=["GGUF to safetensors", "fp8 to bf16", "upcast", "unquantize"],
            inputs=[
                CheckpointType.Input("checkpoint", tooltip="A quantized checkpoint."),
                choice(
                    "dtype",
                    "auto",
                    OUTPUT_DTYPES,
                    "The type of the decoded weights. auto is the model's own.",
                ),
                _layers_input("ignore", "Layers to leave quantized"),
                advanced(
                    text(
                        "config",
                        "",
                        "A JSON file to override the quantization config: input/my.json.",
                    )
                ),
                *_device_inputs(),
            ],
            outputs=changed_outputs("The plain weights, decoded when they are read.", REPORT_TIP),
        )

    @classmethod
    def fingerprint_inputs(cls, config: str | None = "", **_: object) -> str:
        return fingerprint(find_file((config or "").strip()))

    @classmethod
    def execute(
        cls, checkpoint: CheckpointLink, dtype: str = "auto", config: str = "", **shared: Any
    ) -> io.NodeOutput:
        from ...convert.dequantize import dequantize

        file = require_file(config.strip()) if config.strip() else None
        work, notes = _work("dequantize", **shared)
        source = with_network_shapes(checkpoint.value)
        plain, report = dequantize(source, dtype=dtype, config=file, **work)
        return changed(plain, replace(report, notes=report.notes + notes))


class Quantize(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return quantization_schema(
            node_id="WeightsmithQuantize",
            display_name="Quantize (Weightsmith)",
            description="Round the weights to a smaller format, and measure each layer's error.",
            search_aliases=["fp8", "int8", "int4", "GGUF", "Q4_K", "compress model"],
            inputs=[
                CheckpointType.Input("checkpoint", tooltip="Plain or already quantized."),
                io.Combo.Input(
                    "format",
                    options=list(ALL_FORMATS),
                    default="comfy-fp8",
                    tooltip="comfy and gguf formats are for ComfyUI; the others for transformers "
                    "and vLLM. gguf-fit takes a size.",
                ),
                advanced(
                    integer(
                        "group_size",
                        0,
                        0,
                        MAX_GROUP_SIZE,
                        "How many columns share a scale. 0 is the largest that fits.",
                    )
                ),
                _layers_input("ignore", "Layers to keep in full precision"),
                advanced(
                    _layers_input(
                        "include", "Layers to quantize that are normally kept, such as modulation"
                    )
                ),
                *_device_inputs(),
                text("size", "", "For gguf-fit: the most that the file may take, such as 10GB."),
            ],
            outputs=changed_outputs(
                "The quantized weights, rounded when they are read.", REPORT_TIP
            ),
        )

    @classmethod
    def execute(
        cls,
        checkpoint: CheckpointLink,
        format: str,
        include: str = "",
        size: str = "",
        **shared: Any,
    ) -> io.NodeOutput:
        from ...convert.quantize import quantize
        from ..host.scale_check import misloaded_weights

        group_size = shared.pop("group_size", 0) or None
        work, notes = _work("quantize", **shared)
        quantized, quantizer = quantize(
            with_network_shapes(checkpoint.value),
            format,
            group_size=group_size,
            include=include.split(),
            size=parse_size(size) if size.strip() else None,
            progress=node_progress(),
            host_check=misloaded_weights,
            **work,
        )
        report = quantizer.report(node_progress())
        return changed(quantized, replace(report, notes=report.notes + notes))


def _layers_input(name: str, meaning: str) -> io.Input:
    tooltip = f"{meaning}, with spaces between: exact names, or re: and a pattern."
    return text(name, "", tooltip)


def _device_inputs() -> list[io.Input]:
    devices = ["auto", "cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    where = "Where the arithmetic runs. auto is ComfyUI's device."
    limit = "The most memory that the work takes on that device, in MiB."
    return [
        advanced(choice("device", "auto", devices, where)),
        advanced(integer("max_memory_mib", DEFAULT_MIB, 1, MIB, limit)),
    ]


def _work(
    job: str, ignore: str = "", device: str = "auto", max_memory_mib: int = DEFAULT_MIB
) -> tuple[dict[str, Any], Notes]:
    """Turn the inputs that both nodes have into the library's arguments."""
    place, most_bytes, notes = for_pieces(device, max_memory_mib * MIB, job)
    return {"ignore": ignore.split(), "device": place, "max_memory": most_bytes}, notes
