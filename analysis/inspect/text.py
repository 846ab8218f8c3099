"""A model's report as text for a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...core.text import counted, escaped, examples, format_bytes, printable
from ..model.kv_cache import ELEMENT_BYTES
from ..model.tree import Module
from .figures import ModelFigures, Share
from .identity import Identity

UNKNOWN = "unknown"
MAX_TREE_ROWS = 40  # about a screen; the JSON has the whole tree
MAX_NAME_COLUMNS = 56  # keeps a row within 100 columns
MAX_LISTED = 30  # of a pickle's classes and sections, and of the header's metadata

Row = Sequence[str]


def describe(report: ModelFigures) -> str:
    blocks = (
        _summary(report),
        _lora(report.identity),
        _experts(report),
        _shares("Component", report.components, report),
        _shares("Dtype", report.dtypes, report),
        _schemes(report),
        _pickle(report),
        _tree(report),
        _metadata(report.identity),
        [f"Note: {note}" for note in report.notes],
    )
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def format_count(count: int | None) -> str:
    """Write a number of parameters as model cards do: 8.03B."""
    if count is None:
        return UNKNOWN
    for unit, size in (("T", 1e12), ("B", 1e9), ("M", 1e6), ("K", 1e3)):
        if count >= size:
            value = count / size
            return f"{value:,.0f}{unit}" if value >= 100 else f"{value:.3g}{unit}"
    return str(count)


def _summary(report: ModelFigures) -> list[str]:
    kind = [report.architecture, report.format, "from the cache" if report.cached else None]
    shape = {
        "{:,} layers": report.num_layers,
        "hidden size {:,}": report.hidden_size,
        "{:,} heads": report.attention_heads,
        "context up to {:,}": report.max_context,
    }
    is_language_model = report.identity.is_language_model
    rows = {
        **_identity(report.identity),
        "Model": ", ".join(filter(None, kind)),
        "Size": f"{format_bytes(report.total_bytes)} in {counted(report.tensor_count, 'tensor')}",
        "Parameters": _parameters(report),
        "Shape": ", ".join(text.format(value) for text, value in shape.items() if value),
        "Experts": _routing(report) if is_language_model or report.moe.layers else "",
        "KV cache": _kv_cache(report) if is_language_model or report.kv else "",
        "": _kv_layers(report),
    }
    return [escaped(report.path), *(f"  {k:<12}{text}" for k, text in rows.items() if text)]


def _identity(identity: Identity) -> dict[str, str | None]:
    if identity.is_language_model:  # only some are of use in ComfyUI, and `Model` has the family
        return {"Kind": identity.kind}
    return {
        "Kind": identity.kind,
        "Family": identity.family and f"{identity.family}, going by {identity.family_source}",
        "Belongs in": identity.folder and f"models/{identity.folder}, for {identity.loader}",
    }


def _lora(identity: Identity) -> list[str]:
    """Its notes are among the report's."""
    return str(replace(identity.lora, notes=())).splitlines() if identity.lora else []


def _metadata(identity: Identity) -> list[str]:
    if identity.is_language_model or not identity.metadata:
        return []
    shown = identity.metadata[:MAX_LISTED]
    lines = ["Metadata", *(f"  {key}: {value}" for key, value in shown)]
    hidden = identity.metadata_count - len(shown)
    return [*lines, f"  and {hidden:,} more"] if hidden else lines


def _parameters(report: ModelFigures) -> str:
    total = report.total_params
    parts = [UNKNOWN if total is None else f"{format_count(total)} ({total:,})"]
    if report.mtp_bytes:
        parts.append(f"{format_count(report.main_params)} without MTP")
    if report.moe.layers:
        parts.append(f"active per token: {format_count(report.active_params)}")
    return ", ".join(parts)


def _routing(report: ModelFigures) -> str:
    moe = report.moe
    if not moe.layers:
        return UNKNOWN if moe.is_unrecognized else "none, the model is dense"
    bound = "up to " if len({layer.experts for layer in moe.layers}) > 1 else ""
    return (
        f"{bound}{moe.experts_per_layer or UNKNOWN} in each of {counted(len(moe.layers), 'layer')}"
        f", per token: {moe.experts_per_token or UNKNOWN}"
    )


def _kv_cache(report: ModelFigures) -> str:
    if report.kv is None:
        return f"{UNKNOWN} (only a decoder keeps one, and its size needs a config)"
    if not report.kv.layers:
        return "none, no layer keeps anything per token"
    return (
        f"{format_bytes(report.kv.nbytes(1))} per token, "
        f"{format_bytes(report.kv.nbytes(report.context))} at {counted(report.context, 'token')}"
    )


