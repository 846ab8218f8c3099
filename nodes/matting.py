"""Nodes that load SDMatte and cut out images."""

from __future__ import annotations

from typing import Any

import comfy.model_management as memory
import torch
from comfy_api.latest import io
from torch import Tensor

from ..core.text import counted
from ..matting import options
from .feedback import history, node_progress
from .folders import find_weights, fingerprint, list_weights, matting_roots
from .matting_model import ManagedModel, load_model, not_found
from .preview import matte_preview
from .prompt_inputs import frames
from .schema import advanced, schema

CATEGORY = "weightsmith/matting"
WORKING_BYTES_PER_PIXEL = 200  # the solver's, when a third of the image is unknown
NO_MODEL = "SDMatte.safetensors (not downloaded)"
MattingModelType = io.Custom("WEIGHTSMITH_MATTING_MODEL")


class LoadMattingModel(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithLoadMattingModel",
            display_name="Load Matting Model (Weightsmith)",
            category=CATEGORY,
            description="Load SDMatte from one .pth or .safetensors file, strictly.",
            search_aliases=["SDMatte loader", "LiteSDMatte", "matting model"],
            inputs=[
                io.Combo.Input(
                    "file",
                    options=list_weights(matting_roots()) or [NO_MODEL],
                    tooltip="Weights in models/SDMatte or models/RMBG/SDMatte.",
                ),
                advanced(
                    io.Combo.Input(
                        "precision",
                        options=list(options.PRECISIONS),
                        default="auto",
                        optional=True,
                        tooltip="auto is float16 on a GPU, and float32 where that overflows.",
                    )
                ),
                advanced(
                    io.Combo.Input(
                        "variant",
                        options=list(options.VARIANTS),
                        default="auto",
                        optional=True,
                        tooltip="SDMatte_plus takes boxes only. auto goes by the file's name.",
                    )
                ),
                advanced(
                    io.Combo.Input(
                        "device",
                        options=["auto", "cpu"],
                        default="auto",
                        optional=True,
                        tooltip="cpu is slow, but needs no room on the GPU.",
                    )
                ),
            ],
            outputs=[MattingModelType.Output("model", tooltip="For the Matte node.")],
        )

    @classmethod
    def validate_inputs(cls, file: str | None) -> bool | str:
        return file is None or bool(find_weights(matting_roots(), str(file))) or not_found(file)

    @classmethod
    def fingerprint_inputs(cls, file: str | None, **_: object) -> str:
        path = find_weights(matting_roots(), file or "")
        return fingerprint(path, path and path.with_suffix(""))

    @classmethod
    def execute(
        cls, file: str, precision: str = "auto", variant: str = "auto", device: str = "auto"
    ) -> io.NodeOutput:
        model = load_model(file, precision, variant, device)
        return io.NodeOutput(model, ui=history(model.sdmatte.summary, model.sdmatte.to_json()))


def invert_input() -> io.Boolean.Input:
    return io.Boolean.Input(
        "invert_mask",
        default=False,
        optional=True,
        tooltip="Make 0 the subject, as in the mask that Load Image takes from a file's alpha.",
    )


