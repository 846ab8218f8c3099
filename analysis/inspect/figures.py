"""What `inspect_model` finds. None stands for what cannot be known, and never for 0."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...loaders.checkpoint import Section
from ..model.kv_cache import KvCache
from ..model.moe import Moe
from ..model.tree import Module
from .identity import Identity

DEFAULT_CONTEXT = 32_768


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
class ModelFigures:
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
    identity: Identity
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

    def percent(self, nbytes: int | None) -> float | None:
        """Return a size as a percentage of the total."""
        return None if nbytes is None or not self.total_bytes else 100 * nbytes / self.total_bytes
