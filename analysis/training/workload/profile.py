"""Tinker's profile folders (Ascend/mstt): measured blocks and bandwidths.

profiled_data.csv    config, block name and eight figures; four blocks for each config
p2p_intra_node.csv   a row of sizes in MiB, then a row of bandwidths in MiB/ms
p2p_inter_node.csv   the same between nodes; optional
model_info*.json     seq_length, num_layers and bf16; optional
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, pairwise
from pathlib import Path

from ....core.errors import ProfileError
from ....core.text import examples, printable, quoted
from ....loaders.config import Config
from ....loaders.reading.file_system import DISK
from ....loaders.reading.json_files import read_object
from ..job import MAX_COUNT, Sharding
from .blocks import Block, Blocks
from .network import Link
from .spreadsheet import Row, Sheet, read_sheet

BLOCKS_FILE = "profiled_data.csv"
INTRA_FILE = "p2p_intra_node.csv"
INTER_FILE = "p2p_inter_node.csv"
COLUMNS = (
    "config",
    "block_name",
    "forward-compute",
    "backward_compute",
    "input_size",
    "output_size",
    "weights",
    "activations",
    "fwd_reserved",
    "bwd_reserved",
)
MULTIPLIER_COLUMNS = ("master", "optimizer")  # optional, after the others
BLOCK_NAMES = ("embedding", "transformer_block", "final_norm", "post_process")
FAILED = 1e9  # what the profiler writes for a block that ran out of memory
MIN_BANDWIDTH = 1e-9  # keeps every time finite


@dataclass(frozen=True)
class Profile:
    path: Path
    blocks: Mapping[Sharding, Blocks]
    intra_node: Link
    inter_node: Link
    seq_length: int | None
    layers: int | None
    precision: str
    notes: tuple[str, ...]


def read_profile(path: Path) -> Profile:
    """Read a profile folder, or the one that holds the CSV file `path`."""
    folder, file = (path.parent, path) if DISK.is_file(path) else (path, path / BLOCKS_FILE)
    sheet = _without_title(read_sheet(file))
    blocks, notes = _read_blocks(sheet)
    intra_node = inter_node = _read_link(folder / INTRA_FILE)
    if (folder / INTER_FILE).exists():
        inter_node = _read_link(folder / INTER_FILE)
    else:
        notes.append(f"There is no {INTER_FILE}, so nodes are taken to be as close as devices.")
    info, version = _settings(folder, "model_info*.json"), _settings(folder, "VERSION*.json")
    names = f"{version.get('model_name')} {sheet.rows[-1].cells[0]}"
    is_bf16 = info.flag("bf16") if info.spelling("bf16") else "chatglm" not in names.lower()
    seq_length, layers = (
        value if (value := info.count(key) or 0) > 1 else None
        for key in ("seq_length", "num_layers")  # 1 layer is the profiler's own cut-down model
    )
    precision = "bf16" if is_bf16 else "fp16"
    return Profile(path, blocks, intra_node, inter_node, seq_length, layers, precision, (*notes,))


def _settings(folder: Path, pattern: str) -> Config:
    paths = sorted(folder.glob(pattern))
    if len(paths) > 1:
        names = examples([path.name for path in paths])
        raise ProfileError(folder, f"this holds several profiles' files: {names}.", "Keep one.")
    return Config(read_object(paths[0]), paths[0]) if paths else Config({})


def _without_title(sheet: Sheet) -> Sheet:
    """Drop what stands above Tinker's headings."""
    headed = (i for i, row in enumerate(sheet.rows) if "blockname" in map(_letters, row.cells))
    above = sheet.rows[: next(headed, 0)]
    is_title = all(len(row.cells) < len(COLUMNS) for row in above)
    return replace(sheet, rows=sheet.rows[len(above) :]) if is_title else sheet


def _read_blocks(sheet: Sheet) -> tuple[dict[Sharding, Blocks], list[str]]:
    has_header = all(sheet.parse(cell) is None for cell in sheet.rows[0].cells)
    columns = _find_columns(sheet) if has_header else range(len(COLUMNS) + len(MULTIPLIER_COLUMNS))
    found: dict[Sharding, dict[str, Block]] = {}
    configs = {}
    for row in sheet.rows[has_header:]:
        if has_header and row.cells == sheet.rows[0].cells:
            continue  # of a second file that was appended
        config, name = (sheet.text(row, columns[i], COLUMNS[i]) for i in (0, 1))
        sharding = _sharding(sheet, row, config)
        configs[sharding] = config
        # The profiler appends, so a block's last measurement stands.
        found.setdefault(sharding, {})[name] = _block(sheet, row, columns, name)
    if not found:
        raise ProfileError(
            sheet.path, "it has no rows below its header.", "Profile the model again."
        )
    names = _block_names(sheet, found)
    blocks, failed = {}, []
    for sharding, own in found.items():
        if missing := [name for name in names if name not in own]:
            raise ProfileError(
                sheet.path,
                f"{quoted(configs[sharding])} has no row for {examples(missing)}.",
                "Add it, or remove that configuration's other rows.",
            )
        embedding, layer, norm, head = (own[name] for name in names)
        if any(block.forward_us >= FAILED for block in own.values()):
            failed.append(configs[sharding])
        elif layer.forward_us + layer.backward_us == 0:
            problem = f"the {printable(layer.name)} of {quoted(configs[sharding])} takes no time."
            raise ProfileError(sheet.path, problem, "Profile it again.")
        else:
            blocks[sharding] = Blocks(embedding, (layer,), norm, head)
    if not blocks:
        raise ProfileError(
            sheet.path, "every configuration failed in the profiler.", "Run it again."
        )
    notes = [f"Left out, as the profiler failed on them: {examples(failed)}."] if failed else []
    if any(block.master_multiplier is not None for own in found.values() for block in own.values()):
        notes.append("Columns 11 and 12 are read as the master and optimizer multipliers.")
    return blocks, notes


