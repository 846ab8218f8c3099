"""A ComfyUI pack that plays the parts of others."""

import gc
import os
import time
from types import SimpleNamespace

import torch
from aiohttp import web
from server import PromptServer

import nodes


@PromptServer.instance.routes.post("/test/environment")
async def set_environment(request):
    os.environ.update(await request.json())
    return web.json_response(None)


class OrangeRemoval:
    """A background removal model whose subject is whatever is orange in what it is shown."""

    RETURN_TYPES, FUNCTION = ("BACKGROUND_REMOVAL",), "run"
    INPUT_TYPES = classmethod(lambda _: {"required": {}})

    def run(self):
        return (SimpleNamespace(encode_image=lambda x: (x[..., 0] - x[..., 2] > 0.4).half()),)


class OddMask:
    RETURN_TYPES, FUNCTION = ("MASK",), "run"
    INPUT_TYPES = classmethod(lambda _: {"required": {"mask": ("MASK",), "kind": ("STRING",)}})

    def run(self, mask, kind):
        kinds = {"bool": mask > 0.5, "channel": mask[..., None], "none": mask[:0]}
        kinds["then haze"] = torch.cat([mask, mask * 0.01])
        kinds["after a blank"] = torch.cat([mask * 0, mask])
        kinds["fading"] = torch.cat([mask * share for share in (1, 0.2, 0.02, 1, 0.1, 0)])
        return (kinds[kind],)


class SlowMask:
    """Passes a mask on, or waits until the run is cancelled."""

    RETURN_TYPES, FUNCTION = ("MASK",), "run"
    INPUT_TYPES = classmethod(lambda _: {"required": {"mask": ("MASK",), "waits": ("BOOLEAN",)}})

    def run(self, mask, waits):
        while waits:
            nodes.before_node_execution()  # raises after Cancel
            time.sleep(0.02)
        return (mask,)


class MarkModels:
    """Tells for each matting model in memory whether an earlier run has seen it."""

    RETURN_TYPES, FUNCTION, OUTPUT_NODE = (), "run", True
    INPUT_TYPES = classmethod(lambda _: {"required": {"after": ("MASK",)}})

    def run(self, after):
        gc.collect()
        models = [vars(o) for o in gc.get_objects() if type(o).__name__ == "ManagedModel"]
        seen = ["mark" in model for model in models]
        for model in models:
            model["mark"] = True
        return {"ui": {"seen": seen}}


class Original:
    RETURN_TYPES, FUNCTION, OUTPUT_NODE = (), "run", True
    INPUT_TYPES = classmethod(lambda _: {"required": {}})

    def run(self):
        return {"ui": {"text": ["the other pack"]}}


class InstallOtherPack(Original):
    INPUT_TYPES = classmethod(
        lambda _: {"required": {"node_id": ("STRING",), "installed": ("BOOLEAN",)}}
    )

    def run(self, node_id, installed):
        if installed:
            nodes.NODE_CLASS_MAPPINGS[node_id] = Original
        else:
            del nodes.NODE_CLASS_MAPPINGS[node_id]
        return ()


NODE_CLASS_MAPPINGS = {
    "InstallOtherPack": InstallOtherPack,
    "MarkModels": MarkModels,
    "OddMask": OddMask,
    "OrangeRemoval": OrangeRemoval,
    "SlowMask": SlowMask,
}
