"""What is to be fitted, and so which engine runs it and which formats that engine loads."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from ...formats.kinds import Kind
from ...formats.targets.formats import FORMATS
from ...loaders.checkpoint import Checkpoint
from ..inspect.report import ModelReport
from ..model.anatomy import Anatomy, dissect, main_stack
from ..model.attention import assume_cache
from ..model.facts import Facts, facts_of
from ..model.inventory import Entry
from ..model.parameters import count_parameters
from ..model.stack import stack_of
from .budget import Budget, WeightsAlone
from .hardware import Hardware
from .llama_cpp import QUANTIZED_CACHES, LlamaCpp

NEVER_QUANTIZED = (Kind.LORA, Kind.VAE, Kind.CONTROLNET)  # ComfyUI would ignore their scales
WRITTEN_AS_GGUF = (Kind.DIFFUSION_MODEL, Kind.ALL_IN_ONE)
GGUF_STEPS = ("gguf-q8_0", "gguf-q6_k", "gguf-q5_k_m", "gguf-q4_k_m", "gguf-q3_k_m")  # one a width


@dataclass(frozen=True)
class Subject:
    checkpoint: Checkpoint
    model: ModelReport

    @cached_property
    def entries(self) -> list[Entry]:
        return count_parameters(self.checkpoint)[0]

    @cached_property
    def facts(self) -> Facts:
        return facts_of(self.checkpoint)

    @cached_property
    def anatomy(self) -> Anatomy:
        return dissect(self.entries, main_stack(self.entries), self.facts)

    @property
    def kind(self) -> Kind:
        return Kind(self.model.identity.kind)

    @property
    def is_for_transformers(self) -> bool:
        has_config = self.checkpoint.format != "gguf" and "model_type" in self.checkpoint.config
        return has_config and self.kind not in WRITTEN_AS_GGUF

    @property
    def is_for_llama_cpp(self) -> bool:
        return self.checkpoint.format == "gguf" and self.kind is Kind.LANGUAGE_MODEL

    @property
    def formats(self) -> list[str]:
        """Name the formats of `quantize` that the engine of this file loads."""
        if self.is_for_llama_cpp or self.kind in NEVER_QUANTIZED:
            return []
        has_method = self.is_for_transformers
        names = [name for name, format in FORMATS.items() if bool(format.method) == has_method]
        return [*names, *GGUF_STEPS] if self.kind in WRITTEN_AS_GGUF else names

    def budget(self, hardware: Hardware, context: int, kv_dtype: str) -> Budget:
        may_write_text = self.kind is Kind.UNKNOWN and self.facts.get("vocab_size")
        if self.kind is not Kind.LANGUAGE_MODEL and not may_write_text:
            return WeightsAlone(replace(self.model, kv=None), hardware, context, kv_dtype)
        if self.facts.architecture is None and self.model.kv is None:
            model = replace(self.model, kv=assume_cache(self.anatomy))
            return Budget(model, hardware, context, kv_dtype, is_cache_assumed=bool(model.kv))
        budget = Budget(self.model, hardware, context, kv_dtype)
        return (self.is_for_llama_cpp and self.in_llama_cpp(budget)) or budget

    def in_llama_cpp(self, budget: Budget) -> LlamaCpp | None:
        """Return the same under llama.cpp, with the nearest type of cache that it would take."""
        model = budget.model
        if model.kv is None or budget.is_cache_assumed:
            return None
        if (stack := stack_of(self.anatomy, self.facts, model.kv)) is None:
            return None
        kv_dtype = "q8_0" if budget.kv_dtype == "fp8" else budget.kv_dtype
        placed = LlamaCpp(model, budget.hardware, budget.context, kv_dtype, stack=stack)
        is_refused = kv_dtype in QUANTIZED_CACHES and not placed.cache_types
        return replace(placed, kv_dtype="float16") if is_refused else placed
