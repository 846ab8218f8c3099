"""Offers each stand-in in place of its original, where the original's pack is not installed."""

from __future__ import annotations

from typing import Any

from comfy_api.latest import ComfyAPI, io
from server import PromptServer

import nodes as comfy_nodes

from .stand_ins import STAND_INS, kept_model


async def register_replacements() -> None:
    if not hasattr(io, "NodeReplace"):  # an older ComfyUI
        return
    for stand_in in STAND_INS:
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
    PromptServer.instance.add_on_prompt_handler(_rename_missing)
    PromptServer.instance.add_on_prompt_handler(_release_model)


def _rename_missing(request: Any) -> Any:
    """Serve posted workflows before ComfyUI's replacement, which fails on an input left out."""
    missing = {n.OLD_ID: n for n in STAND_INS if n.OLD_ID not in comfy_nodes.NODE_CLASS_MAPPINGS}
    for node in _nodes_of(request):
        if stand_in := missing.get(str(node.get("class_type"))):
            node["class_type"] = stand_in.own_id()
    return request


def _release_model(request: Any) -> Any:
    """Let go of the stand-ins' model when a workflow without them is queued."""
    ids = [stand_in.own_id() for stand_in in STAND_INS]
    if not any(node.get("class_type") in ids for node in _nodes_of(request)):
        kept_model.cache_clear()
    return request


def _nodes_of(request: Any) -> list[dict[str, Any]]:
    prompt = request.get("prompt")
    nodes = prompt.values() if isinstance(prompt, dict) else ()
    return [node for node in nodes if isinstance(node, dict)]
