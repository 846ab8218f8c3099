"""What the checkpoint nodes share: their kinds of schema, and the values between them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from comfy_api.latest import io

from ...core.report import Report
from ...loaders.checkpoint import Checkpoint
from ..host.feedback import history_of
from ..host.schema import schema

# All are output nodes, which keeps a report in /history on a cached run.
checkpoint_schema = partial(schema, category="weightsmith/checkpoints", is_output_node=True)
inspection_schema = partial(checkpoint_schema, category="weightsmith/inspection")
quantization_schema = partial(checkpoint_schema, category="weightsmith/quantization")

CheckpointType = io.Custom("WEIGHTSMITH_CHECKPOINT")
LayoutType = io.Custom("WEIGHTSMITH_LAYOUT")
"""Carries what a layout file holds, or the error that says why there is none."""


@dataclass(frozen=True)
class CheckpointLink:
    """ComfyUI looks through every Mapping that a node returns, which would read every tensor."""

    value: Checkpoint


def changed_outputs(checkpoint: str, report: str) -> list[io.Output]:
    """Declare, by their tooltips, the outputs of a node that turns one checkpoint into another."""
    link = CheckpointType.Output("checkpoint", tooltip=checkpoint)
    return [link, io.String.Output("report", tooltip=report)]


def changed(checkpoint: Checkpoint, report: Report) -> io.NodeOutput:
    """The warnings travel on with the checkpoint, so that the node that saves it shows them all."""
    ui = history_of(report, checkpoint.notes)
    noted = replace(checkpoint, notes=tuple(ui["warnings"]))
    return io.NodeOutput(CheckpointLink(noted), str(report), ui=ui)
