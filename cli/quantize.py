"""Round a checkpoint's weights to a smaller format, and report each layer's error."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from ..convert.writers.gguf import check_suffix
from ..convert.writers.ranks import launched_ranks
from ..formats.targets.gguf import ALL_FORMATS, GGUF_FORMATS
from ..loaders.opening import open_checkpoint
from .common.arguments import size
from .common.bar import progress_bar
from .common.output import Conversion, add_conversion_arguments, import_torch, save


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--format",
        metavar="FORMAT",
        choices=ALL_FORMATS,
        required=True,
        help=f"{', '.join(ALL_FORMATS)}; for the gguf ones DST is NAME.gguf",
    )
    add("--size", metavar="SIZE", type=size, help="the most that gguf-fit may write, such as 10G")
    add("--group-size", metavar="N", type=int, help="by default the largest that fits the layers")
    add(
        "--include",
        metavar="LAYER",
        action="append",
        default=[],
        help="a sensitive layer to quantize after all, or the word modulation (repeatable)",
    )
    add_conversion_arguments(parser, "a layer to keep in full precision")


def run(arguments: Namespace) -> Conversion | None:
    check_suffix(arguments.destination, is_gguf=arguments.format in GGUF_FORMATS)
    import_torch()
    from ..convert.quantize import quantize

    with launched_ranks() as ranks:
        with progress_bar("Measuring") as progress:
            quantized, quantizer = quantize(
                open_checkpoint(arguments.source),
                arguments.format,
                group_size=arguments.group_size,
                ignore=arguments.ignore,
                include=arguments.include,
                device=arguments.device,
                max_memory=arguments.max_memory,
                size=arguments.size,
                progress=progress,
            )
        saved = save(quantized, arguments, ranks, quantizer.errors)
    return Conversion(quantizer.report(), saved) if ranks.index == 0 else None
