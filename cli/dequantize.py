"""Turn a quantized checkpoint back into plain weights, exactly."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..convert.writers.ranks import launched_ranks
from ..formats.targets.plain import OUTPUT_DTYPES
from ..loaders.opening import open_checkpoint
from .common.output import Conversion, add_conversion_arguments, import_torch, is_one_file, save


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--dtype",
        choices=OUTPUT_DTYPES,
        default="auto",
        help="of decoded weights; auto: the model's",
    )
    add("--config", metavar="FILE", type=Path, help="JSON that overrides the quantization config")
    add_conversion_arguments(parser, "a layer to leave quantized")


def run(arguments: Namespace) -> Conversion | None:
    import_torch()
    from ..convert.dequantize import dequantize
    from ..formats.llama_cpp import with_transformers_names

    with launched_ranks() as ranks:
        plain, report = dequantize(
            open_checkpoint(arguments.source),
            dtype=arguments.dtype,
            device=arguments.device,
            config=arguments.config,
            ignore=arguments.ignore,
            max_memory=arguments.max_memory,
        )
        plain = plain if is_one_file(arguments) else with_transformers_names(plain)
        saved = save(plain, arguments, ranks)
    return Conversion(report, saved) if ranks.index == 0 else None
