"""Merge one or more LoRAs into their base model."""

from __future__ import annotations

from argparse import Action, ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ..convert.writers.ranks import launched_ranks
from ..core.errors import WeightsmithError
from ..core.report import Report
from ..core.text import counted
from ..formats.targets.plain import OUTPUT_DTYPES
from ..loaders.opening import open_checkpoint
from .common.output import Conversion, add_output_arguments, import_torch, save


class _Check(Action):
    """A flag that also lets DST be left out."""

    def __call__(self, parser: ArgumentParser, namespace: Namespace, *_: object) -> None:
        namespace.check = True
        next(action for action in parser._actions if action.dest == "destination").required = False


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("base", metavar="BASE", type=Path, help="the model that the LoRA was trained on")
    add("lora", metavar="LORA", type=Path, help="a LoRA's file, or a folder that PEFT saved")
    add_output_arguments(parser)
    add(
        "--lora",
        dest="more",
        metavar="LORA",
        type=Path,
        action="append",
        default=[],
        help="a further LoRA (repeatable)",
    )
    add(
        "--strength",
        metavar="X",
        type=float,
        action="append",
        default=[],
        help="1 by default; give it once for each LoRA, in their order",
    )
    add("--partial", action="store_true", help="leave out the layers that do not fit")
    add("--check", action=_Check, nargs=0, default=False, help="only say whether the LoRAs fit")
    add("--dtype", choices=OUTPUT_DTYPES, default="auto", help="what a quantized base becomes")


def run(arguments: Namespace) -> Report | None:
    loras = [arguments.lora, *arguments.more]
    strengths = arguments.strength or [1.0] * len(loras)
    if len(strengths) != len(loras):
        raise WeightsmithError(
            f"{counted(len(loras), 'LoRA')} cannot have {counted(len(strengths), 'strength')}.",
            "Give one for each, or none.",
        )
    import_torch()
    from ..convert.merge.lora import merge_lora

    with launched_ranks() as ranks:
        (lora, strength), *more = zip(loras, strengths, strict=True)
        merged, report = merge_lora(
            open_checkpoint(arguments.base),
            lora,
            dtype=arguments.dtype,
            strength=strength,
            more=more,
            partial=arguments.partial,
        )
        if arguments.check:
            return replace(report, is_a_check=True) if ranks.index == 0 else None
        saved = save(merged, arguments, ranks)
    return Conversion(report, saved) if ranks.index == 0 else None
