"""A node for tests that shows which models ComfyUI holds, and can ask it for all its memory."""

import comfy.model_management as memory


class MemoryProbe:
    RETURN_TYPES = ()
    FUNCTION = "run"
    OUTPUT_NODE = True

    @classmethod
    def INPUT_TYPES(cls):
        return {"required": {"after": ("MASK",), "make_room": ("BOOLEAN",)}}

    def run(self, after, make_room):
        if make_room:  # as loading a model too large to share the device does
            memory.free_memory(1e30, memory.get_torch_device())
        return {"ui": {"held": [type(held.model).__name__ for held in memory.loaded_models()]}}


NODE_CLASS_MAPPINGS = {"MemoryProbe": MemoryProbe}
