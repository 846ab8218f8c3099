"""A model's figures as a report: its text and its JSON."""

from __future__ import annotations

from typing import Any

from ...loaders.checkpoint import Section
from .figures import ModelFigures
from .text import describe

GIB = 1 << 30


class ModelReport(ModelFigures):
    def __str__(self) -> str:
        return describe(self)

    def to_json(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "format": self.format,
            **self.identity.to_json(),
            "architecture": self.architecture,
            "cached": self.cached,
            "tensor_count": self.tensor_count,
            "stored_elements": self.stored_elements,
            "total_params": self.total_params,
            "main_params": self.main_params,
            "active_params": self.active_params,
            "input_embedding_params": self.input_embedding_params,
            "total_bytes": self.total_bytes,
            "total_size_gb": self.total_bytes / GIB,
            "bytes_by_dtype": {share.name: share.nbytes for share in self.dtypes},
            "bytes_by_component": {share.name: share.nbytes for share in self.components},
            "quantization": [share.to_json() for share in self.schemes],
            "quant_scale_bytes": self.quant_scale_bytes,
            "num_layers": self.num_layers,
            "hidden_size": self.hidden_size,
            "attention_heads": self.attention_heads,
            "max_context": self.max_context,
            **self._moe_json(),
            "context": self.context,
            "kv_cache": self.kv.to_json(self.context) if self.kv else None,
            "optimizer_bytes": self.optimizer_bytes,
            "other_sections": [_section_json(section) for section in self.other_sections],
            "pickle_classes": list(self.pickle_classes),
            "notes": list(self.notes),
            "modules": [module.to_json() for module in self.modules],
        }

    def _moe_json(self) -> dict[str, Any]:
        one, routed = self.moe.one_expert_bytes, self.moe.routed_bytes
        sizes = {
            "one_expert_all_layers": one,
            "routed_expert": routed,
            "shared_expert": self.moe.shared_bytes,
            "mtp": self.mtp_bytes,
            "other": self.other_bytes,
            "rest": self.rest_bytes,
        }
        figures = {
            "routed_expert_params": self.moe.routed_params,
            "moe_layers": len(self.moe.layers),
            "experts_per_layer": self.moe.experts_per_layer,
            "experts_per_token": self.moe.experts_per_token,
            **{f"{name}_bytes": nbytes for name, nbytes in sizes.items()},
            "percent_of_total": {name: self.percent(nbytes) for name, nbytes in sizes.items()},
            "expert_layers": [layer.to_json() for layer in self.moe.layers],
            # KTransformers' names for the same figures. Its 'gb' are GiB.
            "num_experts": self.moe.experts_per_layer,
            "single_expert_size_gb": None if one is None else one / GIB,
            "other_experts_size_gb": None if one is None else (routed - one) / GIB,
            "all_experts_size_gb": routed / GIB,
            "rest_size_gb": self.rest_bytes / GIB,
        }
        if self.moe.is_unrecognized:
            return {**dict.fromkeys(figures), "mtp_bytes": self.mtp_bytes}
        return figures


def _section_json(section: Section) -> dict[str, Any]:
    return {
        "name": section.name,
        "tensor_count": section.tensor_count,
        "bytes": section.nbytes,
        "is_optimizer": section.is_optimizer,
    }
