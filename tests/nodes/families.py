"""Small diffusion models of many families, built from ComfyUI's own classes.

A test under `@in_comfyui` runs in one process that all such tests share, where ComfyUI is imported
for the CPU. Only there can `Family`'s methods be called.
"""

import inspect
import math
import multiprocessing
import runpy
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial, wraps
from unittest.mock import patch

import torch

from weightsmith.tests.support import comfyui

TOKENS = 8


def in_comfyui(test):
    @wraps(test)
    def from_pytest(**arguments):
        _process(comfyui()).submit(_run, inspect.getfile(test), test.__name__, arguments).result()

    return from_pytest


@dataclass(frozen=True, eq=False)
class Family:
    settings: dict
    """What ComfyUI finds out from a file."""
    latent: tuple
    context_width: int
    pooled_width: int = 0
    fixed: dict = field(default_factory=dict)
    """Sizes that ComfyUI takes for granted, made smaller. With none, any ComfyUI loads the file."""
    inputs: dict = field(default_factory=dict)
    """Further arguments of the network. A tuple is a random tensor's shape."""

    @cache  # noqa: B019 (families last as long as the process)
    def weights(self):
        """Return random bfloat16 weights under ComfyUI's names. Callers must not change them."""
        import comfy.model_detection
        import comfy.ops

        from weightsmith.nodes.host.load_check import shapes_wanted

        config = comfy.model_detection.model_config_from_unet_config(self.settings | self.fixed)
        config.set_inference_dtype(torch.float32, None)
        config.custom_operations = comfy.ops.disable_weight_init
        network = config.get_model({}, device=torch.device("meta")).diffusion_model
        generator = torch.Generator().manual_seed(0)
        shapes = shapes_wanted(network).items()
        return {name: _random(name, shape, generator).bfloat16() for name, shape in shapes}

    @contextmanager
    def shrunk(self):
        """Let ComfyUI detect the model as it always does, and then correct the fixed sizes."""
        import comfy.model_detection

        detect = comfy.model_detection.detect_unet_config

        def corrected(*arguments, **options):
            return (found := detect(*arguments, **options)) and found | self.fixed

        with patch.object(comfy.model_detection, "detect_unet_config", corrected):
            yield

    def load(self, path):
        """Load a file as the Load Diffusion Model node does."""
        import comfy.sd

        with self.shrunk():
            return comfy.sd.load_diffusion_model(str(path))

    def run(self, patcher):
        """Return the network's output for inputs that are the same each time."""
        import comfy.model_management

        comfy.model_management.load_models_gpu([patcher], force_full_load=True)
        noise = partial(torch.randn, generator=torch.Generator().manual_seed(1))
        inputs = {k: noise(v) if isinstance(v, tuple) else v for k, v in self.inputs.items()}
        inputs["context"] = noise(1, TOKENS, self.context_width)
        if self.pooled_width:
            inputs["y"] = noise(1, self.pooled_width)
        network = patcher.model.diffusion_model
        return network(noise(self.latent), torch.tensor([0.5]), **inputs, transformer_options={})


def _random(name, shape, generator):
    values = torch.randn(shape, generator=generator)
    if len(shape) > 1:
        return values / math.sqrt(math.prod(shape[1:]))
    return values / 10 + name.endswith((".weight", ".scale"))


@cache
def _process(folder):
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up, (str(folder),))


@cache
def _base_folder():
    return tempfile.TemporaryDirectory()


def _set_up(folder):
    sys.path.insert(0, folder)
    sys.argv[1:] = "--cpu", "--fp32-unet", "--base-directory", _base_folder().name
    import comfy.options

    comfy.options.enable_args_parsing()


def _run(file, name, arguments):
    with torch.inference_mode():  # as nodes run
        inspect.unwrap(_names_in(file)[name])(**arguments)


@cache
def _names_in(file):
    return runpy.run_path(file)


