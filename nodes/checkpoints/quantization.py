"""Nodes that dequantize and quantize checkpoints. Both give lazy views."""

from __future__ import annotations

import comfy.model_management as memory
import torch
from comfy_api.latest import io

from ...core.errors import WeightsmithError
from ...core.sizes import DEFAULT_MEMORY_BYTES, MIB
from ...core.text import quoted
from ...formats.targets.formats import FORMATS, MAX_GROUP_SIZE
from ...formats.targets.plain import OUTPUT_DTYPES
from ..host.feedback import checkpoint_and_report, node_progress
from ..host.folders import checkpoint_roots, find_weights, fingerprint
from ..host.schema import advanced, choice, integer, schema, text
from .links import CheckpointLink, CheckpointType

CATEGORY = "weightsmith/quantization"


class Dequantize(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithDequantize",
            display_name="Dequantize (Weightsmith)",
            category=CATEGORY,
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
            outputs=_outputs("The plain weights, decoded when they are read."),
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, config: str | None = "", **_: object) -> str:
        return fingerprint(find_weights(checkpoint_roots(), (config or "").strip()))

    @classmethod
    def execute(
        cls,
        checkpoint: CheckpointLink,
        dtype: str = "auto",
        ignore: str = "",
        config: str = "",
        device: str = "auto",
        max_memory_mib: int = DEFAULT_MEMORY_BYTES // MIB,
    ) -> io.NodeOutput:
        from ...convert.dequantize import dequantize

        config_path = find_weights(checkpoint_roots(), config.strip())
        if config.strip() and config_path is None:
            raise WeightsmithError(
                f"{quoted(config)} is not in ComfyUI's model or input folders.", "Put it there."
            )
        plain, report = dequantize(
            checkpoint.value,
            dtype=dtype,
            device=_device(device),
            config=config_path,
            ignore=ignore.split(),
            max_memory=max_memory_mib * MIB,
        )
        return checkpoint_and_report(plain, report)


class Quantize(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithQuantize",
            display_name="Quantize (Weightsmith)",
            category=CATEGORY,
            description="Round the weights to a smaller format, and measure each layer's error.",
            search_aliases=["fp8", "int8", "int4", "compress model"],
            inputs=[
                CheckpointType.Input("checkpoint", tooltip="Plain or already quantized."),
                io.Combo.Input(
                    "format",
                    options=list(FORMATS),
                    default="comfy-fp8",
                    tooltip="comfy-fp8 is for ComfyUI; the others for transformers and vLLM.",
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
                        "include", "Layers to quantize that are normally kept in full precision"
                    )
                ),
                *_device_inputs(),
            ],
            outputs=_outputs("The quantized weights, rounded when they are read."),
            is_output_node=True,
        )

    @classmethod
    def execute(
        cls,
        checkpoint: CheckpointLink,
        format: str,
        group_size: int = 0,
        ignore: str = "",
        include: str = "",
        device: str = "auto",
        max_memory_mib: int = DEFAULT_MEMORY_BYTES // MIB,
    ) -> io.NodeOutput:
        from ...convert.quantize import quantize

        quantized, quantizer = quantize(
            checkpoint.value,
            format,
            group_size=group_size or None,
            ignore=ignore.split(),
            include=include.split(),
            device=_device(device),
            max_memory=max_memory_mib * MIB,
        )
        report = quantizer.report(node_progress())
        return checkpoint_and_report(quantized, report)


def _layers_input(name: str, meaning: str) -> io.Input:
    tooltip = f"{meaning}, with spaces between: exact names, or re: and a pattern."
    return text(name, "", tooltip)


def _device_inputs() -> list[io.Input]:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [
        advanced(
            choice(
                "device",
                "auto",
                ["auto", "cpu", *gpus],
                "Where the arithmetic runs. auto is ComfyUI's device.",
            )
        ),
        advanced(
            integer(
                "max_memory_mib",
                DEFAULT_MEMORY_BYTES // MIB,
                1,
                MIB,
                "The most memory that the work takes on that device, in MiB.",
            )
        ),
    ]


def _outputs(tooltip: str) -> list[io.Output]:
    return [
        CheckpointType.Output("checkpoint", tooltip=tooltip),
        io.String.Output("report", tooltip="What was done to which layers."),
    ]


def _device(choice: str) -> torch.device | str:
    device: torch.device = memory.get_torch_device()
    return device if choice == "auto" else choice
