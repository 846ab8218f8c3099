"""What happens to a posted workflow before ComfyUI checks it."""

from __future__ import annotations

from typing import Any

from server import PromptServer

from .compat.replacements import rename_missing
from .compat.stand_ins import kept_model
from .host.segmenter import kept_segmenter
from .matting.live_mask import kept_photo


def watch_posted_workflows() -> None:
    PromptServer.instance.add_on_prompt_handler(_on_post)


def _on_post(request: Any) -> Any:
    prompt = request.get("prompt")
    values = prompt.values() if isinstance(prompt, dict) else ()
    nodes = [node for node in values if isinstance(node, dict)]
    rename_missing(nodes)
    _release_unused({str(node.get("class_type")) for node in nodes})
    return request


def _release_unused(node_ids: set[str]) -> None:
    """Let go of what we keep outside ComfyUI's cache, once a workflow has no use for it."""
    if not any(node_id.startswith("WeightsmithFor") for node_id in node_ids):
        kept_model.cache_clear()
    if "WeightsmithLoadSegmenter" not in node_ids:
        kept_segmenter.cache_clear()
        kept_photo.cache_clear()
