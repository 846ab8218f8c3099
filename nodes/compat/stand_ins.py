"""Stand-ins for other packs' SDMatte nodes: their inputs and outputs, expanded into our nodes.

Input names and their order are the other pack's, because saved workflows rely on both.
"""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar

from comfy_api.latest import io
from comfy_execution.graph_utils import GraphBuilder
from torch import Tensor

from ...matting import options
from ..host.folders import fingerprint
from ..host.matting_model import ManagedModel, load_model
from ..host.schema import integer, switch, text
from ..matting.batches import image_batch, mask_batch
from ..matting.matte import CATEGORY, MattingModelType
from ..matting.model_kinds import MATTING_MODELS

UNUSED = "Kept for saved workflows. It has no effect."
RUI_PROMPTS = {"bbox_mask": "box", "mask": "mask", "point_mask": "points", "auto_mask": None}
MAX_BLUR_RADIUS = 31  # Image Blur's


class StandIn(io.ComfyNode):
    OLD_ID: ClassVar[str]

    @classmethod
    def own_id(cls) -> str:
        return f"WeightsmithFor{cls.OLD_ID}"

    @classmethod
    def schema_of(cls, inputs: list[io.Input], outputs: list[io.Output]) -> io.Schema:
        return io.Schema(
            node_id=cls.own_id(),
            display_name=f"{cls.OLD_ID} (by Weightsmith)",
            category=f"{CATEGORY}/stand-ins",
            description=f"Runs workflows made with {cls.OLD_ID}. For new ones, use Matte.",
            inputs=inputs,
            outputs=outputs,
            is_deprecated=True,  # keeps it out of the node search
            enable_expand=True,
        )


class SDMatteApply(StandIn):
    OLD_ID = "SDMatteApply"

    @classmethod
    def define_schema(cls) -> io.Schema:
        modes = ["alpha_only", "matted_rgba", "matted_rgb"]
        inputs = [
            file_input(),
            io.Image.Input("image", tooltip="The photos."),
            io.Mask.Input("trimap", tooltip="A trimap or a rough mask."),
            _size_input("inference_size"),
            switch("is_transparent", False, "The subject is glass, smoke or the like."),
            io.Combo.Input("output_mode", modes, tooltip="RGBA, or else RGB over black."),
            switch("mask_refine", True, "Lift the alpha to full resolution."),
            io.Float.Input("trimap_constraint", default=0.8, optional=True, tooltip=UNUSED),
            switch("force_cpu", False, "Run SDMatte on the CPU."),
        ]
        outputs = [io.Mask.Output("alpha_mask"), io.Image.Output("matted_image")]
        return cls.schema_of(inputs, outputs)

    @classmethod
    def weights(cls, old: dict[str, Any]) -> Path:
        return MATTING_MODELS.path_of(old["ckpt_name"])

    @classmethod
    def execute(cls, image: Tensor, trimap: Tensor, **old: Any) -> io.NodeOutput:
        graph = GraphBuilder()
        matte = graph.node(
            "WeightsmithMatte",
            image=image,
            model=_model(cls.weights(old), on_cpu=old.get("force_cpu", False)),
            size=old["inference_size"],
            transparent=old.get("is_transparent", False),
            refine=old.get("mask_refine", True),
            **_as_prompt(trimap),
        )
        is_rgba = old.get("output_mode") == "matted_rgba"
        picture = matte.out(1) if is_rgba else _over(graph, matte.out(2), matte.out(0), "black")
        return io.NodeOutput(matte.out(0), picture, expand=graph.finalize())


class AILabSDMatte(StandIn):
    OLD_ID = "AILab_SDMatte"

    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            io.Image.Input("image", tooltip="The photos."),
            io.Combo.Input("model", ["SDMatte", "SDMatte_plus"], tooltip="The weights' name."),
            io.Combo.Input("device", ["Auto", "CPU", "GPU"], tooltip="Where SDMatte runs."),
            _size_input("process_res"),
            io.Mask.Input("mask", optional=True, tooltip="A trimap or a rough mask."),
            switch("transparent_object", True, "The subject is glass, smoke or the like."),
            switch("mask_refine", True, "Lift the alpha to full resolution."),
            io.Float.Input("sensitivity", default=0.9, optional=True, tooltip=UNUSED),
            integer("mask_blur", 0, 0, 64, "Blur the alpha by this many pixels."),
            integer("mask_offset", 0, -64, 64, "Grow or shrink the alpha by the square of this."),
            switch("invert_output", False, "Keep the background and not the subject."),
            switch("unload_model", False, UNUSED),
            io.Combo.Input("background", ["Alpha", "Color"], optional=True, tooltip="RGBA or RGB."),
            text("background_color", "#222222", "RGB's."),
        ]
        outputs = [io.Image.Output("IMAGE"), io.Mask.Output("MASK"), io.Image.Output("MASK_IMAGE")]
        return cls.schema_of(inputs, outputs)

    @classmethod
    def execute(cls, image: Tensor, mask: Tensor | None = None, **old: Any) -> io.NodeOutput:
        graph, image = GraphBuilder(), image_batch(image)
        if mask is None and image.shape[-1] == 4:
            mask = image[..., 3]
        weights = MATTING_MODELS.path_of(file_named(old["model"]))
        matte = graph.node(
            "WeightsmithMatte",
            image=image,
            model=_model(weights, on_cpu=old["device"] == "CPU"),
            size=old["process_res"],
            transparent=old.get("transparent_object", True),
            refine=old.get("mask_refine", True),
            **_as_prompt(mask),
        )
        alpha = _edited(graph, matte.out(0), **old)
        colours = matte.out(2) if alpha == matte.out(0) else image
        if old.get("background") == "Color":
            picture = _over(graph, colours, alpha, old.get("background_color", "#222222"))
        else:
            clear = graph.node("InvertMask", mask=alpha).out(0)
            picture = graph.node("JoinImageWithAlpha", image=colours, alpha=clear).out(0)
        grey = graph.node("MaskToImage", mask=alpha).out(0)
        return io.NodeOutput(picture, alpha, grey, expand=graph.finalize())


