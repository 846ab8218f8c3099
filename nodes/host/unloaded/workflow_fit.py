"""What each stage of a diffusion workflow takes, by ComfyUI's own dtypes and estimates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import comfy.model_management as management
import comfy.sd
import torch

from ....analysis.workflow.formats import smaller_formats
from ....analysis.workflow.outlines import Outline, outline_of, totals
from ....analysis.workflow.report import Picture, WorkflowReport
from ....analysis.workflow.stages import Job, Machine, Stage, Verdict, Weights, place
from ....core.errors import WeightsmithError
from ....core.tensor_info import Shape
from ....formats.kinds import Kind, kind_of
from ....loaders.checkpoint import Checkpoint
from ..load_check import shapes_wanted
from .cards import RECENT_CARD, machine_with, uses_card
from .recognition import (
    DiffusionModel,
    building,
    diffusion_model_in,
    encoder_family,
    not_a,
    vae_family,
    vae_in,
)

ENCODER_KINDS = (Kind.TEXT_ENCODER, Kind.LANGUAGE_MODEL)
T5_DECODER = ("decoder.", "dec.")  # which no text encoder loads
RGB = 3


@dataclass(frozen=True)
class Workflow:
    models: Sequence[Checkpoint]
    """They sample one after the other. The first may bring its text encoders and VAE."""
    text_encoders: Sequence[Checkpoint] = ()
    vae: Checkpoint | None = None
    weight_dtype: torch.dtype | None = None


def fit_workflow(
    workflow: Workflow, picture: Picture, vram_bytes: int | None, ram_bytes: int | None
) -> WorkflowReport:
    """Say where each stage's weights would lie. A size of None is this machine's."""
    models = [diffusion_model_in(checkpoint) for checkpoint in workflow.models]
    encoders = [_encoder_in(each) for each in workflow.text_encoders] or [models[0].text_encoders]
    vae = models[-1].vae or models[0].vae if workflow.vae is None else vae_in(workflow.vae)
    with machine_with(vram_bytes, ram_bytes) as machine:
        stages = [
            _sampling(model, _latent_shape(model, vae, picture), workflow.weight_dtype, machine)
            for model in models
        ]
        if encoders[0].plain:
            stages.insert(0, _encoding(encoders, machine))
        if vae is not None:
            source = workflow.models[0] if workflow.vae is None else workflow.vae
            stages.append(_decoding(vae, source, models[-1], picture, machine))
    report = WorkflowReport(picture, machine, place(stages, machine))
    return replace(report, notes=(*_mismatches(models[-1], vae, picture), *_caveats(report)))


def _encoder_in(checkpoint: Checkpoint) -> Outline:
    kind = kind_of(checkpoint.shapes)
    if kind is Kind.ALL_IN_ONE and (inside := diffusion_model_in(checkpoint).text_encoders).plain:
        return inside
    encoder = outline_of(checkpoint).only(lambda name: not name.startswith(T5_DECODER))
    if kind not in ENCODER_KINDS and not (kind is Kind.UNKNOWN and encoder_family(encoder)):
        raise not_a(Kind.TEXT_ENCODER, checkpoint)
    return encoder


def _encoding(encoders: Sequence[Outline], machine: Machine) -> Stage:
    device = management.text_encoder_device()
    weights = tuple(_encoder_weights(encoder, device) for encoder in encoders)
    return Stage(Job.ENCODE, weights, 0, uses_card(machine, device))


def _encoder_weights(encoder: Outline, device: torch.device) -> Weights:
    """ComfyUI holds an encoder in 16 bits, or as it is stored if that is less."""
    usual, packed = management.text_encoder_dtype(device), encoder.packed
    amounts = [(stored.form, stored.nbytes) for stored in packed.values()]
    for name in encoder.plain.without(packed):
        stored = getattr(torch, encoder.dtype_of(name))
        if stored.is_floating_point:  # and not a vocabulary
            dtype = management.pick_weight_dtype(stored, usual, device)
            amounts.append((_name(dtype), encoder.plain.info(name).numel * dtype.itemsize))
    held_as, nbytes = totals(amounts)
    formats = smaller_formats(encoder.plain, nbytes, is_diffusion=False)
    return Weights(str(encoder.plain.path), encoder_family(encoder), held_as, nbytes, formats)


def _sampling(
    model: DiffusionModel, shape: Shape, dtype: torch.dtype | None, machine: Machine
) -> Stage:
    network, packed, device = model.network, model.network.packed, management.get_torch_device()
    counts = {name: prod(shape) for name, shape in network.plain.shapes.items()}
    stored, count = totals((network.dtype_of(name), count) for name, count in counts.items())
    supported = list(model.config.supported_inference_dtypes)
    dtype = dtype or management.unet_dtype(
        model_params=count,
        supported_dtypes=supported,
        weight_dtype=None if packed else getattr(torch, stored),
    )
    cast_to = management.unet_manual_cast(None if packed else dtype, device, supported)
    built, wanted_count = model.built(dtype, cast_to)
    plain_count = max(0, wanted_count - sum(counts[name] for name in packed))
    amounts = [(each.form, each.nbytes) for each in packed.values()]
    amounts.append((_name(dtype), plain_count * dtype.itemsize))
    held_as, nbytes = totals(amounts)
    formats = smaller_formats(network.plain, nbytes, is_diffusion=True)
    weights = Weights(str(network.plain.path), model.family, held_as, nbytes, formats)
    estimate = int(built.memory_required(shape))
    on_card = uses_card(machine, device) or machine.card == RECENT_CARD
    return Stage(Job.SAMPLE, (weights,), estimate, on_card)


def _decoding(
    vae: comfy.sd.VAE, source: Checkpoint, model: DiffusionModel, picture: Picture, machine: Machine
) -> Stage:
    device = management.vae_device()
    dtype = management.vae_dtype(device, vae.working_dtypes)
    count = sum(map(prod, shapes_wanted(vae.first_stage_model).values()))
    weights = Weights(str(source.path), vae_family(vae), _name(dtype), count * dtype.itemsize)
    _, channels, *frames, height, width = _latent_shape(model, vae, picture)
    frames = (frames or [1]) if vae.latent_dim == 3 else []
    with building(source):  # it decodes as many of a batch at once as fit, and one at the least
        estimate = int(vae.memory_used_decode((1, channels, *frames, height, width), dtype))
    pixels = picture.batch * picture.frames * picture.height * picture.width
    pixel_dtype = getattr(management, "intermediate_dtype", lambda: torch.float32)()  # not in 0.16
    result_bytes = pixels * RGB * pixel_dtype.itemsize
    return Stage(Job.DECODE, (weights,), estimate, uses_card(machine, device), result_bytes)


def _latent_shape(model: DiffusionModel, vae: comfy.sd.VAE | None, picture: Picture) -> Shape:
    latent: Any = model.config.latent_format
    if latent.latent_dimensions < 2 or "audio_model" in model.config.unet_config:
        raise WeightsmithError(
            f"{model.family} makes neither images nor video.",
            "Use Inspect for the size of its weights.",
            path=model.network.plain.path,
        )
    sides = (max(1, n // latent.spacial_downscale_ratio) for n in (picture.height, picture.width))
    if latent.latent_dimensions == 2:
        return picture.batch * picture.frames, latent.latent_channels, *sides
    ratio = getattr(latent, "temporal_downscale_ratio", vae and vae.temporal_compression_decode())
    if ratio is None and picture.frames > 1:
        raise WeightsmithError(
            f"This ComfyUI does not say how many frames {model.family} packs into one.",
            "Connect the model's VAE, or update ComfyUI.",
        )
    frames = (picture.frames - 1) // (ratio or 1) + 1
    return picture.batch, latent.latent_channels, frames, *sides


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _mismatches(model: DiffusionModel, vae: comfy.sd.VAE | None, picture: Picture) -> Iterator[str]:
    latent = model.config.latent_format
    if vae is not None and vae.latent_channels != latent.latent_channels:
        yield (
            f"{model.family} makes {latent.latent_channels} latent channels, but this VAE decodes "
            f"{vae.latent_channels}. Check that it is this model's."
        )
    elif vae is not None and vae.latent_dim != latent.latent_dimensions:
        yield f"Only one of {model.family} and this VAE has a time axis. Check that they match."
    if picture.frames > 1 and latent.latent_dimensions == 2:
        yield f"{model.family} has no time axis, so the frames count as a batch."


def _caveats(report: WorkflowReport) -> Iterator[str]:
    machine, jobs = report.machine, {placement.stage.job for placement in report.placements}
    if Job.ENCODE not in jobs:
        yield "No text encoder is connected, so none is counted."
    if Job.DECODE not in jobs:
        yield "No VAE is connected, so decoding is not counted."
    if machine.card is None:
        yield "There is no card with memory of its own. Set vram to ask about one."
    elif not machine.has_efficient_attention:
        yield "ComfyUI has no memory-efficient attention here, which raises its estimate."
    if management.vram_state.name in ("HIGH_VRAM", "NO_VRAM"):
        yield "The verdicts are for a ComfyUI without --highvram, --gpu-only and --novram."
    if report.worst.verdict is Verdict.OVER_RAM and machine.card:
        yield "With dynamic VRAM, ComfyUI may still run, by reading weights from disk each step."
