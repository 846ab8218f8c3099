"""A plan as Megatron-LM's command-line flags."""

from __future__ import annotations

from collections.abc import Iterator

from ...core.layout import Stages
from .search.plan import Plan

SHARDING_STRATEGIES = {2: "optim_grads", 3: "optim_grads_params"}
CUDA_DEFAULT_CONNECTIONS = 8
VOCABULARY_STEP = 128  # Megatron's, on each tensor-parallel rank


def megatron_flags(plan: Plan, vocabulary: int | None) -> Iterator[str]:
    """Yield the flags of the layout, as a shell takes them. The model's own are not included."""
    job, strategy = plan.job, plan.strategy
    tp, sp, ep, mbs, _ = strategy.sharding
    yield f"--tensor-model-parallel-size {tp}"
    yield f"--pipeline-model-parallel-size {strategy.pp}"
    counts = [count for row in plan.split for count in row]
    if job.tinker_compatible and strategy.pp > 1:  # Tinker's trainer is MindSpeed-LLM
        yield f"--num-layer-list {','.join(map(str, counts))}"
    elif len(set(counts)) > 1:
        yield f'--pipeline-model-parallel-layout "{_layout_string(plan.split)}"'
    elif strategy.vpp > 1:
        yield f"--num-layers-per-virtual-pipeline-stage {counts[0]}"
    if ep > 1:
        yield f"--expert-model-parallel-size {ep}"
    if sp:
        yield "--sequence-parallel"
    if vocabulary:  # Megatron would pad the tokenizer's size, which is often not the embedding's
        padding = -vocabulary % (VOCABULARY_STEP * tp) if vocabulary % tp else 0
        yield f"--padded-vocab-size {vocabulary + padding}"
    yield f"--micro-batch-size {mbs}"
    yield f"--global-batch-size {job.global_batch_size}"
    yield f"--seq-length {job.seq_length}"
    if job.precision != "fp32":
        yield f"--{job.precision}"
    if strategy.zero:
        yield "--use-distributed-optimizer"
    if strategy.zero in SHARDING_STRATEGIES:
        yield "--use-megatron-fsdp"
        yield f"--data-parallel-sharding-strategy {SHARDING_STRATEGIES[strategy.zero]}"
        yield "--ckpt-format fsdp_dtensor"
    if strategy.recompute != "none":
        yield f"--recompute-granularity {strategy.recompute}"
    if strategy.recompute == "full":
        yield "--recompute-method uniform"
        yield "--recompute-num-layers 1"


def megatron_environment(plan: Plan) -> dict[str, str]:
    """Return the variables without which Megatron refuses the flags, on GPUs before Blackwell."""
    strategy = plan.strategy
    if strategy.zero in SHARDING_STRATEGIES:  # its FSDP refuses 1, which launch scripts often set
        return {"CUDA_DEVICE_MAX_CONNECTIONS": str(CUDA_DEFAULT_CONNECTIONS)}
    return {"CUDA_DEVICE_MAX_CONNECTIONS": "1"} if strategy.sharding.tp > 1 else {}


def _layout_string(split: Stages) -> str:
    """Write E for the embedding, t for a layer and L for the loss, with | between stages."""
    return "E" + "|".join(f"t*{count}" if count else "" for row in split for count in row) + ",L"
