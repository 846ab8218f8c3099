"""A plan report as text for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

from ...core.text import counted, escaped
from ..inspect.text import format_count
from .outcome import Outcome
from .search.plan import Plan, Stage

MAX_LISTED_STAGES = 8  # in a table's cell; beyond that, equal neighbours are counted


def describe(report: Outcome) -> str:
    plan = report.plan
    blocks = [
        _heading(report),
        _ranking(report),
        _rejection(report),
        _summary(report),
        _stages(plan),
        *(_detail(plan, stage) for stage in plan.stages if report.detail),
        _flags(report),
        [f"Note: {note}" for note in report.notes],
    ]
    return "\n\n".join("\n".join(lines) for lines in map(list, blocks) if lines)


def nothing_fits(report: Outcome) -> str:
    needed, limit = _mib(report.plan.peak_mib), _mib(report.memory_limit_mib or 0)
    if report.strategies_considered == 1:
        problem = f"This layout does not fit: it needs {needed} MiB, and the limit is {limit}."
    else:
        problem = f"No layout fits in {limit} MiB: the smallest needs {needed}."
    if not report.shape:
        return f"{problem} Add devices, or profile a larger TP or shorter sequences."
    lora = "" if report.plan.job.lora_rank else ", train a LoRA"
    return f"{problem} Add devices{lora} or shorten the sequences."


def why_rejected(report: Outcome, plan: Plan) -> str:
    stage, limit = plan.fullest, report.memory_limit_mib or 0
    parts = sorted(stage.memory_mib.items(), key=lambda part: -part[1])
    return (
        f"Stage {stage.index} needs {_mib(stage.peak_mib)} MiB, which is "
        f"{_mib(stage.peak_mib - limit)} over the limit of {_mib(limit)}: "
        f"{', '.join(f'{name} {_mib(size)}' for name, size in parts)}."
    )


def _heading(report: Outcome) -> Iterator[str]:
    job, limit = report.plan.job, report.memory_limit_mib
    size = f"{format_count(report.shape.params)} parameters" if report.shape else "measured blocks"
    lora = f", LoRA of rank {job.lora_rank}" if job.lora_rank else ""
    yield f"{escaped(report.source)}: {size}, {counted(job.layers, 'layer')}, {job.precision}{lora}"
    devices = f"{job.devices:,} x {report.accelerator.name}"
    yield (
        f"{devices if report.shape else counted(job.devices, 'device')}, "
        f"{min(job.devices, job.devices_per_node):,} per node, "
        f"{f'under {_mib(limit)} MiB each' if limit else 'no memory limit'}; "
        f"batches of {job.global_batch_size:,} x {job.seq_length:,} tokens"
    )
    if report.shape:
        device = report.accelerator
        yield (
            f"Estimated for {device.matmul_share:.0%} of {device.tflops:g} TFLOPS and "
            f"{device.memory_gb_per_s:g} GB/s to memory, with {device.intra_node_gb_per_s:g} GB/s "
            f"in a node and {device.inter_node_gb_per_s:g} between nodes"
        )


def _ranking(report: Outcome) -> list[str]:
    if not report.fits:
        return [nothing_fits(report)]
    if report.strategies_considered == len(report.best) == 1:
        return []
    heading = "TP SP PP VPP DP EP MBS ZeRO recompute layers ms/iteration tokens/s/device MiB"
    rows = []
    for plan in report.best:
        strategy, (tp, sp, ep, mbs, _) = plan.strategy, plan.strategy.sharding
        sizes = tp, "on" if sp else "off", strategy.pp, strategy.vpp, strategy.dp, ep, mbs
        speed = f"{plan.tokens_per_s / plan.job.devices:,.1f}"
        figures = _layers(plan), _ms(plan.iteration_us), speed, _mib(plan.peak_mib)
        rows.append([*map(str, (*sizes, strategy.zero, strategy.recompute)), *figures])
    title = f"The fastest that fit, of {report.strategies_considered:,} strategies:"
    return [title, *_table(heading.split(), rows)]


def _rejection(report: Outcome) -> Iterator[str]:
    if plan := report.rejected:
        yield f"The fastest that does not fit, at {_ms(plan.iteration_us)} ms: {_name(plan)}"
        yield f"  {why_rejected(report, plan)}"


def _summary(report: Outcome) -> Iterator[str]:
    plan = report.plan
    title = "Layout" if report.strategies_considered == 1 else "Best" if report.fits else "Smallest"
    yield f"{title}: {_name(plan)}"
    parts = " + ".join(f"{name} {_ms(time)}" for name, time in plan.times_us.items())
    yield f"  Iteration: {_ms(plan.iteration_us)} ms = {parts}"
    yield (
        f"  {plan.tokens_per_s:,.0f} tokens/s, {plan.tokens_per_s / plan.job.devices:,.1f} per "
        f"device. Micro-batches: {plan.micro_batches:,}. "
        f"Bubble: {plan.bubble_ratio:.1%} of the working time."
    )


def _stages(plan: Plan) -> list[str]:
    first = plan.stages[0]
    heading = ["stage", "layers", *first.times_us, "ms", *first.memory_mib, "MiB"]
    rows = [
        [
            str(stage.index),
            str(stage.layers),
            *map(_ms, (*stage.times_us.values(), stage.time_us)),
            *map(_mib, (*stage.memory_mib.values(), stage.peak_mib)),
        ]
        for stage in plan.stages
    ]
    return ["Each stage's time for a micro-batch, and its peak memory:", *_table(heading, rows)]


def _detail(plan: Plan, stage: Stage) -> Iterator[str]:
    yield f"Stage {stage.index}, block by block (microseconds and MiB for one block):"
    heading = "block count forward backward exchange weights input activations +mask memory"
    rows = []
    for run in stage.runs:
        own = run.terms
        times = own.forward_us, own.backward_us, own.exchange_us
        sizes = own.inputs_mib, own.activations_mib, own.activations_mib + own.mask_mib
        figures = *times, own.weights_mib, *sizes, own.memory_mib(run.in_flight)
        rows.append([run.block.name, str(run.count), *(f"{figure:,.3f}" for figure in figures)])
    yield from _table(heading.split(), rows)
    terms, strategy = stage.terms, plan.strategy
    time = _sum(
        ("forward", terms.forward_us / 1000),
        ("backward", terms.backward_us / 1000),
        ("exchange", terms.exchange_us / 1000),
        ("receive", stage.receive_us / 1000),
        ("send", stage.send_us / 1000),
    )
    yield f"  t {stage.time_us / 1000:,.3f} ms = {time}"
    update = _sum(
        ("gradient sync", terms.gradient_sync_us / 1000),
        ("optimizer step", terms.optimizer_step_us / 1000),
    )
    yield (
        f"  iteration {plan.stage_iteration_us(stage) / 1000:,.3f} ms = bubble "
        f"{plan.bubble_us(stage) / 1000:,.3f} + {plan.micro_batches:,} x t + {update}"
    )
    unsharded = _sum(
        ("master", terms.unsharded_master_mib), ("state", terms.unsharded_optimizer_state_mib)
    )
    yield f"  optimizer before sharding: {unsharded} MiB; d = {strategy.dp if strategy.zero else 1}"
    kept = _sum(("inputs", terms.inputs_mib), ("activations", terms.activations_mib))
    yield f"  a micro-batch keeps: {kept} MiB; n = {stage.in_flight:g}"
    state = _sum(
        ("weights", terms.weights_mib),
        ("gradients", terms.gradients_mib),
        ("bf16 copy", terms.gradient_copy_mib),
        ("master", terms.master_mib),
        ("optimizer state", terms.optimizer_state_mib),
    )
    rest = _sum(
        ("in flight", stage.in_flight_mib),
        ("mask", terms.mask_mib),
        ("extra activations", stage.extra_activations_mib),
        ("recomputed", stage.recomputed_mib),
        ("gathered", stage.gathered_mib),
        ("reserved", stage.reserved_mib),
    )
    yield f"  memory {stage.peak_mib:,.3f} MiB = {state}\n      + {rest}"


def _flags(report: Outcome) -> Iterator[str]:
    if not report.fits:
        return
    for name, value in report.megatron_environment.items():
        yield f"Before starting Megatron:\n  export {name}={value}"
    yield f"Megatron flags:\n  {report.megatron_flags}"
    if report.needs_engine_names:
        yield "For these flags, reshard with transformer_engine: true. A saved layout has that."


def _name(plan: Plan) -> str:
    return f"{plan.strategy}, layers {_layers(plan)}"


def _layers(plan: Plan) -> str:
    counts = [stage.layers for stage in plan.stages]
    if len(counts) <= MAX_LISTED_STAGES:
        return ",".join(map(str, counts))
    runs = ((len(list(equal)), layers) for layers, equal in groupby(counts))
    return ",".join(f"{times}x{layers}" if times > 1 else str(layers) for times, layers in runs)


def _sum(*terms: tuple[str, float]) -> str:
    return " + ".join(f"{name} {value:,.3f}" for name, value in terms)


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    return ["  " + "  ".join(map(str.rjust, row, widths)) for row in (heading, *rows)]


def _ms(microseconds: float) -> str:
    return f"{microseconds / 1000:,.1f}"


def _mib(size: float) -> str:
    return f"{size:,.0f}" if size >= 100 else f"{size:.3g}"
