"""Nodes that report: what a model holds, whether it fits, and what ComfyUI holds now."""

from __future__ import annotations

from typing import Any

import comfy.model_management as management
from comfy_api.latest import io

from ...analysis.fit.budget import KV_DTYPES
from ...analysis.fit.hardware import MAX_GPUS
from ...analysis.inspect.figures import DEFAULT_CONTEXT
from ...core.errors import WeightsmithError
from ..host.feedback import always_changed, report_outputs, reported
from ..host.memory import take_snapshot
from ..host.schema import advanced, choice, integer, switch, text
from .links import CheckpointLink, CheckpointType, inspection_schema

MAX_CONTEXT = 1 << 30
UNKNOWN = -1


class Inspect(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inspection_schema(
            node_id="WeightsmithInspect",
            display_name="Inspect (Weightsmith)",
            description="Say what a file is, where it belongs and what it holds, from its headers.",
            search_aliases=[
                "model info",
                "what is this file",
                "LoRA trigger words",
                "metadata",
                "count parameters",
                "model size",
                "tensors",
                "MoE experts",
            ],
            inputs=[
                CheckpointType.Input("checkpoint", tooltip="The model. No weight is read."),
                integer(
                    "context",
                    DEFAULT_CONTEXT,
                    1,
                    MAX_CONTEXT,
                    "The tokens at which to size the KV cache.",
                ),
                advanced(
                    switch(
                        "no_cache",
                        False,
                        "Count again on every run, and leave the cache of reports alone.",
                    )
                ),
            ],
            outputs=[
                *report_outputs(),
                io.Int.Output("total_params", tooltip="Packed weights unpacked; -1 if unknown."),
                io.Int.Output("active_params", tooltip="What one token uses; -1 if unknown."),
                io.Int.Output("total_bytes", tooltip="Of all tensors."),
                io.Int.Output("kv_cache_bytes", tooltip="At the context; -1 if unknown."),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, no_cache: bool | None = False, **_: object) -> float:
        return always_changed() if no_cache else 0

    @classmethod
    def execute(
        cls, checkpoint: CheckpointLink, context: int = DEFAULT_CONTEXT, no_cache: bool = False
    ) -> io.NodeOutput:
        from ...analysis.inspect.inspection import inspect_model
        from ..host.unloaded.identifying import with_comfyuis_family

        report = inspect_model(checkpoint.value, context=context, cache=not no_cache)
        report = with_comfyuis_family(report, checkpoint.value)
        kv_bytes = report.kv.nbytes(context) if report.kv else None
        numbers = report.total_params, report.active_params, report.total_bytes, kv_bytes
        known = [UNKNOWN if number is None else number for number in numbers]
        return reported(report, after=known, notes=checkpoint.value.notes)


class Fit(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inspection_schema(
            node_id="WeightsmithFit",
            display_name="Fit (Weightsmith)",
            description="Say whether a model fits in memory, and what would make it fit.",
            search_aliases=["VRAM calculator", "will it fit", "memory estimate", "offload"],
            inputs=[
                CheckpointType.Input("checkpoint", tooltip="The model. No weight is read."),
                text("vram", "", "Memory per GPU, such as 24G. Leave empty for this GPU's."),
                integer(
                    "gpus",
                    1,
                    0,
                    MAX_GPUS,
                    "How many GPUs share the model. With 0 it has to fit in RAM.",
                ),
                text("ram", "", "Such as 64G. Leave empty for what is free now."),
                integer(
                    "context",
                    0,
                    0,
                    MAX_CONTEXT,
                    "In tokens. 0 is 32,768, or the model's longest if that is less.",
                ),
                advanced(choice("kv_dtype", "float16", KV_DTYPES, "The type of the KV cache.")),
            ],
            outputs=[
                *report_outputs(),
                io.Boolean.Output("fits", tooltip="Whether all that could be counted fits."),
                io.Int.Output("needed_bytes", tooltip="On each device, with the reserve."),
                io.Int.Output("capacity_bytes", tooltip="Of each device."),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, vram: str | None = "", ram: str | None = "", **_: object) -> float:
        return 0 if vram and ram else always_changed()  # what is free changes

    @classmethod
    def execute(
        cls, checkpoint: CheckpointLink, vram: str = "", gpus: int = 1, ram: str = "", **cache: Any
    ) -> io.NodeOutput:
        from ...analysis.fit.fitting import fit_model

        per_gpu, host = vram.strip() or _reclaimable_vram(gpus), ram.strip() or None
        cache["context"] = cache.get("context") or None
        report = fit_model(checkpoint.value, vram=per_gpu, gpus=gpus, ram=host, **cache)
        figures = report.fits, report.needed_bytes, report.budget.capacity_bytes
        return reported(report, after=figures, notes=checkpoint.value.notes)


class MemoryReport(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return inspection_schema(
            node_id="WeightsmithMemoryReport",
            display_name="Memory Report (Weightsmith)",
            description="Show what ComfyUI holds at this point of the graph, on every run.",
            search_aliases=["VRAM usage", "RAM usage", "loaded models", "free memory"],
            inputs=[
                io.AnyType.Input(
                    "value",
                    optional=True,
                    tooltip="Anything. The report is taken once it is ready.",
                )
            ],
            outputs=[
                io.AnyType.Output("value", tooltip="The input, untouched."),
                *report_outputs(),
                io.Int.Output("used_bytes", tooltip="On ComfyUI's device, by every program."),
                io.Int.Output("free_bytes", tooltip="On ComfyUI's device."),
                io.Int.Output("peak_bytes", tooltip="ComfyUI's own on it; -1 if unknown."),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, **_: object) -> float:
        return always_changed()

    @classmethod
    def execute(cls, value: Any = None) -> io.NodeOutput:
        snapshot = take_snapshot()
        own = snapshot.devices[0]
        peak = UNKNOWN if own.peak_bytes is None else own.peak_bytes
        return reported(snapshot, before=[value], after=[own.used_bytes, own.free_bytes, peak])


def _reclaimable_vram(gpus: int) -> int:
    """What ComfyUI's GPU has free, and what it would free by unloading its models."""
    snapshot = take_snapshot()
    own = snapshot.devices[0]
    if management.get_torch_device().type != "cpu":
        return own.free_bytes + sum(
            m.on_device_bytes for m in snapshot.models if m.device == own.device
        )
    if gpus > 1:
        raise WeightsmithError("ComfyUI has no GPU to take the VRAM from.", "Give vram too.")
    return 0
