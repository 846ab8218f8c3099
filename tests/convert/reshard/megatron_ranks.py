"""Run under torchrun: load rank files into megatron-core on the CPU, and save its logits.

Each argument is a folder of two rank files. The working directory has tokens.pt and dcp/.
"""

import json
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from megatron.core import dist_checkpointing, parallel_state
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.tensor_parallel.random import CudaRNGStatesTracker
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.moe import moe_utils
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, empty

torch.cuda.current_device = lambda: torch.device("cpu")
torch.cuda.synchronize = lambda: None
CudaRNGStatesTracker.fork = lambda *_, **__: nullcontext()
moe_utils.te_general_gemm = None  # which is left undefined without Transformer Engine


def build(hf, tp, ep):
    experts = hf.get("num_local_experts")
    has_head_norms = hf["model_type"].startswith("qwen3")
    config = TransformerConfig(
        num_layers=hf["num_hidden_layers"],
        hidden_size=hf["hidden_size"],
        ffn_hidden_size=hf["intermediate_size"],
        num_attention_heads=hf["num_attention_heads"],
        num_query_groups=hf["num_key_value_heads"],
        kv_channels=hf.get("head_dim"),
        normalization="RMSNorm",
        layernorm_epsilon=hf["rms_norm_eps"],
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        add_bias_linear=False,
        add_qkv_bias=hf["model_type"] == "qwen2",
        qk_layernorm=has_head_norms,
        num_moe_experts=experts,
        moe_ffn_hidden_size=hf.get("moe_intermediate_size"),
        moe_router_topk=hf.get("num_experts_per_tok", 2),
        tensor_model_parallel_size=tp,
        expert_model_parallel_size=ep,
        use_cpu_initialization=True,
        perform_initialization=False,
    )
    return GPTModel(
        config,
        get_gpt_layer_local_spec(experts, qk_layernorm=has_head_norms, normalization="RMSNorm"),
        vocab_size=hf["vocab_size"],
        max_sequence_length=64,
        position_embedding_type="rope",
        rotary_base=hf.get("rope_parameters", hf)["rope_theta"],
        share_embeddings_and_output_weights=hf["tie_word_embeddings"],
        parallel_output=False,
    ).eval()


def run(folder, rank):
    layout = json.loads((folder / "weightsmith_layout.json").read_text())
    tp, ep = layout["tp_size"], layout["ep_size"]
    parallel_state.initialize_model_parallel(tp, expert_model_parallel_size=ep)
    model = build(json.loads((folder / "config.json").read_text()), tp, ep)
    file = sorted(folder.glob("release/*/model_optim_rng.pt"))[rank]
    model.load_state_dict(torch.load(file)["model"], strict=True)

    tokens = torch.load(folder.parent / "tokens.pt")
    length = tokens.shape[1]
    future = torch.ones(1, 1, length, length, dtype=torch.bool).triu(1)
    with torch.no_grad():
        logits = model(tokens, torch.arange(length)[None], future)
    torch.save(logits, folder.with_name(f"{folder.name}.logits{rank}"))

    trained = folder.with_name(f"{folder.name}.trained") / "iter_0000007" / file.parent.name
    trained.mkdir(parents=True)
    content = {"model": model.state_dict_for_save_checkpoint(), "args": Namespace(lr=1e-5)}
    torch.save({**content, "checkpoint_version": 3.0, "iteration": 7}, trained / file.name)
    if ep > 1 or model.config.qk_layernorm:
        save_in_megatrons_dcp(model, folder.with_name(f"{folder.name}.torch_dist"))
    parallel_state.destroy_model_parallel()


def save_in_megatrons_dcp(model, folder):
    folder.mkdir(exist_ok=True)
    torch.distributed.barrier()
    dist_checkpointing.save(model.sharded_state_dict(), str(folder))


def load_and_save_dcp(folder):
    """Load a DCP folder into DTensors, each rank half of every tensor, and save those."""
    mesh = init_device_mesh("cpu", (2,))
    entries = dcp.FileSystemReader(folder / "release").read_metadata().state_dict_metadata
    model = {
        name.removeprefix("model."): empty(
            e.size, device_mesh=mesh, placements=[Shard(len(e.size) - 1)]
        )
        for name, e in entries.items()
        if name != "checkpoint_version"
    }
    dcp.load({"model": model}, checkpoint_id=folder / "release")
    dcp.save({"model": model}, checkpoint_id=folder.with_name("dcp.halves"))


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    for argument in sys.argv[1:]:
        run(Path(argument), torch.distributed.get_rank())
    load_and_save_dcp(Path("dcp"))
    torch.distributed.destroy_process_group()
