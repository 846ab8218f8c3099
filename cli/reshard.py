"""Cut a model or a LoRA into Megatron's rank files, merge those again, or change their layout."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..core.report import Report
from .common.bar import progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    ends = {"source": "a model, PEFT, Megatron or DCP folder", "destination": "the folder to write"}
    for (name, meaning), metavar in zip(ends.items(), ("SRC", "DST"), strict=True):
        end = add(name, metavar=metavar, help=f"{meaning}; by default the one in the layout file")
        end.required = False  # with nargs="?", no option could stand between the two
    add(
        "--layout",
        metavar="FILE",
        required=True,
        help="JSON or YAML with tp_size, llm_pp_layers and so on; or hf, to merge; or dcp, for "
        "torch.distributed.checkpoint (dcp-megatron: with Megatron's names)",
    )
    add("--source-layout", metavar="FILE", type=Path, help="that of a training run's rank files")
    add(
        "--config",
        metavar="PATH",
        type=Path,
        help="the model's config.json or original folder, or a LoRA's adapter_config.json",
    )
    add(
        "--first-copy",
        action="store_true",
        help="where ranks should hold the same tensor, take the first's and do not compare them",
    )
    add("--force", action="store_true", help="replace DST if it exists")


def run(arguments: Namespace) -> Report:
    from ..convert.reshard.job import reshard

    with progress_bar("reshard") as progress:
        return reshard(
            arguments.source,
            arguments.destination,
            arguments.layout,
            source_layout=arguments.source_layout,
            config=arguments.config,
            first_copy=arguments.first_copy,
            overwrite=arguments.force,
            progress=progress,
        )
