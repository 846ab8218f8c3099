"""How a node words a failure: the cause first, its own inputs, and paths as its lists show them."""

from __future__ import annotations

import os
import re
from collections.abc import Container
from copy import copy
from functools import wraps
from typing import Any

import folder_paths
from comfy_api.latest import io

from ...core.errors import WeightsmithError
from ...core.text import escaped
from ...kernels.devices import enough_memory
from .folders import OUTPUT, checkpoint_roots


def explaining_errors(node: type[io.ComfyNode]) -> type[io.ComfyNode]:
    """Return the node with an `execute` that words its failures for the canvas."""

    @wraps(node.execute.__func__)
    def execute(cls: type[io.ComfyNode], *values: Any, **inputs: Any) -> Any:
        try:
            with enough_memory("Free some, or give this node less at once."):
                return node.execute.__func__(cls, *values, **inputs)
        except WeightsmithError as error:
            own = {each.id for each in node.define_schema().inputs}
            worded = copy(error)
            vars(worded).update(problem=explain(error, own), advice="", option=None, path=None)
            raise worded from error

    return type(node.__name__, (node,), {"execute": classmethod(execute)})


def explain(error: WeightsmithError, inputs: Container[str] = ()) -> str:
    text = error.explanation(lambda option: f"the {option} input" if option in inputs else None)
    text = re.sub(r"^[a-z]+(?= )", lambda word: word[0].capitalize(), text)
    return with_short_paths(f"{text}\nFile: {escaped(error.path)}" if error.path else text)


def with_short_paths(text: str) -> str:
    """Name files from ComfyUI's folders on."""
    output = folder_paths.get_output_directory()
    text = text.replace(f"{output}{os.sep}", OUTPUT)  # some model folders lie inside it
    for prefix, root in sorted(checkpoint_roots(), key=lambda each: -len(each[1].parts)):
        text = text.replace(f"{root}{os.sep}", prefix)
    return text
