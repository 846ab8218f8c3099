"""A ComfyUI pack that plays the parts of others."""

from types import SimpleNamespace

import nodes


class FixedBackgroundRemoval:
    RETURN_TYPES, FUNCTION = ("BACKGROUND_REMOVAL",), "run"
    INPUT_TYPES = classmethod(lambda _: {"required": {"mask": ("MASK",)}})

    def run(self, mask):
        return (SimpleNamespace(encode_image=lambda _: mask),)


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
}