class Matte(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithMatte",
            display_name="Matte (Weightsmith)",
            category=CATEGORY,
            description="Cut out the subject. Connect one of mask, trimap, box and points.",
            search_aliases=["SDMatte", "alpha matting", "remove background", "refine mask", "hair"],
            inputs=[
                io.Image.Input("image", tooltip="The photos."),
                MattingModelType.Input(
                    "model",
                    optional=True,
                    tooltip="SDMatte. Without it, the built-in solver runs on the mask or trimap.",
                ),
                io.Mask.Input("mask", optional=True, tooltip="A rough mask. 1 is the subject."),
                io.Mask.Input(
                    "trimap",
                    optional=True,
                    tooltip="1 is the subject, 0 the background, and any grey is unknown.",
                ),
                io.Custom("BOUNDING_BOX").Input(
                    "box",
                    optional=True,
                    extra_dict={"forceInput": True},
                    tooltip="A box around the subject. Needs a model.",
                ),
                io.String.Input(
                    "points",
                    optional=True,
                    force_input=True,
                    tooltip='Up to ten points, as [{"x": 10, "y": 20}]. Needs a model.',
                ),
                advanced(
                    io.Combo.Input(
                        "prompt",
                        options=list(options.PROMPT_KINDS),
                        default="mask",
                        optional=True,
                        tooltip="What a mask or trimap is turned into for SDMatte.",
                    )
                ),
                advanced(
                    io.Int.Input(
                        "size",
                        default=options.DEFAULT_SIZE,
                        min=options.MIN_SIZE,
                        max=options.MAX_SIZE,
                        step=options.SIZE_STEP,
                        optional=True,
                        tooltip="The side of the square that SDMatte works at.",
                    )
                ),
                io.Boolean.Input(
                    "transparent",
                    default=False,
                    optional=True,
                    tooltip="Tell SDMatte that the subject is glass, smoke or the like.",
                ),
                advanced(
                    io.String.Input(
                        "caption",
                        default="",
                        optional=True,
                        tooltip="Words for SDMatte's subject.",
                    )
                ),
                advanced(
                    io.Boolean.Input(
                        "refine",
                        default=True,
                        optional=True,
                        tooltip="Lift SDMatte's alpha to full resolution. Off only resizes it.",
                    )
                ),
                advanced(
                    io.Int.Input(
                        "points_seed",  # the browser would change one named "seed" on every run
                        default=0,
                        min=0,
                        max=options.MAX_SEED,
                        optional=True,
                        tooltip="Places the points that are drawn from a mask.",
                    )
                ),
                invert_input(),
                advanced(
                    io.Boolean.Input(
                        "decontaminate",
                        default=True,
                        optional=True,
                        tooltip="Take the old background's colour out of hair and soft edges.",
                    )
                ),
            ],
            outputs=[
                io.Mask.Output("alpha", tooltip="1 is the subject."),
                io.Image.Output("rgba", tooltip="The cut-out, ready for Save Image."),
                io.Image.Output("foreground", tooltip="The cut-out's colours, without alpha."),
            ],
            is_output_node=True,  # keeps its warnings in /history on a cached run
        )

    @classmethod
    def execute(
        cls,
        image: Tensor,
        model: ManagedModel | None = None,
        mask: Tensor | None = None,
        trimap: Tensor | None = None,
        box: Any = None,
        points: str | None = None,
        points_seed: int = 0,
        invert_mask: bool = False,
        **others: Any,
    ) -> io.NodeOutput:
        from ..matting.pipeline import Matter

        settings = options.Settings(seed=points_seed, invert=invert_mask, **others)
        count, batch = frames(image, mask, trimap, box, points)
        device = memory.get_torch_device()
        memory.free_memory(WORKING_BYTES_PER_PIXEL * image[0, ..., 0].numel(), device)
        sdmatte = model.load(settings.size) if model else None
        cutouts = Matter(sdmatte, settings, device).cut_out(batch, count, node_progress())

        rgba = torch.empty(count, *image.shape[1:3], 4, device=memory.intermediate_device())
        notes = []
        for index, cutout in enumerate(cutouts):
            rgba[index, ..., :3], rgba[index, ..., 3] = cutout.foreground, cutout.alpha
            notes += [f"Image {index + 1}: {note}" for note in cutout.notes]
        notes += sdmatte.guard.notes if sdmatte else ()

        method = sdmatte.variant if sdmatte else "the built-in solver"
        text = "\n".join((f"Cut out {counted(count, 'image')} with {method}.", *notes))
        report = {"model": sdmatte and sdmatte.to_json(), "images": count, "notes": notes}
        ui = history(text, report) | matte_preview(image, rgba)
        return io.NodeOutput(rgba[..., 3].contiguous(), rgba, rgba[..., :3].contiguous(), ui=ui)
