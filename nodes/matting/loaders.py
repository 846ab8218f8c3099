"""The nodes that load matting's models. Their Download button is in web/matting/download.js."""

from __future__ import annotations

from comfy_api.latest import io

from ...matting import options
from ..host.feedback import history
from ..host.folders import fingerprint
from ..host.matting_model import load_model
from ..host.schema import advanced, choice, schema
from ..host.segmenter import load_managed
from .matte import CATEGORY, MattingModelType, SegmenterType
from .model_kinds import MATTING_MODELS, SEGMENTER_MODELS


def _device_input(tooltip: str) -> io.Input:
    return advanced(choice("device", "auto", ["auto", "cpu"], tooltip))


class LoadSegmenter(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithLoadSegmenter",
            display_name="Load Segmenter (Weightsmith)",
            category=CATEGORY,
            description="Load SAM 2.1, which finds the subject from a box, clicks or nothing.",
            search_aliases=["SAM 2.1 loader", "SAM2", "segment anything", "download segmenter"],
            inputs=[
                io.Combo.Input(
                    "file",
                    options=SEGMENTER_MODELS.choices(),
                    tooltip="Weights in models/segmenters. Download puts them there.",
                ),
                _device_input("cpu takes some seconds for an image, but no room on the GPU."),
            ],
            outputs=[SegmenterType.Output("segmenter", tooltip="For the Matte node.")],
        )

    @classmethod
    def validate_inputs(cls, file: str | None) -> bool | str:
        return SEGMENTER_MODELS.validate(file)

    @classmethod
    def fingerprint_inputs(cls, file: str | None, **_: object) -> str:
        return fingerprint(SEGMENTER_MODELS.find(file or ""))

    @classmethod
    def execute(cls, file: str, device: str = "auto") -> io.NodeOutput:
        held = load_managed(SEGMENTER_MODELS.path_of(file), device)
        return io.NodeOutput(held, ui=history(held.segmenter.summary, held.segmenter.to_json()))


class LoadMattingModel(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return schema(
            node_id="WeightsmithLoadMattingModel",
            display_name="Load Matting Model (Weightsmith)",
            category=CATEGORY,
            description="Load SDMatte from a .pth or .safetensors file.",
            search_aliases=["SDMatte loader", "LiteSDMatte", "matting model"],
            inputs=[
                io.Combo.Input(
                    "file",
                    options=MATTING_MODELS.choices(),
                    tooltip="Weights in models/SDMatte or models/RMBG/SDMatte.",
                ),
                advanced(
                    choice(
                        "precision",
                        "auto",
                        options.PRECISIONS,
                        "auto is float16 where ComfyUI uses it, and float32 where that overflows.",
                    )
                ),
                advanced(
                    choice(
                        "variant",
                        "auto",
                        options.VARIANTS,
                        "SDMatte_plus takes boxes only. auto goes by the file's name.",
                    )
                ),
                _device_input("cpu is slow, but needs no room on the GPU."),
            ],
            outputs=[MattingModelType.Output("model", tooltip="For the Matte node.")],
        )

    @classmethod
    def validate_inputs(cls, file: str | None) -> bool | str:
        return MATTING_MODELS.validate(file)

    @classmethod
    def fingerprint_inputs(cls, file: str | None, **_: object) -> str:
        path = MATTING_MODELS.find(file or "")
        return fingerprint(path, path and path.with_suffix(""))

    @classmethod
    def execute(
        cls, file: str, precision: str = "auto", variant: str = "auto", device: str = "auto"
    ) -> io.NodeOutput:
        model = load_model(MATTING_MODELS.path_of(file), precision, variant, device)
        return io.NodeOutput(model, ui=history(model.sdmatte.summary, model.sdmatte.to_json()))
