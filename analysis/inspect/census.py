"""Take a checkpoint's census: from its headers and config to a report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from ...core.ggml import BLOCK_TYPES
from ...core.scheme import Scheme
from ...core.text import counted
from ...formats.kinds import Kind
from ...loaders.checkpoint import Checkpoint
from ..model.anatomy import Anatomy, Part, dissect, main_stack
from ..model.attention import describe_cache
from ..model.facts import Facts, facts_of
from ..model.inventory import Entry, total_bytes, total_params
from ..model.moe import Moe, measure_experts
from ..model.parameters import count_parameters
from ..model.tree import fold_modules
from .figures import Share
from .identifying import identify
from .report import ModelReport


def take_census(checkpoint: Checkpoint) -> ModelReport:
    entries, counting_notes = count_parameters(checkpoint)
    stack = main_stack(entries)
    facts = facts_of(checkpoint, component=(stack or "").partition(".")[0])
    anatomy = dissect(entries, stack, facts)
    moe = measure_experts(anatomy, facts)
    main = [e for part, members in anatomy.parts.items() if part is not Part.MTP for e in members]
    kv = describe_cache(anatomy, facts)
    identity, own_notes = identify(checkpoint, entries, facts.architecture, kv is not None)
    caveats = () if identity.kind == Kind.LORA.value else _caveats(anatomy, facts, moe)
    return ModelReport(
        path=str(checkpoint.path),
        format=checkpoint.format,
        architecture=facts.architecture,
        tensor_count=len(checkpoint),
        stored_elements=sum(
            entry.info.numel * entry.info.dtype.values_per_element * entry.copies
            for entry in entries
        ),
        total_bytes=total_bytes(entries),
        total_params=total_params(entries),
        main_params=total_params(main),
        input_embedding_params=total_params(anatomy.of(Part.EMBEDDING)),
        quant_scale_bytes=_scale_bytes(entries),
        mtp_bytes=total_bytes(anatomy.of(Part.MTP)),
        num_layers=facts.layers or len(anatomy.layers) or None,
        hidden_size=facts.count("hidden_size") or None,
        attention_heads=facts.count("heads") or None,
        max_context=facts.count("max_context") or None,
        moe=moe,
        kv=kv,
        dtypes=_shares(_grouped(entries, lambda e: e.info.dtype.code or e.info.dtype.name)),
        components=_shares({part.value: members for part, members in anatomy.parts.items()}),
        schemes=_shares(_grouped([e for e in entries if e.scheme], lambda e: e.scheme)),
        modules=fold_modules(entries),
        other_sections=checkpoint.other_sections,
        pickle_classes=checkpoint.pickle_classes,
        notes=(*checkpoint.notes, *counting_notes, *own_notes, *caveats),
        identity=identity,
    )


def _grouped(entries: Sequence[Entry], key: Callable[[Entry], str]) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _shares(groups: Mapping[str, Sequence[Entry]]) -> tuple[Share, ...]:
    shares = [
        Share(name, sum(e.copies for e in members), total_params(members), total_bytes(members))
        for name, members in groups.items()
    ]
    return tuple(sorted(shares, key=lambda share: (-share.nbytes, share.name)))


def _scale_bytes(entries: Sequence[Entry]) -> int | None:
    """Add up the scales: tensors of their own, and what GGUF's blocks hold beside their codes."""
    total = 0
    for entry in entries:
        dtype = entry.info.dtype
        if entry.params is None or (dtype.block_values > 1 and dtype.name not in BLOCK_TYPES):
            return None
        if entry.is_scale:
            total += entry.nbytes
        elif dtype.block_values > 1:
            code_bits = entry.info.numel * entry.copies * Scheme.of_blocks(dtype.name).bits
            total += entry.nbytes - code_bits // 8
    return total


def _caveats(anatomy: Anatomy, facts: Facts, moe: Moe) -> Iterator[str]:
    if facts.layers and 0 < len(anatomy.layers) < facts.layers:
        yield (
            f"The config states {counted(facts.layers, 'layer')}, but there are weights for "
            f"{len(anatomy.layers):,}. The sizes are those of the weights that are here."
        )
    stated = facts.count("experts")
    if moe.is_unrecognized:
        yield "The config states experts, but no tensors were recognised as such."
    elif stated and moe.layers and moe.experts_per_layer not in (stated, None):
        yield (
            f"The config states {counted(stated, 'expert')} per layer, but there are weights for "
            f"{moe.experts_per_layer:,}."
        )
    if moe.layers and moe.experts_per_token is None:
        yield "No config says how many experts a token uses, so the active parameters are unknown."
    head, embedding = (total_params(anatomy.of(part)) for part in (Part.HEAD, Part.EMBEDDING))
    if facts.flag("tie_word_embeddings") and head and head == embedding:
        yield "The config ties the output head to the embedding. Both are stored, so both count."
    if facts.count("index_dim"):
        yield "The KV cache leaves out the keys that the sparse attention's indexer keeps."
    for problem in sorted(facts.config.problems):
        yield f"A setting of the config was not used: {problem}"
