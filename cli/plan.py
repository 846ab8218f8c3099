"""Cost a parallel training layout, or search for the fastest ones that fit."""

from __future__ import annotations

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import fields, replace
from pathlib import Path

from ..analysis.training.accelerators import ACCELERATORS, Accelerator, describe_accelerator
from ..analysis.training.job import PRECISIONS, RECOMPUTE, ZERO_STAGES, Choices
from ..core.errors import FileError, OutputError, PlanError
from ..core.files import check_output
from ..core.layout import LAYOUT_SUFFIXES, Stages
from ..core.report import Report
from .common.arguments import local_or_from_hub, size
from .common.html_page import add_html_arguments

EVEN = "even"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        nargs="?",
        help="weights, a folder, config.json or hf://OWNER/NAME",
    )
    add("--profile", metavar="DIR", type=Path, help="measured blocks, as Tinker writes them")
    add("--tinker-compatible", action="store_true", help="give Tinker's own figures")
    add("--top", metavar="N", type=int, default=10, help="layouts to list (default: %(default)s)")
    add("--detail", action="store_true", help="each block's figures and each stage's sums")
    add("-o", "--save-layout", metavar="FILE", type=Path, help="write the winner for reshard")
    add_html_arguments(parser, "plan")

    add = parser.add_argument_group("the job").add_argument
    add("--layers", metavar="N", type=int, help="default: the model's, or the profile's")
    add("--seq-length", metavar="N", type=int, help="default: the profile's, or 4096")
    add("--global-batch-size", metavar="N", type=int, help="default: 8 for each device")
    add("--precision", choices=PRECISIONS, help="default: the profile's, or bf16")
    add("--master-multiplier", metavar="X", type=float, help="times the 16-bit weights (bf16: 2)")
    add(
        "--optimizer-multiplier", metavar="X", type=float, help="times the 16-bit weights (Adam: 4)"
    )
    add("--lora-rank", metavar="N", type=int, default=0, help="train a LoRA on all linear layers")
    add("--no-flash-attention", action="store_true", help="attention keeps its scores")

    add = parser.add_argument_group("the devices").add_argument
    add("--devices", metavar="N", type=int, default=8, help="default: %(default)s")
    add("--devices-per-node", metavar="N", type=int, default=8, help="default: %(default)s")
    add("--memory-limit", metavar="SIZE", type=_size_text, help="default: the accelerator's memory")
    add("--accelerator", metavar="NAME", help=f"{', '.join(ACCELERATORS)} (default: the first)")
    add("--tflops", metavar="X", type=float, help="dense, in 16 bits")
    add("--memory-bandwidth", metavar="GB/S", type=float, help="of a device's own memory")
    add("--intra-node-bandwidth", metavar="GB/S", type=float, help="per device, one way")
    add("--inter-node-bandwidth", metavar="GB/S", type=float, help="per device, one way")

    add = parser.add_argument_group("the layout (what is not given is searched)").add_argument
    for name, kind in (("tp", "tensor"), ("pp", "pipeline"), ("dp", "data"), ("ep", "expert")):
        add(f"--{name}", metavar="N", type=int, help=f"{kind}-parallel size")
    add("--vpp", metavar="N", type=int, help="virtual stages on each pipeline rank")
    add("--sp", action=BooleanOptionalAction, help="sequence parallelism")
    add("--mbs", "--micro-batch-size", metavar="N", type=int, help="sequences per micro-batch")
    add("--zero", type=int, choices=ZERO_STAGES, help="1 is the distributed optimizer")
    add("--recompute", choices=RECOMPUTE, help="which activations are computed again")
    add("--stage-layers", metavar="LIST", type=_stages, help="7,9,9,7; virtual: 4,4/4,4; or even")
    add("--layout", metavar="FILE", type=Path, help="take TP, EP and the stages from a layout file")


def run(arguments: Namespace) -> Report:
    from ..analysis.training.planning import plan_training
    from ..analysis.training.request import Request

    model = arguments.model
    if not model and not arguments.profile:
        arguments.usage_error("give a MODEL, or --profile DIR")
    if arguments.save_layout:
        _check_layout_output(arguments)
    given = {f.name: getattr(arguments, f.name) for f in fields(Request) if f.name in arguments}
    given |= {"model": model and local_or_from_hub(model), "accelerator": _accelerator(arguments)}
    given["choices"] = _choices(arguments)
    report = plan_training(**given, flash_attention=not arguments.no_flash_attention)
    if arguments.save_layout:
        report.save_layout(arguments.save_layout, overwrite=arguments.force)
    return report


def _accelerator(arguments: Namespace) -> Accelerator | None:
    figures = {
        "tflops": arguments.tflops,
        "memory_gb_per_s": arguments.memory_bandwidth,
        "intra_node_gb_per_s": arguments.intra_node_bandwidth,
        "inter_node_gb_per_s": arguments.inter_node_bandwidth,
    }
    given = {key for key, value in figures.items() if value is not None}
    if arguments.profile and given - {"memory_gb_per_s"}:
        raise PlanError(
            "A profile has its own times and links.", "Leave out TFLOPS and link speeds."
        )
    if arguments.accelerator is None and not given:
        return None
    return describe_accelerator(arguments.accelerator, **figures)


def _choices(arguments: Namespace) -> Choices:
    names = "tp", "sp", "ep", "pp", "vpp", "dp", "mbs", "zero", "recompute"
    choices = Choices(**{name: getattr(arguments, name) for name in names})
    if arguments.layout:
        from ..convert.reshard.recipe import read_layout

        if any((choices.tp, choices.ep, choices.pp, arguments.stage_layers)):
            arguments.usage_error("--layout takes the place of --tp, --ep, --pp and --stage-layers")
        if (layout := read_layout(arguments.layout).layout) is None:
            raise FileError(
                arguments.layout, "it has no parallel layout.", "Give one with tp_size."
            )
        choices = replace(choices, tp=layout.tp_size, ep=layout.ep_size)
        return replace(choices, pp=layout.pp_size, stage_layers=layout.llm_pp_layers)
    if arguments.stage_layers == EVEN:
        return replace(choices, even_stages=True)
    return replace(choices, stage_layers=arguments.stage_layers)


def _check_layout_output(arguments: Namespace) -> None:
    from ..convert.writers.model_parts import is_model_part

    path = arguments.save_layout
    if path.suffix.lower() not in LAYOUT_SUFFIXES:  # JSON is YAML too
        raise OutputError(path, "a layout file is JSON.", "End the name in .json.")
    # What else the run reads is refused when the layout is written.
    inputs = [arguments.layout] if arguments.layout else []
    if arguments.model:
        model = Path(arguments.model)
        folder = model.parent if os.path.isfile(model) else model  # noqa: PTH113
        inputs += [file for file in folder.glob("*.json") if is_model_part(file.name)]
    check_output(path, overwrite=arguments.force, inputs=inputs)


def _size_text(text: str) -> str:
    """Check a size, and keep it as text: a bare number may mean MiB."""
    size(text)
    return text


def _stages(text: str) -> Stages | str:
    if text == EVEN:
        return text
    rows = [re.split(r"[,\s]+", row.strip(" [],")) for row in re.split(r"/|\]\s*,\s*\[", text)]
    if not all(re.fullmatch(r"[0-9]{1,9}", count) for row in rows for count in row):
        raise ArgumentTypeError("give each stage's layers, as 7,9,9,7 or 4,4/4,4, or else 'even'")
    return tuple(tuple(map(int, row)) for row in rows)
