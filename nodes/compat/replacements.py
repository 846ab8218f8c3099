"""Offers each stand-in in place of its original, where the original's pack is not installed."""

from __future__ import annotations

from typing import Any

from comfy_api.latest import ComfyAPI, io

import nodes as comfy_nodes

from .first_version import SDMatteApplyWithLoader, SDMatteModelLoader
from .stand_ins import STAND_INS

REPLACING = (*STAND_INS, SDMatteModelLoader)


async def register_replacements() -> None:
    if not hasattr(io, "NodeReplace"):  # an older ComfyUI
        return
    for stand_in in REPLACING:
        schema = stand_in.define_schema()
        names = [option.id for option in schema.inputs]
        replacement = io.NodeReplace(
            new_node_id=schema.node_id,
            old_node_id=stand_in.OLD_ID,
            old_widget_ids=[i.id for i in schema.inputs if isinstance(i, io.WidgetInput)],
            input_mapping=[{"old_id": name, "new_id": name} for name in names],
            output_mapping=[{"old_idx": n, "new_idx": n} for n in range(len(schema.outputs))],
        )
        await ComfyAPI().node_replacement.register(replacement)


def rename_missing(nodes: list[dict[str, Any]]) -> None:
    """Change posted nodes before ComfyUI's replacement, which fails on an input left out."""
    missing = {n.OLD_ID: n for n in REPLACING if n.OLD_ID not in comfy_nodes.NODE_CLASS_MAPPINGS}
    for node in nodes:
        old_id = str(node.get("class_type"))
        is_older = old_id == "SDMatteApply" and "sdmatte_model" in node.get("inputs", ())
        if is_older and SDMatteModelLoader.OLD_ID in missing:
            node["class_type"] = SDMatteApplyWithLoader.own_id()
        elif old_id in missing:
            node["class_type"] = missing[old_id].own_id()
