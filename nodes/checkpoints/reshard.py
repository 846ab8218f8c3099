"""The node that cuts a checkpoint to a parallel layout, or merges one."""

from __future__ import annotations

from functools import partial
from pathlib import Path

from comfy_api.latest import io

from ...convert.reshard.recipe import Recipe, Settings, parse_layout, read_layout, recipe_of
from ...core.errors import WeightsmithError
from ...core.layout import LAYOUT_SUFFIXES, Layout
from ..host.feedback import always_changed, node_progress
from ..host.folders import find_file, fingerprint, require_file
from ..host.schema import text
from .links import (
    CheckpointLink,
    CheckpointType,
    LayoutType,
    checkpoint_schema,
)
from .saving import saved


class Reshard(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return checkpoint_schema(
            node_id="WeightsmithReshard",
            display_name="Reshard (Weightsmith)",
            description="Write a model or LoRA as Megatron rank files, DCP or a model folder.",
            search_aliases=["megatron", "tensor parallel", "pipeline parallel", "dcp", "mindspeed"],
            inputs=[
                CheckpointType.Input(
                    "checkpoint", tooltip="A model with its config, a PEFT LoRA, or rank files."
                ),
                LayoutType.Input(
                    "layout",
                    optional=True,
                    tooltip="From Plan Training. It replaces the sizes and lists in the settings.",
                ),
                text(
                    "filename_prefix",
                    "resharded/model",
                    "A name under the output folder. Folders are numbered, never replaced.",
                ),
                text(
                    "settings",
                    "",
                    "A layout as YAML or JSON; a layout file's name, as input/tp2.yaml; or "
                    "hf (merge) or dcp. With no layout at all, one rank file is written.",
                    multiline=True,
                    placeholder="tp_size: 2\nllm_pp_layers: [14, 14]",
                ),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, **_: object) -> float:
        return always_changed()

    @classmethod
    def execute(
        cls,
        checkpoint: CheckpointLink,
        layout: Settings | WeightsmithError | None = None,
        filename_prefix: str = "resharded/model",
        settings: str = "",
    ) -> io.NodeOutput:
        from ...convert.reshard.job import reshard

        if isinstance(layout, WeightsmithError):
            raise layout
        recipe = _recipe(settings.strip(), layout)
        write = partial(reshard, checkpoint.value, layout=recipe, progress=node_progress())
        job = settings, repr(layout), fingerprint(*recipe.files)
        return saved(checkpoint.value, write, filename_prefix, settings=job)


def _recipe(settings: str, layout: Settings | None) -> Recipe:
    if not settings:
        return recipe_of(layout) if layout else Recipe(Layout())
    if _is_file_name(settings):
        return read_layout(_locate(settings), _locate, layout)
    return parse_layout(settings, _locate, layout)


def _is_file_name(settings: str) -> bool:
    return settings.strip().lower().endswith(LAYOUT_SUFFIXES) and "\n" not in settings.strip()


def _find(name: str) -> Path | None:
    return find_file(name.strip()) or find_file(f"input/{name.strip()}")


def _locate(name: str) -> Path:
    return _find(name) or require_file(name)