IMAGE, VIDEO = (1, 16, 8, 8), (1, 16, 2, 8, 8)
_FLUX = {
    "image_model": "flux",
    "hidden_size": 128,
    "num_heads": 1,
    "mlp_ratio": 4.0,
    "depth": 2,
    "depth_single_blocks": 2,
    "axes_dim": [16, 56, 56],
    "theta": 10000,
    "in_channels": 16,
    "out_channels": 16,
    "patch_size": 2,
    "qkv_bias": True,
    "context_in_dim": 64,
    "vec_in_dim": 64,
}
_WAN = {
    "image_model": "wan2.1",
    "model_type": "t2v",
    "dim": 128,
    "num_heads": 1,
    "ffn_dim": 256,
    "num_layers": 2,
    "in_dim": 16,
    "out_dim": 16,
}
_UNET = {
    "model_channels": 320,
    "channel_mult": [1],
    "num_res_blocks": [1],
    "context_dim": 768,
    "transformer_depth": [1],
    "transformer_depth_output": [0, 1],
    "transformer_depth_middle": -1,
    "in_channels": 4,
    "out_channels": 4,
    "image_size": 32,
    "use_spatial_transformer": True,
    "use_linear_in_transformer": False,
    "legacy": False,
    "adm_in_channels": None,
    "use_temporal_attention": False,
}
FAMILIES = {
    "flux": Family(_FLUX | {"guidance_embed": True, "txt_ids_dims": []}, IMAGE, 64, 64),
    "chroma": Family(
        {**_FLUX, "txt_ids_dims": [], "image_model": "chroma"}
        | {"in_channels": 64, "out_channels": 64, "in_dim": 64},
        IMAGE,
        64,
        fixed={"out_dim": 128, "hidden_dim": 64, "n_layers": 2},
        inputs={"guidance": torch.zeros(1)},
    ),
    "sd15": Family(_UNET, (1, 4, 8, 8), 768),
    "sd3": Family(
        {
            "in_channels": 16,
            "patch_size": 2,
            "depth": 2,
            "input_size": None,
            "adm_in_channels": 64,
            "num_patches": 64,
            "pos_embed_max_size": 8,
            "pos_embed_scaling_factor": None,
            "qk_norm": "rms",
            "x_block_self_attn_layers": [0],
            "context_embedder_config": {
                "target": "torch.nn.Linear",
                "params": {"in_features": 64, "out_features": 128},
            },
        },
        IMAGE,
        64,
        64,
    ),
    "auraflow": Family(
        {"cond_seq_dim": 2048, "max_seq": 64, "n_double_layers": 2, "n_layers": 3},
        (1, 4, 8, 8),
        2048,
        fixed={"dim": 128, "n_heads": 2, "global_conddim": 128},
    ),
    "wan": Family(_WAN, VIDEO, 4096),
    "wan_animate": Family(_WAN | {"model_type": "animate", "num_layers": 5}, VIDEO, 4096),
    "hunyuan_video": Family(
        {
            **_FLUX,
            "image_model": "hunyuan_video",
            "patch_size": [1, 2, 2],
            "vec_in_dim": 768,
            "guidance_embed": False,
            "byt5": False,
            "meanflow": False,
            "meanflow_sum": False,
            "use_cond_type_embedding": False,
            "vision_in_dim": None,
        },
        VIDEO,
        64,
        768,
    ),
    "qwen_image": Family(
        {"image_model": "qwen_image", "in_channels": 64, "num_layers": 2},
        (1, 16, 1, 8, 8),
        64,
        fixed={"num_attention_heads": 1, "joint_attention_dim": 64},
    ),
    "z_image": Family(
        {"image_model": "lumina2", "in_channels": 16, "cap_feat_dim": 64, "n_layers": 2},
        IMAGE,
        64,
        fixed={
            "dim": 256,
            "n_heads": 2,
            "n_kv_heads": 2,
            "ffn_dim_multiplier": 2.0,
            "axes_dims": [32, 48, 48],
            "axes_lens": [64, 64, 64],
            "qk_norm": True,
            "z_image_modulation": True,
            "pad_tokens_multiple": 32,
        },
        inputs={"num_tokens": TOKENS},
    ),
    "ltxv": Family(
        {"image_model": "ltxv", "num_layers": 2}
        | {"attention_head_dim": 8, "cross_attention_dim": 256},
        (1, 128, 2, 4, 4),
        4096,
        inputs={"attention_mask": None},
    ),
}
