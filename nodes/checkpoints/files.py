"""Nodes that open, rename and save checkpoints."""

from __future__ import annotations

from pathlib import Path

from comfy_api.latest import io

from ...core.errors import WeightsmithError
from ...core.report import Report
from ...core.text import counted, escaped, format_bytes
from ...formats.llama_cpp import with_transformers_names
from ...formats.targets.gguf_reader import is_diffusion_gguf
from ...loaders.opening import open_checkpoint
from ..host import folders
from ..host.feedback import always_changed, history, node_progress
from ..host.schema import advanced, switch, text
from .links import CheckpointLink, CheckpointType, changed, changed_outputs, checkpoint_schema
from .saving import saved


class OpenCheckpoint(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return checkpoint_schema(
            node_id="WeightsmithOpenCheckpoint",
            display_name="Open Checkpoint (Weightsmith)",
            description="Open safetensors, a training pickle or a model folder. No code runs.",
            search_aliases=["load weights", "safetensors", "GGUF", "pth", "ckpt"],
            inputs=[
                io.Combo.Input(
                    "file",
                    options=folders.list_weights(folders.checkpoint_roots()),
                    tooltip="A file or model folder under ComfyUI's models, input or output.",
                ),
                advanced(
                    text(
                        "section",
                        "",
                        "The part of a pickle to take, such as model_ema. Usually empty.",
                    )
                ),
            ],
            outputs=[CheckpointType.Output("checkpoint", tooltip="Tensors are read when needed.")],
        )

    @classmethod
    def validate_inputs(cls, file: str | None) -> bool | str:
        try:
            return file is None or bool(folders.require_file(str(file)))
        except WeightsmithError as error:
            return str(error)

    @classmethod
    def fingerprint_inputs(cls, file: str | None, **_: object) -> str:
        return folders.fingerprint(folders.find_file(file))

    @classmethod
    def execute(cls, file: str, section: str = "") -> io.NodeOutput:
        checkpoint = open_checkpoint(folders.require_file(file), section=section.strip() or None)
        size = f"{counted(len(checkpoint), 'tensor')}, {format_bytes(checkpoint.nbytes)}"
        text = "\n".join((f"{escaped(file)}: {checkpoint.format}, {size}.", *checkpoint.notes))
        report = {
            "format": checkpoint.format,
            "tensors": len(checkpoint),
            "bytes": checkpoint.nbytes,
            "notes": list(checkpoint.notes),
        }
        ui = history(text, report, warnings=list(checkpoint.notes))
        return io.NodeOutput(CheckpointLink(checkpoint), ui=ui)


class AdaptKeys(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return checkpoint_schema(
            node_id="WeightsmithAdaptKeys",
            display_name="Adapt Keys (Weightsmith)",
            description="Rename tensors to fit the installed model, or say what does not fit.",
            search_aliases=["rename keys", "remap state dict", "missing keys", "prefix"],
            inputs=[
                CheckpointType.Input("checkpoint", tooltip="The checkpoint to rename."),
                CheckpointType.Input(
                    "reference",
                    optional=True,
                    tooltip="A checkpoint whose names to take. Without one, they are those that "
                    "the installed transformers gives SDMatte, CLIP or the config's model.",
                ),
            ],
            outputs=changed_outputs(
                "The same tensors, renamed.", "What was renamed and what was ignored."
            ),
        )

    @classmethod
    def execute(
        cls, checkpoint: CheckpointLink, reference: CheckpointLink | None = None
    ) -> io.NodeOutput:
        from ...formats.names.adapt import adapt_keys
        from ...formats.names.reference_model import transformers_layout
        from ...matting.sdmatte.loading import empty_sdmatte, find_config, is_sdmatte

        source = checkpoint.value
        if reference is not None:
            return changed(*adapt_keys(source, reference.value))
        if is_sdmatte(source):
            return changed(*adapt_keys(source, empty_sdmatte(find_config(source))))
        return changed(*adapt_keys(source, transformers_layout(source)))


class SaveCheckpoint(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return checkpoint_schema(
            node_id="WeightsmithSaveCheckpoint",
            display_name="Save Checkpoint (Weightsmith)",
            description="Write the weights as safetensors or GGUF, one tensor at a time.",
            search_aliases=["convert to safetensors", "save GGUF", "export weights", "write model"],
            inputs=[
                CheckpointType.Input("checkpoint", tooltip="The checkpoint to write."),
                io.String.Input(
                    "filename_prefix",
                    default="checkpoints/weightsmith",
                    tooltip="A name under the output folder. Files are numbered, never replaced.",
                ),
                switch(
                    "as_folder",
                    False,
                    "Write a model folder with shards, config and tokenizer, not one file.",
                ),
            ],
        )

    @classmethod
    def fingerprint_inputs(cls, **_: object) -> float:
        return always_changed()

    @classmethod
    def execute(
        cls, checkpoint: CheckpointLink, filename_prefix: str, as_folder: bool = False
    ) -> io.NodeOutput:
        from ...convert.writers.folder import save_folder
        from ...convert.writers.safetensors import save_checkpoint

        source, progress = checkpoint.value, node_progress()
        suffix = ".gguf" if is_diffusion_gguf(source) else ".safetensors"
        if as_folder and suffix == ".gguf":
            raise WeightsmithError("A GGUF is one file, not a folder.", "Turn off as_folder.")

        def write(path: Path) -> Report:
            if as_folder:
                return save_folder(with_transformers_names(source), path, progress=progress)
            return save_checkpoint(source, path, progress=progress)

        return saved(source, write, filename_prefix, "" if as_folder else suffix)
