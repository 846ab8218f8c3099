"""The diffusion model in a diffusers pipeline, where each name starts with its component."""

from __future__ import annotations

from dataclasses import replace

from ..loaders.checkpoint import Checkpoint
from ..loaders.opening import open_checkpoint
from .kinds import Kind, diffusion_prefix, kind_of

PIPELINE = "diffusers pipeline"
MODELS = ("unet.", "transformer.")
SECOND_MODEL = "transformer_2"  # Wan 2.2's, for the steps with little noise


def model_of_pipeline(checkpoint: Checkpoint) -> Checkpoint:
    """Return a view of the diffusion model of a pipeline, or of a file that was saved from one.

    Any other checkpoint is as it was.
    """
    if (prefix := _prefix(checkpoint)) is None:
        return checkpoint
    model = checkpoint.under(prefix)
    if checkpoint.format == PIPELINE:
        model = replace(model, format="pipeline component")
        if not checkpoint.recipe:  # only the component's own files say how it is quantized
            own = open_checkpoint(checkpoint.path / prefix.rstrip("."))
            model = replace(
                model, config=own.config, metadata=own.metadata, side_files=own.side_files
            )
    if checkpoint.under(f"{SECOND_MODEL}."):
        return model.noting(
            f"Left out {SECOND_MODEL}, the pipeline's second diffusion model. Open its folder too."
        )
    return model


def _prefix(checkpoint: Checkpoint) -> str | None:
    if checkpoint.format == PIPELINE:
        return next(filter(checkpoint.under, MODELS), None)
    prefix = diffusion_prefix(shapes := checkpoint.shapes)
    return prefix if prefix in MODELS and kind_of(shapes) is Kind.ALL_IN_ONE else None
