"""ComfyUI's ModelPatcher, for a model in which some layers are packed.

ComfyUI still moves the layers and patches the plain ones. A packed layer carries its patches with
it, on the device or off it, so nothing is quantized again and there is nothing to back up.
"""

from __future__ import annotations

from typing import Any

import comfy.utils
from comfy.model_patcher import LowVramPatch, ModelPatcher

from .layers import PackedEmbedding, PackedLayer, packed_layers
from .patches import low_rank_bytes
from .tensor import PackedTensor


class PackedPatcher(ModelPatcher):
    _sized_for: object = None

    def model_size(self) -> int:
        """Count the weights as they are stored, and this patcher's LoRAs, which load with them."""
        if self._sized_for != self.patches_uuid:
            size = sum(tensor.nbytes for tensor in self.model.state_dict().values())
            for key, layer in packed_layers(self.model).items():
                held = layer.weight.held
                size += low_rank_bytes(self.patches.get(key, ()), held.shape)
                size -= held.low_rank.nbytes if held.low_rank else 0  # perhaps a clone's
            self.size, self._sized_for = size, self.patches_uuid
        return self.size

    def load(self, *arguments: Any, **options: Any) -> None:
        for key, layer in packed_layers(self.model).items():
            layer.repatch(key, self.patches.get(key, ()))
        super().load(*arguments, **options)
        self._tidy()

    def partially_load(
        self, device_to: Any, extra_memory: float = 0, *arguments: Any, **options: Any
    ) -> Any:
        """Leave room for the buffer. To ComfyUI, 0 bytes means no limit and fewer an unloading."""
        if extra_memory > 0:
            extra_memory = max(extra_memory - self._buffer_bytes(), min(extra_memory, 1))
        return super().partially_load(device_to, extra_memory, *arguments, **options)

    def partially_unload(self, *arguments: Any, **options: Any) -> Any:
        freed_bytes = super().partially_unload(*arguments, **options)
        self._tidy()
        return freed_bytes

    def unpatch_model(self, device_to: Any = None, unpatch_weights: bool = True) -> None:
        if unpatch_weights:
            for key, layer in packed_layers(self.model).items():
                layer.repatch(key, ())
            self._tidy()
        super().unpatch_model(device_to, unpatch_weights)

    def cleanup(self) -> None:
        super().cleanup()
        self._tidy()

    def patch_weight_to_device(
        self,
        key: str,
        device_to: Any = None,
        inplace_update: bool = False,
        return_weight: bool = False,
        **options: Any,
    ) -> Any:
        if (layer := self._packed_layer(key)) is None:
            return super().patch_weight_to_device(
                key, device_to, inplace_update, return_weight, **options
            )
        patches, held = self.patches.get(key, ()), layer.weight.held
        if not return_weight:
            return layer.repatch(key, patches)
        held = held.with_patches(key, patches).to(device_to or held.device)
        return held.values(layer.weight.dtype)

    def get_key_patches(self, filter_prefix: str | None = None) -> Any:
        """Give merges each weight without the patches, which follow it in the list."""
        found = super().get_key_patches(filter_prefix)
        for entries in found.values():
            weight, convert = entries[0]
            if isinstance(weight, PackedTensor):
                entries[0] = PackedTensor(weight.held.with_patches(), weight.dtype), convert
        return found

    def patch_hooks(self, hooks: Any) -> None:
        super().patch_hooks(hooks)
        self._set_hook_patches(self.get_combined_hook_patches(hooks))

    def unpatch_hooks(self, whitelist_keys_set: set[str] | None = None) -> None:
        super().unpatch_hooks(whitelist_keys_set)
        self._set_hook_patches({})

    def patch_hook_weight_to_device(
        self, hooks: Any, combined_patches: Any, key: str, *arguments: Any, **options: Any
    ) -> None:
        if self._packed_layer(key) is None:
            super().patch_hook_weight_to_device(hooks, combined_patches, key, *arguments, **options)

    def model_state_dict_for_saving(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        return _plain(super().model_state_dict_for_saving(*arguments, **options))

    def state_dict_for_saving(self, *arguments: Any, **options: Any) -> dict[str, Any]:
        return _plain(super().state_dict_for_saving(*arguments, **options))

    def _packed_layer(self, key: str) -> PackedLayer | None:
        path, _, leaf = key.rpartition(".")
        layer = comfy.utils.get_attr(self.model, path) if path and leaf == "weight" else None
        is_packed = isinstance(layer, PackedLayer) and isinstance(layer.weight, PackedTensor)
        return layer if is_packed else None

    def _buffer_bytes(self) -> int:
        """Return the size of the largest decoded layer. Text encoders compute in float32."""
        weights = [
            layer.weight
            for layer in packed_layers(self.model).values()
            if not isinstance(layer, PackedEmbedding)  # it decodes only the rows that are asked for
        ]
        least = 4 if self.is_clip else 2
        return max((w.numel() * max(w.element_size(), least) for w in weights), default=0)

    def _set_hook_patches(self, patches: dict[str, Any]) -> None:
        for key, layer in packed_layers(self.model).items():
            layer.repatch(key, layer.patches, patches.get(key, ()))

    def _tidy(self) -> None:
        """Free the buffer, and take back the patches that ComfyUI gives to offloaded layers."""
        for layer in packed_layers(self.model).values():
            layer.scratch.release()
            functions = layer.weight_function
            layer.weight_function = [f for f in functions if not isinstance(f, LowVramPatch)]


def _plain(state: dict[str, Any]) -> dict[str, Any]:
    return {
        key: tensor.plain().cpu() if isinstance(tensor, PackedTensor) else tensor
        for key, tensor in state.items()
    }
