"""Have ComfyUI's own detection name the family in a report."""

from __future__ import annotations

from dataclasses import replace

import torch

from ....analysis.inspect.report import ModelReport
from ....analysis.workflow.outlines import outline_of
from ....core.errors import WeightsmithError
from ....formats.kinds import Kind
from ....loaders.checkpoint import Checkpoint
from .recognition import diffusion_model_in, encoder_family, vae_family, vae_in


def with_comfyuis_family(report: ModelReport, checkpoint: Checkpoint) -> ModelReport:
    """ComfyUI takes any T5 or language model for one of the few that it knows.

    So it is not asked about a language model, or about an encoder whose config names it.
    """
    if report.identity.kind == Kind.TEXT_ENCODER.value and "model_type" in checkpoint.config:
        return report
    try:
        family = _family(Kind(report.identity.kind), checkpoint)
    except WeightsmithError as error:
        return replace(report, notes=(*report.notes, f"It may not load: {error.problem}"))
    if family is None:
        return report
    identity = replace(report.identity, family=family, family_source="ComfyUI")
    return replace(report, identity=identity)


def _family(kind: Kind, checkpoint: Checkpoint) -> str | None:
    if kind is Kind.VAE:
        return vae_family(vae_in(checkpoint))
    if kind is Kind.TEXT_ENCODER:
        return encoder_family(outline_of(checkpoint))
    if kind in (Kind.DIFFUSION_MODEL, Kind.ALL_IN_ONE):
        model = diffusion_model_in(checkpoint)
        model.built(torch.bfloat16)  # it takes diffusers' Chroma for a Flux, which is larger
        return model.family
    return None
