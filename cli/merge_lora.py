"""Merge a PEFT LoRA adapter into its base model."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..convert.writers.ranks import launched_ranks
from ..formats.targets.plain import OUTPUT_DTYPES
from ..loaders.opening import open_checkpoint
from .common.output import Conversion, add_output_arguments, import_torch, save


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", type=Path, help="the model that the adapter was trained on")
    add("lora", metavar="LORA", type=Path, help="a folder with adapter_config.json")
    add_output_arguments(parser)
    add("--dtype", choices=OUTPUT_DTYPES, default="auto", help="what a quantized base becomes")


def run(arguments: Namespace) -> Conversion | None:
    import_torch()
    from ..convert.merge.lora import merge_lora

    with launched_ranks() as ranks:
        base = open_checkpoint(arguments.base)
        merged, report = merge_lora(base, arguments.lora, dtype=arguments.dtype)
        saved = save(merged, arguments, ranks)
    return Conversion(report, saved) if ranks.index == 0 else None