def _find_columns(sheet: Sheet) -> Sequence[int]:
    """Go by Tinker's headings where they are used, and else by position, as Tinker does."""
    headings = [_letters(cell) for cell in sheet.rows[0].cells]
    places = {name: headings.index(key) for name in COLUMNS if (key := _letters(name)) in headings}
    is_shifted = any(COLUMNS.index(name) != column for name, column in places.items())
    if not (missing := [name for name in COLUMNS if name not in places]):
        columns = list(places.values())
    elif len(headings) >= len(COLUMNS) and all(headings[: len(COLUMNS)]) and not is_shifted:
        columns = list(range(len(COLUMNS)))
    elif places:
        raise ProfileError(sheet.path, f"it has no column {examples(missing, 10)}.", "Add it.")
    else:
        raise ProfileError(
            sheet.path, f"it has {len(headings)} columns.", f"It needs these: {', '.join(COLUMNS)}."
        )
    for column, name in enumerate(MULTIPLIER_COLUMNS, len(COLUMNS)):
        if column in columns or (column < len(headings) and name not in headings[column]):
            break
        columns.append(column)
    return columns


def _block_names(sheet: Sheet, found: Mapping[Sharding, Mapping[str, Block]]) -> Sequence[str]:
    names = list(dict.fromkeys(name for own in found.values() for name in own))
    if set(names) <= set(BLOCK_NAMES):
        return BLOCK_NAMES
    if len(names) != len(BLOCK_NAMES):
        raise ProfileError(
            sheet.path,
            f"its blocks are {examples(names, 6)}.",
            f"It needs four, in this order: {', '.join(BLOCK_NAMES)}.",
        )
    return list(dict.fromkeys([*max(found.values(), key=len), *names]))


def _sharding(sheet: Sheet, row: Row, config: str) -> Sharding:
    stated = {key: int(n) for key, n in re.findall(r"([a-zA-Z]+)([0-9]{1,9})", config)}
    tp, mbs = stated.get("tp", 1), stated.get("mbs", 1)
    if not stated.keys() & {"tp", "mbs"} or not (0 < tp <= MAX_COUNT and 0 < mbs <= MAX_COUNT):
        raise ProfileError(
            sheet.path,
            f"line {row.line} has the config {quoted(config)}.",
            "Name it like llama_tp2_sp1_ep1_mbs1.",
        )
    return Sharding(tp, bool(stated.get("sp")), stated.get("ep") or 1, mbs, stated.get("algo", 0))


def _block(sheet: Sheet, row: Row, columns: Sequence[int], name: str) -> Block:
    if len(row.cells) > max(len(sheet.rows[0].cells), len(COLUMNS) + len(MULTIPLIER_COLUMNS)):
        raise ProfileError(
            sheet.path,
            f"line {row.line} has {len(row.cells)} values, more than there are columns.",
            "With decimal commas, separate the columns by semicolons.",
        )
    values = []
    for column, heading in list(zip(columns, COLUMNS + MULTIPLIER_COLUMNS, strict=False))[2:]:
        if heading in MULTIPLIER_COLUMNS and column >= len(row.cells):
            break
        value = sheet.number(row, column, heading)
        # Activations are a difference of two readings.
        if abs(value) > FAILED or (value < 0 and heading != "activations"):
            problem = f"line {row.line} has {value:g} for {heading}."
            raise ProfileError(sheet.path, problem, f"Give 0 to {FAILED:,.0f}.")
        values.append(value)
    values[6:8] = [max(values[6:8])]  # of what the two passes reserve, only the larger counts
    return Block(printable(name), *values)


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def _read_link(path: Path) -> Link:
    sheet = read_sheet(path)
    width = max(len(row.cells) for row in sheet.rows)
    rows = list(  # a title is narrower, and starts with no number
        dropwhile(lambda r: len(r.cells) < width and sheet.parse(r.cells[0]) is None, sheet.rows)
    )
    if len(rows) < 2:
        raise ProfileError(
            path, "it has one row.", "It needs a row of sizes and a row of bandwidths."
        )
    top, bottom = rows[:2]
    for before, cell in pairwise(top.cells):
        if before == "512" and cell in ("1,024", "1.024"):  # which settles what the mark means
            sheet = replace(sheet, decimal_mark="." if "," in cell else ",")
    columns = range(max(len(top.cells), len(bottom.cells)))
    sizes = [sheet.number(top, i, f"the size in column {i + 1}") for i in columns]
    speeds = [sheet.number(bottom, i, f"the bandwidth at {sizes[i]:g} MiB") for i in columns]
    if sizes != sorted(sizes) or min(speeds) < MIN_BANDWIDTH:
        raise ProfileError(
            path, "its sizes must rise and its bandwidths be above 0.", "Correct them."
        )
    return Link(tuple(sizes), tuple(speeds))
