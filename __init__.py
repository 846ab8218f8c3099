"""Weightsmith: open model checkpoints safely, inspect and convert them, and cut out photos.

This file is also ComfyUI's entry point, so it imports nothing until a name is asked for.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .analysis.fit.fitting import fit_model as fit_model
    from .analysis.fit.report import FitReport as FitReport
    from .analysis.inspect.inspection import ModelReport as ModelReport
    from .analysis.inspect.inspection import inspect_model as inspect_model
    from .analysis.training.job import Choices as Choices
    from .analysis.training.planning import plan_training as plan_training
    from .convert.compare.job import compare as compare
    from .convert.compare.report import CompareReport as CompareReport
    from .convert.dequantize import DequantizeReport as DequantizeReport
    from .convert.dequantize import dequantize as dequantize
    from .convert.merge.lora import merge_lora as merge_lora
    from .convert.quantize import quantize as quantize
    from .convert.quantizer import Quantizer as Quantizer
    from .convert.quantizer import QuantizeReport as QuantizeReport
    from .convert.reshard.job import ReshardReport as ReshardReport
    from .convert.reshard.job import reshard as reshard
    from .convert.reshard.recipe import read_layout as read_layout
    from .convert.writers.folder import save_folder as save_folder
    from .convert.writers.safetensors import SaveReport as SaveReport
    from .convert.writers.safetensors import save_checkpoint as save_checkpoint
    from .core.errors import CheckpointError as CheckpointError
    from .core.errors import DeviceError as DeviceError
    from .core.errors import ImageError as ImageError
    from .core.errors import LayoutError as LayoutError
    from .core.errors import MattingError as MattingError
    from .core.errors import OutputError as OutputError
    from .core.errors import PlanError as PlanError
    from .core.errors import SchemeError as SchemeError
    from .core.errors import WeightsMismatchError as WeightsMismatchError
    from .core.errors import WeightsmithError as WeightsmithError
    from .core.layout import Layout as Layout
    from .core.tensor_info import TensorInfo as TensorInfo
    from .formats.llama_cpp import with_transformers_names as with_transformers_names
    from .formats.names.adapt import AdaptReport as AdaptReport
    from .formats.names.adapt import adapt_keys as adapt_keys
    from .formats.names.loading import load_weights as load_weights
    from .loaders.checkpoint import Checkpoint as Checkpoint
    from .loaders.opening import open_checkpoint as open_checkpoint
    from .matting.api import matte as matte
    from .matting.api import matte_batch as matte_batch
    from .matting.cutout import Cutout as Cutout
    from .matting.download import DownloadReport as DownloadReport
    from .matting.download import download_weights as download_weights
    from .matting.finish.cleaning import clean_matte as clean_matte
    from .matting.finish.composites import Framing as Framing
    from .matting.sdmatte.loading import load_sdmatte as load_sdmatte
    from .matting.sdmatte.model import SDMatte as SDMatte
    from .matting.select.loading import load_segmenter as load_segmenter
    from .matting.select.segmenter import Segmenter as Segmenter
    from .matting.solver.trimap import make_trimap as make_trimap

__version__ = "0.4.0"
WEB_DIRECTORY = "./web"

_PUBLIC = {
    ".analysis.fit.fitting": ("fit_model",),
    ".analysis.fit.report": ("FitReport",),
    ".analysis.inspect.inspection": ("ModelReport", "inspect_model"),
    ".analysis.training.job": ("Choices",),
    ".analysis.training.planning": ("plan_training",),
    ".convert.compare.job": ("compare",),
    ".convert.compare.report": ("CompareReport",),
    ".convert.dequantize": ("DequantizeReport", "dequantize"),
    ".convert.writers.folder": ("save_folder",),
    ".convert.merge.lora": ("merge_lora",),
    ".convert.quantize": ("quantize",),
    ".convert.quantizer": ("QuantizeReport", "Quantizer"),
    ".convert.reshard.job": ("ReshardReport", "reshard"),
    ".convert.writers.safetensors": ("SaveReport", "save_checkpoint"),
    ".core.errors": (
        "CheckpointError",
        "DeviceError",
        "ImageError",
        "LayoutError",
        "MattingError",
        "OutputError",
        "PlanError",
        "SchemeError",
        "WeightsMismatchError",
        "WeightsmithError",
    ),
    ".core.layout": ("Layout",),
    ".core.tensor_info": ("TensorInfo",),
    ".formats.names.adapt": ("AdaptReport", "adapt_keys"),
    ".loaders.checkpoint": ("Checkpoint",),
    ".convert.reshard.recipe": ("read_layout",),
    ".formats.llama_cpp": ("with_transformers_names",),
    ".formats.names.loading": ("load_weights",),
    ".loaders.opening": ("open_checkpoint",),
    ".matting.cutout": ("Cutout",),
    ".matting.download": ("DownloadReport", "download_weights"),
    ".matting.api": ("matte", "matte_batch"),
    ".matting.finish.cleaning": ("clean_matte",),
    ".matting.finish.composites": ("Framing",),
    ".matting.sdmatte.loading": ("load_sdmatte",),
    ".matting.sdmatte.model": ("SDMatte",),
    ".matting.select.loading": ("load_segmenter",),
    ".matting.select.segmenter": ("Segmenter",),
    ".matting.solver.trimap": ("make_trimap",),
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULE_OF[name], __name__), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_MODULE_OF])


def comfy_entrypoint() -> Any:
    """Hand ComfyUI the nodes."""
    try:
        from .nodes.extension import WeightsmithExtension
    except Exception:
        import logging

        logging.exception("Weightsmith could not load its nodes.")  # ComfyUI logs no traceback
        raise
    return WeightsmithExtension()