class RuiSDMatteLoader(StandIn):
    OLD_ID = "RuiSDMatteLoader"

    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            file_input(),
            io.Combo.Input("precision", ["fp32", "fp16"], tooltip="The weights' number type."),
            io.Combo.Input("device", ["auto", "cpu"], tooltip="Where SDMatte runs."),
            switch("attention_slicing", True, UNUSED),
        ]
        return cls.schema_of(inputs, [MattingModelType.Output("sdmatte_model")])

    @classmethod
    def execute(cls, ckpt_name: str, precision: str, device: str, **_: Any) -> io.NodeOutput:
        graph, dtype = GraphBuilder(), precision.replace("fp", "float")
        inputs = {"file": ckpt_name, "precision": dtype, "device": device}
        model = graph.node("WeightsmithLoadMattingModel", **inputs).out(0)
        return io.NodeOutput(model, expand=graph.finalize())


class RuiSDMatte(StandIn):
    OLD_ID = "RuiSDMatte"

    @classmethod
    def define_schema(cls) -> io.Schema:
        inputs = [
            MattingModelType.Input("sdmatte_model", tooltip="SDMatte."),
            io.Image.Input("image", tooltip="The photos."),
            io.Mask.Input("mask", tooltip="A rough mask."),
            io.Combo.Input("prompt_type", list(RUI_PROMPTS), tooltip="What the mask becomes."),
            _size_input("inference_size"),
            switch("is_transparent", False, "The subject is glass, smoke or the like."),
            text("caption", "", "Words for the subject."),
            io.Int.Input("point_radius", default=35, optional=True, tooltip=UNUSED),
            io.Int.Input(
                "seed", default=0, max=options.MAX_SEED, optional=True, tooltip="Places the points."
            ),
        ]
        return cls.schema_of(inputs, [io.Mask.Output("alpha"), io.Image.Output("cutout")])

    @classmethod
    def execute(cls, image: Tensor, mask: Tensor, **old: Any) -> io.NodeOutput:
        graph, kind = GraphBuilder(), RUI_PROMPTS[old["prompt_type"]]
        matte = graph.node(
            "WeightsmithMatte",
            image=image,
            model=old["sdmatte_model"],
            size=old["inference_size"],
            transparent=old.get("is_transparent", False),
            caption=old.get("caption", ""),
            points_seed=old.get("seed", 0),
            **({"mask": mask, "prompt": kind} if kind else {}),
        )
        picture = _over(graph, matte.out(2), matte.out(0), "black")
        return io.NodeOutput(matte.out(0), picture, expand=graph.finalize())


STAND_INS = (SDMatteApply, AILabSDMatte, RuiSDMatteLoader, RuiSDMatte)


def file_input(tooltip: str = "In models/SDMatte.") -> io.Input:
    return io.String.Input("ckpt_name", default="SDMatte.safetensors", tooltip=tooltip)


def _size_input(name: str) -> io.Input:
    limits = {"min": options.MIN_SIZE, "max": options.MAX_SIZE, "step": options.SIZE_STEP}
    return io.Int.Input(name, default=options.DEFAULT_SIZE, tooltip="SDMatte's side.", **limits)


def file_named(stem: str) -> str:
    names = [f"{stem}.safetensors", f"{stem}.pth"]
    return next((name for name in names if MATTING_MODELS.find(name)), names[0])


def _model(path: Path, *, on_cpu: bool) -> ManagedModel:
    return kept_model(path, "cpu" if on_cpu else "auto", fingerprint(path, path.with_suffix("")))


@lru_cache(maxsize=1)
def kept_model(path: Path, device: str, _fingerprint: str) -> ManagedModel:
    """ComfyUI's cache drops a loader that a node expands into, before that node runs again."""
    return load_model(path, "auto", "auto", device)


def _as_prompt(masks: Tensor | None) -> dict[str, Tensor]:
    """The old nodes take trimaps and rough masks at one input. A trimap has three levels."""
    if masks is None:
        return {}
    levels = (len(frame.unique()) for frame in mask_batch(masks, may_be_empty=True))
    return {"trimap" if next((count for count in levels if count > 2), 0) == 3 else "mask": masks}


def _over(graph: GraphBuilder, colours: Any, alpha: Any, colour: str) -> Any:
    return graph.node("WeightsmithComposite", foreground=colours, alpha=alpha, colour=colour).out(0)


def _edited(
    graph: GraphBuilder,
    alpha: Any,
    invert_output: bool = False,
    mask_blur: int = 0,
    mask_offset: int = 0,
    **_: Any,
) -> Any:
    """Invert, blur and grow an alpha with ComfyUI's own nodes."""
    if invert_output:
        alpha = graph.node("InvertMask", mask=alpha).out(0)
    if mask_blur:
        radius = min(3 * mask_blur, MAX_BLUR_RADIUS)  # Image Blur's sigma is a share of this
        grey = graph.node("MaskToImage", mask=alpha).out(0)
        grey = graph.node("ImageBlur", image=grey, blur_radius=radius, sigma=mask_blur / radius)
        alpha = graph.node("ImageToMask", image=grey.out(0), channel="red").out(0)
    if mask_offset:
        pixels = mask_offset * abs(mask_offset)
        alpha = graph.node("GrowMask", mask=alpha, expand=pixels, tapered_corners=False).out(0)
    return alpha
