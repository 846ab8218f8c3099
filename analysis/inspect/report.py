"""What `inspect_model` finds. None stands for what cannot be known, and never for 0."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...loaders.checkpoint import Section
from ..model.kv_cache import KvCache
from ..model.moe import Moe
from ..model.tree import Module

DEFAULT_CONTEXT = 32_768
GIB = 1 << 30


@dataclass(frozen=True)
class Share:
    """The tensors of one dtype, component or quantization scheme."""

    name: str
    tensor_count: int
    params: int | None
    nbytes: int

    def to_json(self) -> dict[str, Any]:
        counts = {"tensor_count": self.tensor_count, "params": self.params, "bytes": self.nbytes}
        return {"name": self.name, **counts}


@dataclass(frozen=True)
class ModelReport:
    """Total bytes are routed + shared + MTP (multi-token prediction) + other."""

    path: str
    format: str
    architecture: str | None
    tensor_count: int
    stored_elements: int
    total_bytes: int
    total_params: int | None
    main_params: int | None
    """All but those for multi-token prediction."""
    input_embedding_params: int | None
    quant_scale_bytes: int | None
    mtp_bytes: int
    num_layers: int | None
    hidden_size: int | None
    attention_heads: int | None
    max_context: int | None
    moe: Moe
    kv: KvCache | None
    dtypes: tuple[Share, ...]
    components: tuple[Share, ...]
    schemes: tuple[Share, ...]
    """The bytes are those of the codes, without scales that are tensors of their own."""
    modules: tuple[Module, ...]
    other_sections: tuple[Section, ...]
    pickle_classes: tuple[str, ...]
    notes: tuple[str, ...]
    context: int = DEFAULT_CONTEXT
    cached: bool = False

    @property
    def active_params(self) -> int | None:
        """What one token passes through, embeddings and vision included."""
        idle = self.moe.idle_params
        return None if self.main_params is None or idle is None else self.main_params - idle

    @property
    def rest_bytes(self) -> int:
        """Everything but the routed experts."""
        return self.total_bytes - self.moe.routed_bytes

    @property
    def other_bytes(self) -> int:
        return self.rest_bytes - self.moe.shared_bytes - self.mtp_bytes

    @property
    def optimizer_bytes(self) -> int:
        """A training pickle's optimizer state, which is no part of `total_bytes`."""
        return sum(section.nbytes for section in self.other_sections if section.is_optimizer)

    def __str__(self) -> str:
        from .text import describe

        return describe(self)

    def to_json(self) -> dict[str, Any]:
        return {
            "path": self.path,
            "format": self.format,
            "architecture": self.architecture,
            "cached": self.cached,
            **self._census_json(),
            **self._moe_json(),
            "context": self.context,
            "kv_cache": self.kv.to_json(self.context) if self.kv else None,
            "optimizer_bytes": self.optimizer_bytes,
            "other_sections": [_section_json(section) for section in self.other_sections],
            "pickle_classes": list(self.pickle_classes),
            "notes": list(self.notes),
            "modules": [module.to_json() for module in self.modules],
        }

    def percent(self, nbytes: int | None) -> float | None:
        """Return a size as a percentage of the total."""
        return None if nbytes is None or not self.total_bytes else 100 * nbytes / self.total_bytes

    def _census_json(self) -> dict[str, Any]:
        return {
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
        }

    def _moe_json(self) -> dict[str, Any]:
        sizes = {
            "one_expert_all_layers": self.moe.one_expert_bytes,
            "routed_expert": self.moe.routed_bytes,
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
            **self._ktransformers_json(),
        }
        if self.moe.is_unrecognized:
            return {**dict.fromkeys(figures), "mtp_bytes": self.mtp_bytes}
        return figures

    def _ktransformers_json(self) -> dict[str, Any]:
        """KTransformers' names for the same figures. Its 'gb' are GiB."""
        one, routed = self.moe.one_expert_bytes, self.moe.routed_bytes
        return {
            "num_experts": self.moe.experts_per_layer,
            "single_expert_size_gb": None if one is None else one / GIB,
            "other_experts_size_gb": None if one is None else (routed - one) / GIB,
            "all_experts_size_gb": routed / GIB,
            "rest_size_gb": self.rest_bytes / GIB,
        }


def _section_json(section: Section) -> dict[str, Any]:
    return {
        "name": section.name,
        "tensor_count": section.tensor_count,
        "bytes": section.nbytes,
        "is_optimizer": section.is_optimizer,
    }
