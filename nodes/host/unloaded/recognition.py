"""What ComfyUI takes a checkpoint for, and where its parts are. No weight is read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import comfy.model_detection
import comfy.sd
import torch

from ....analysis.workflow.outlines import Outline, outline_of
from ....core.errors import WeightsMismatchError
from ....core.text import printable
from ....formats import pipelines
from ....formats.kinds import Kind, kind_of
from ....formats.names.diffusers import with_original_names
from ....loaders.checkpoint import Checkpoint
from ..detection import detect_config, empty_model, empty_vae, meta_state
from ..load_check import BUILD_FAILURES, CHECK_FILES, shapes_wanted
from ..shapes import with_network_shapes

OTHER_ENCODERS = ("conditioner.", "text_encoder.", "text_encoder_")  # SDXL's, and a pipeline's
PIPELINE_VAE = "vae."
LEAST_SHARE = 0.9  # of a network's values; a file may lack a few layers that go unused


@dataclass(frozen=True)
class DiffusionModel:
    config: Any
    """One of ComfyUI's supported models."""
    network: Outline
    companions: Outline
    """What else an all-in-one checkpoint or a pipeline holds."""

    @property
    def family(self) -> str:
        return type(self.config).__name__

    def built(self, dtype: torch.dtype, cast_to: torch.dtype | None = None) -> tuple[Any, int]:
        """Return the model without values, and how many it wants. Raises if the file has fewer."""
        plain = self.network.plain
        with building(plain):
            model = empty_model(self.config, dtype, cast_to)
        wanted = sum(map(prod, shapes_wanted(model.diffusion_model).values()))
        if (share := sum(map(prod, plain.shapes.values())) / wanted) < LEAST_SHARE:
            raise WeightsMismatchError(
                f"ComfyUI takes it for {self.family}, but it has only {share:.0%} of that model's "
                "values.",
                "Use a whole file that was made for ComfyUI.",
                path=plain.path,
            )
        return model, wanted

    @property
    def text_encoders(self) -> Outline:
        prefixes = (*self.config.text_encoder_key_prefix, *OTHER_ENCODERS)
        return self.companions.only(lambda name: name.startswith(prefixes))

    @property
    def vae(self) -> comfy.sd.VAE | None:
        whole = self.companions.plain
        parts = map(whole.under, (*self.config.vae_key_prefix, PIPELINE_VAE))
        if (part := next(filter(None, parts), None)) is None:
            return None
        with building(whole):
            state = self.config.process_vae_state_dict(meta_state(part.shapes))
            return empty_vae(state, whole.metadata)


def diffusion_model_in(checkpoint: Checkpoint) -> DiffusionModel:
    whole = outline_of(with_network_shapes(with_original_names(checkpoint)))
    prefixes = [comfy.model_detection.unet_prefix_from_state_dict(whole.plain.tensors)]
    if checkpoint.format == pipelines.PIPELINE:
        prefixes += pipelines.MODELS
    prefix = next(filter(whole.plain.under, prefixes), "")
    state = meta_state(whole.plain.under(prefix).shapes)
    with building(checkpoint):
        config = detect_config(state, checkpoint.metadata)[0]
        config = config or comfy.model_detection.model_config_from_diffusers_unet(state)
    if config is None:
        raise not_a(Kind.DIFFUSION_MODEL, checkpoint)
    network = whole.only(lambda name: name.startswith(prefix))
    return DiffusionModel(config, network, whole.only(lambda name: name not in network.plain))


def vae_in(checkpoint: Checkpoint) -> comfy.sd.VAE:
    """Return a VAE without values, from a file of its own or an all-in-one checkpoint."""
    if kind_of(checkpoint.shapes) is Kind.ALL_IN_ONE:
        vae = diffusion_model_in(checkpoint).vae
    else:
        with building(checkpoint):
            vae = empty_vae(meta_state(outline_of(checkpoint).plain.shapes), checkpoint.metadata)
    if vae is None:
        raise not_a(Kind.VAE, checkpoint)
    return vae


def vae_family(vae: comfy.sd.VAE) -> str:
    return f"{type(vae.first_stage_model).__name__} with {vae.latent_channels} latent channels"


def encoder_family(encoder: Outline) -> str | None:
    kind = comfy.sd.detect_te_model({name: encoder.plain.info(name) for name in encoder.plain})
    return str(kind.name) if kind else None


def not_a(wanted: Kind, checkpoint: Checkpoint) -> WeightsMismatchError:
    kind = kind_of(checkpoint.shapes)
    if kind in (wanted, Kind.UNKNOWN):
        problem, advice = f"ComfyUI knows no such {wanted.value}.", f"{CHECK_FILES} Or update it."
    else:
        problem = f"this is no {wanted.value}: its kind is {kind.value}."
        advice = f"Connect the {wanted.value} to this input."
    return WeightsMismatchError(problem, advice, path=checkpoint.path)


@contextmanager
def building(checkpoint: Checkpoint) -> Iterator[None]:
    """Word what ComfyUI raises for tensors that are not quite those of a model that it knows."""
    try:
        yield
    except BUILD_FAILURES as error:
        problem = f"ComfyUI cannot build a model from these tensors ({printable(repr(error))})."
        raise WeightsMismatchError(problem, CHECK_FILES, path=checkpoint.path) from error