def _kv_layers(report: ModelFigures) -> str:
    if (kv := report.kv) is None or not kv.layers:
        return ""
    parts = [
        f"{kv.kind.upper()} in {8 * ELEMENT_BYTES} bits",
        counted(kv.full_layers, "full layer"),
    ]
    if kv.window:
        parts.append(f"{kv.windowed_layers} with a window of {kv.window:,}")
    if (without := (report.num_layers or 0) - len(kv.layers)) > 0:
        parts.append(f"{without} with no cache of their own")
    return ", ".join(parts)


def _experts(report: ModelFigures) -> list[str]:
    if not report.moe.layers:
        return []
    one, routed = report.moe.one_expert_bytes, report.moe.routed_bytes
    sizes = {
        "routed experts": routed,
        "  one, across all layers": one,
        "  the others": None if one is None else routed - one,
        "the rest": report.rest_bytes,
        "  shared experts": report.moe.shared_bytes,
        "  multi-token prediction": report.mtp_bytes,
        "  other": report.other_bytes,
    }
    rows = [(name, *_size(nbytes, report)) for name, nbytes in sizes.items()]
    return _table(("Mixture of experts", "Size", "Share"), rows)


def _shares(title: str, shares: Sequence[Share], report: ModelFigures) -> list[str]:
    rows = [
        (
            share.name,
            f"{share.tensor_count:,}",
            format_count(share.params),
            *_size(share.nbytes, report),
        )
        for share in shares
    ]
    return _table((title, "Tensors", "Parameters", "Size", "Share"), rows)


def _schemes(report: ModelFigures) -> list[str]:
    lines = _shares("Quantization", report.schemes, report)
    if report.quant_scale_bytes:
        lines.append(f"  Scales and the like take {format_bytes(report.quant_scale_bytes)}.")
    return lines


def _pickle(report: ModelFigures) -> list[str]:
    rows = [
        (printable(section.name), f"{section.tensor_count:,}", format_bytes(section.nbytes))
        for section in report.other_sections[:MAX_LISTED]
    ]
    lines = _table(("Beside the weights", "Tensors", "Size"), rows)
    if report.optimizer_bytes:
        everything = report.total_bytes + sum(x.nbytes for x in report.other_sections)
        lines.append(
            f"  Optimizer state is {format_bytes(report.optimizer_bytes)}, "
            f"{report.optimizer_bytes / everything:.0%} of all tensors in the file."
        )
    if report.pickle_classes:
        names = examples(report.pickle_classes, MAX_LISTED)
        lines.append(f"The pickle names these, of which none was imported: {names}.")
    return lines


def _tree(report: ModelFigures) -> list[str]:
    """Show as many levels as fit on a screen."""
    rows, depth = list(_branches(report.modules, 1)), 2
    while len(rows) < len(deeper := list(_branches(report.modules, depth))) <= MAX_TREE_ROWS:
        rows, depth = deeper, depth + 1
    lines = _table(("Module", "Repeats", "Parameters each", "Size each"), rows[:MAX_TREE_ROWS])
    hidden = len(rows) - MAX_TREE_ROWS
    return [*lines, f"  and {hidden:,} more"] if hidden > 0 else lines


def _branches(modules: Sequence[Module], depth: int, indent: str = "") -> Iterator[Row]:
    for module in modules:
        name, repeats = module.name, module.repeats
        while len(module.children) == 1 and 1 in (repeats, module.children[0].repeats):
            module = module.children[0]
            name, repeats = f"{name}.{module.name}", repeats * module.repeats
        times = f"x{repeats}" if repeats > 1 else ""
        yield (
            indent + printable(name),
            times,
            format_count(module.params),
            format_bytes(module.nbytes),
        )
        if depth > 1 and any(child.children for child in module.children):
            yield from _branches(module.children, depth - 1, f"{indent}  ")


def _size(nbytes: int | None, report: ModelFigures) -> tuple[str, str]:
    percent = report.percent(nbytes)
    return (
        UNKNOWN if nbytes is None else format_bytes(nbytes),
        "" if percent is None else f"{percent:.1f}%",
    )


def _table(heading: Row, rows: Sequence[Row]) -> list[str]:
    """Align the first column left and the others right. Without rows there is no table."""
    if not rows:
        return []
    cells = [heading, *((f"  {_shortened(name)}", *rest) for name, *rest in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]).rstrip()
        for name, *rest in cells
    ]


def _shortened(name: str) -> str:
    half = MAX_NAME_COLUMNS // 2 - 2
    return name if len(name) <= MAX_NAME_COLUMNS else f"{name[:half]}...{name[-half:]}"
