"""The values that travel between Weightsmith's nodes."""

from __future__ import annotations

from dataclasses import dataclass

from comfy_api.latest import io

from ...loaders.checkpoint import Checkpoint

CheckpointType = io.Custom("WEIGHTSMITH_CHECKPOINT")
LayoutType = io.Custom("WEIGHTSMITH_LAYOUT")
"""Carries what a layout file holds, or the error that says why there is none."""


@dataclass(frozen=True)
class CheckpointLink:
    """ComfyUI looks through every Mapping that a node returns, which would read every tensor."""

    value: Checkpoint
