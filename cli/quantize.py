"""Round a checkpoint's weights to a smaller format, and report each layer's error."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ..convert.writers.ranks import launched_ranks
from ..formats.targets.formats import FORMATS
from ..loaders.opening import open_checkpoint
from .common.output import Conversion, add_conversion_arguments, import_torch, save


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--format",
        choices=FORMATS,
        required=True,
        help="ComfyUI's scaled FP8, FP8 in blocks, or compressed-tensors int8 or int4",
    )
    add("--group-size", metavar="N", type=int, help="by default the largest that fits the layers")
    add(
        "--include",
        metavar="LAYER",
        action="append",
        default=[],
        help="an embedding, router or head to quantize after all (repeatable)",
    )
    add_conversion_arguments(parser, "a layer to keep in full precision")


def run(arguments: Namespace) -> Conversion | None:
    import_torch()
    from ..convert.quantize import quantize

    with launched_ranks() as ranks:
        quantized, quantizer = quantize(
            open_checkpoint(arguments.source),
            arguments.format,
            group_size=arguments.group_size,
            ignore=arguments.ignore,
            include=arguments.include,
            device=arguments.device,
            max_memory=arguments.max_memory,
        )
        saved = save(quantized, arguments, ranks, quantizer.errors)
    return Conversion(quantizer.report(), saved) if ranks.index == 0 else None
