"""Serves the sample pictures, which web/samples.js uploads when a template needs them."""

from __future__ import annotations

from pathlib import Path

from server import PromptServer


def serve_samples() -> None:
    folder = Path(__file__).parents[1] / "samples"
    if folder.is_dir():  # a missing one would stop ComfyUI from starting
        PromptServer.instance.routes.static("/weightsmith/samples", folder)
