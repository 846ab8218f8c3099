"""A ComfyUI pack that plays the parts of others."""

import gc
from types import SimpleNamespace

import torch

import nodes


class FixedBackgroundRemoval:
    RETURN_TYPES, FUNCTION = ("BACKGROUND_REMOVAL",), "run"
    INPUT_TYPES = classmethod(lambda _: {"required": {"mask": ("MASK",)}})

    def run(self, mask):
        return (SimpleNamespace(encode_image=lambda _: mask),)


class OddMask:
    RETURN_TYPES, FUNCTION = ("MASK",), "run"
    INPUT_TYPES = classmethod(lambda _: {"required": {"mask": ("MASK",), "kind": ("STRING",)}})

    def run(self, mask, kind):
        kinds = {"bool": mask > 0.5, "channel": mask[..., None], "none": mask[:0]}
        kinds["then haze"] = torch.cat([mask, mask * 0.01])
        kinds["after a blank"] = torch.cat([mask * 0, mask])
        return (kinds[kind],)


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
    "FixedBackgroundRemoval": FixedBackgroundRemoval,
    "InstallOtherPack": InstallOtherPack,
    "MarkModels": MarkModels,
    "OddMask": OddMask,
}
