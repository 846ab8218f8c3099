"""Write any checkpoint's weights as one safetensors file, values and dtypes untouched."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..convert.writers.safetensors import SaveReport, save_checkpoint
from ..core.errors import OutputError
from ..loaders.containers.folders import is_weights_name
from ..loaders.opening import open_checkpoint
from .common.bar import progress_bar


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SRC", type=Path, help="a weights file, an index or a model folder")
    add("destination", metavar="DST", type=Path, help="the .safetensors file to write")
    add("--section", metavar="NAME", help="the part of a pickle to take, such as model_ema")
    add("--force", action="store_true", help="replace DST if it exists")


def run(arguments: Namespace) -> SaveReport:
    name = arguments.destination.name.lower()
    if is_weights_name(name) and not name.endswith((".safetensors", ".sft")):
        raise OutputError(arguments.destination, "only safetensors is written.", "End the name so.")
    checkpoint = open_checkpoint(arguments.source, section=arguments.section)
    with progress_bar(arguments.destination.name) as progress:
        return save_checkpoint(
            checkpoint, arguments.destination, overwrite=arguments.force, progress=progress
        )
