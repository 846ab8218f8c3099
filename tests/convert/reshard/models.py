"""Tiny models of every family as transformers saves them, and rank files as torch reads them."""

import json
import shutil

import torch
import transformers
from safetensors.torch import load_file, save_file

TEXT = {
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "vocab_size": 64,
    "tie_word_embeddings": False,
}
MOE = {**TEXT, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
VISION = {"depth": 3, "num_heads": 4, "patch_size": 2, "hidden_size": 16}
GATED_VISION = {**VISION, "intermediate_size": 24, "out_hidden_size": 32}
AUDIO = {
    "encoder_layers": 2,
    "d_model": 16,
    "encoder_attention_heads": 4,
    "encoder_ffn_dim": 24,
    "num_mel_bins": 8,
    "max_source_positions": 10,
}
DEEP_VISION = {**GATED_VISION, "deepstack_visual_indexes": [0, 2], "num_position_embeddings": 16}

MODELS = {
    "llama": ("LlamaForCausalLM", TEXT),
    "qwen2-tied": ("Qwen2ForCausalLM", {**TEXT, "tie_word_embeddings": True}),
    "qwen3": ("Qwen3ForCausalLM", {**TEXT, "head_dim": 6}),
    "qwen3-moe": ("Qwen3MoeForCausalLM", {**MOE, "norm_topk_prob": True}),
    "qwen2-moe": (
        "Qwen2MoeForCausalLM",
        {**MOE, "shared_expert_intermediate_size": 12, "mlp_only_layers": [1]},
    ),
    "mixtral": ("MixtralForCausalLM", {**TEXT, "num_local_experts": 4}),
    "qwen2-vl": (
        "Qwen2VLForConditionalGeneration",
        {"text_config": TEXT, "vision_config": {**VISION, "embed_dim": 16, "hidden_size": 32}},
    ),
    "qwen2.5-vl": (
        "Qwen2_5_VLForConditionalGeneration",
        {"text_config": TEXT, "vision_config": GATED_VISION},
    ),
    "qwen3-vl-moe": (
        "Qwen3VLMoeForConditionalGeneration",
        {"text_config": MOE, "vision_config": DEEP_VISION},
    ),
    "omni": (
        "Qwen2_5OmniThinkerForConditionalGeneration",
        {
            "text_config": TEXT,
            "vision_config": GATED_VISION,
            "audio_config": {**AUDIO, "output_dim": 32},
        },
    ),
    "qwen2-audio": (
        "Qwen2AudioForConditionalGeneration",
        {"text_config": {**TEXT, "model_type": "qwen2"}, "audio_config": AUDIO},
    ),
}


def build(name, **changes):
    """Return a model whose norms and biases are random too, so that no two can be mixed up."""
    class_name, settings = MODELS[name]
    kind = getattr(transformers, class_name)
    torch.manual_seed(0)
    model = kind(kind.config_class(**json.loads(json.dumps({**settings, **changes}))))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, mean=0.0 if parameter.ndim > 1 else 0.5, std=0.2)
    return model.eval()


def tensors_in(folder):
    files = sorted(folder.glob("*.safetensors"))
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


def config_in(folder):
    return json.loads((folder / "config.json").read_text())


def variant(source, folder, tensors=None, **settings):
    """Copy a model with other tensors or settings."""
    folder.mkdir()
    if tensors is None:
        shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        folder.chmod(0o755)
    else:
        save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({**config_in(source), **settings}))
    return folder


def rank_files(folder):
    return {f.parent.name: torch.load(f) for f in sorted(folder.glob("*/*/model_optim_rng.pt"))}


def rewrite(folder, change):
    """Let `change(rank's name, content)` alter every rank file."""
    for file in folder.glob("*/*/model_optim_rng.pt"):
        content = torch.load(file, weights_only=False)
        change(file.parent.name, content)
        torch.save(content, file)
