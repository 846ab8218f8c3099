import asyncio
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from weightsmith.formats.names.diffusers import wan_name
from weightsmith.tests.nodes import synthetic
from weightsmith.tests.nodes.server import node
from weightsmith.tests.support import shared

PROMPT = "a lemur on a branch"
T5_IN_LLAMA_CPP = {
    "encoder.block.": "enc.blk.",
    "layer.0.SelfAttention.relative_attention_bias": "attn_rel_b",
    "layer.0.SelfAttention.": "attn_",
    "layer.0.layer_norm": "attn_norm",
    "layer.1.DenseReluDense.wi_0": "ffn_gate",
    "layer.1.DenseReluDense.wi_1": "ffn_up",
    "layer.1.DenseReluDense.wi": "ffn_up",
    "layer.1.DenseReluDense.wo": "ffn_down",
    "layer.1.layer_norm": "ffn_norm",
    "encoder.final_layer_norm": "enc.output_norm",
    "shared": "token_embd",
}
T5_SETTINGS = {
    "context_length": 512,
    "embedding_length": 768,
    "feed_forward_length": 3072,
    "block_count": 12,
    "attention.head_count": 12,
    "attention.key_length": 64,
    "attention.value_length": 64,
    "attention.layer_norm_epsilon": 1e-6,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "attention.relative_buckets_count": 32,
}


class Graphs:
    """Writes model files, and samples with loaders of either kind.

    A loader is a part of a workflow whose last node is called "model" or "clip". The latent
    depends on every token of the conditioning and on its pooled output.
    """

    def __init__(self, server):
        self.server = server
        self.count = 0

    def path(self, folder, suffix):
        self.count += 1
        path = self.server.folder / f"models/{folder}/synthetic/{self.count}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def model_file(self, weights, metadata=None):
        save_file(weights, path := self.path("diffusion_models", ".safetensors"), metadata)
        return path

    def clip_file(self, weights):
        torch.save(weights, path := self.path("text_encoders", ".pt"))
        return path

    def t5_gguf(self, weights, settings, tokenizer=None):
        """Write a T5 encoder under llama.cpp's names. Return the file and what it stands for."""
        names = {}
        for name in weights:
            names[name] = name
            for old, new in T5_IN_LLAMA_CPP.items():
                names[name] = names[name].replace(old, new)
        path = self.path("text_encoders", ".gguf")
        renamed = {names[name]: tensor for name, tensor in weights.items()}
        plain = synthetic.write_gguf(path, "t5encoder", renamed, "attn_q", settings, tokenizer)
        return path, {old: plain[new] for old, new in names.items()}

    def sample(self, model, clip):
        settings = {"seed": 1, "steps": 2, "cfg": 1, "denoise": 1}
        settings |= {"sampler_name": "euler", "scheduler": "simple", "latent_image": ["empty", 0]}
        settings |= {"model": ["model", 0], "positive": ["text", 0], "negative": ["text", 0]}
        self.outputs = self.server.run(
            model
            | clip
            | {
                "text": node("CLIPTextEncode", clip=["clip", 0], text=PROMPT),
                "empty": node("EmptySD3LatentImage", width=64, height=64, batch_size=1),
                "sampler": node("KSampler", **settings),
                "save": node("SaveLatent", samples=["sampler", 0], filename_prefix="latent"),
            }
        )
        latent = load_file(self.server.saved(self.outputs["save"]["latents"][0]))["latent_tensor"]
        assert latent.isfinite().all()
        return latent

    def report(self, key):
        return self.outputs[key]["report"][0]


def opening(path):
    return node("WeightsmithOpenCheckpoint", file="/".join(path.parts[-3:]))


def to_model(path, dequantize=None, **inputs):
    graph = {"open": opening(path)}
    if dequantize:
        graph["plain"] = node("WeightsmithDequantize", checkpoint=["open", 0], dtype=dequantize)
    return graph | {"model": node("WeightsmithToModel", checkpoint=[[*graph][-1], 0], **inputs)}


def to_clip(*paths, type="stable_diffusion"):
    names = ["checkpoint", "checkpoint_2", "checkpoint_3", "checkpoint_4"]
    graph = {name: opening(path) for name, path in zip(names, paths, strict=False)}
    return graph | {"clip": node("WeightsmithToClip", type=type, **{n: [n, 0] for n in graph})}


def core_model(path, weight_dtype="default"):
    name = f"synthetic/{path.name}"
    return {"model": node("UNETLoader", unet_name=name, weight_dtype=weight_dtype)}


def core_clip(*paths, type="stable_diffusion"):
    names = [f"synthetic/{path.name}" for path in paths]
    if len(names) == 1:
        return {"clip": node("CLIPLoader", clip_name=names[0], type=type)}
    return {"clip": node("DualCLIPLoader", clip_name1=names[0], clip_name2=names[1], type=type)}


def assert_near(latent, expected):
    """Core rounds a text encoder's plain weights to float16, and packed ones are not rounded."""
    assert (latent - expected).norm() < expected.norm() / 1000


def without(weights, *parts):
    return {name: t for name, t in weights.items() if not any(part in name for part in parts)}


def prefixed(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


@pytest.fixture(scope="module")
def graphs(server):
    yield Graphs(server)
    server.post("/free", unload_models=True, free_memory=True)
    for folder in server.folder.glob("models/*/synthetic"):
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def clip_l():
    return synthetic.clip()


@pytest.fixture(scope="module")
def clip_l_file(graphs, clip_l):
    return graphs.clip_file(clip_l)


@pytest.fixture(scope="module")
def clip_g_file(graphs):
    return graphs.clip_file(synthetic.clip(width=1280, layers=32))


@pytest.fixture(scope="module")
def flux_file(graphs):
    return graphs.model_file(synthetic.flux())


@pytest.fixture(scope="module")
def sample(graphs, clip_l_file):
    return lambda model: graphs.sample(model, core_clip(clip_l_file))


@pytest.fixture(scope="module")
def expected(sample, flux_file):
    """The latent that core's loaders give on the plain weights."""
    return sample(core_model(flux_file))


class TestToModel:
    def test_plain_weights_give_the_latent_of_core(self, graphs, sample, flux_file, expected):
        assert torch.equal(sample(to_model(flux_file)), expected)
        report = graphs.report("model")
        assert (report["networks"], report["unused"]) == (["Flux"], [])
        assert report["tensors"] == len(synthetic.flux())
        other = sample(to_model(graphs.model_file(synthetic.flux(seed=1))))
        assert (other - expected).norm() > expected.norm() / 2

    def test_the_weight_dtype_is_that_of_core(self, sample, flux_file, expected):
        latent = sample(to_model(flux_file, weight_dtype="fp8_e5m2"))
        assert torch.equal(latent, sample(core_model(flux_file, "fp8_e5m2")))
        assert not torch.equal(latent, expected)

    def test_an_all_in_one_checkpoint(self, graphs, sample, expected):
        weights = prefixed("model.diffusion_model.", synthetic.flux() | {"extra": torch.ones(1)})
        path = graphs.model_file(weights | {"vae.conv.weight": torch.ones(3)})
        assert torch.equal(sample(to_model(path)), expected)
        assert graphs.report("model")["skipped"] == 1
        assert graphs.report("model")["unused"] == ["extra"]

    def test_diffusers_names(self, graphs, sample, expected):
        weights = synthetic.with_diffusers_names(synthetic.flux()) | {"extra": torch.ones(1)}
        assert torch.equal(sample(to_model(graphs.model_file(weights))), expected)
        assert graphs.report("model")["unused"] == ["extra"]

    def test_a_diffusers_pipeline(self, graphs, sample, expected):
        folder = graphs.path("diffusion_models", "")
        transformer = synthetic.with_diffusers_names(synthetic.flux())
        parts = {"transformer": transformer, "vae": {"conv.weight": torch.ones(3)}}
        for name, weights in parts.items():
            (folder / name).mkdir(parents=True)
            (folder / name / "config.json").write_text("{}")
            save_file(weights, folder / name / "diffusion_pytorch_model.safetensors")
        (folder / "model_index.json").write_text(json.dumps({name: [] for name in parts}))
        assert torch.equal(sample(to_model(folder)), expected)
        as_one_file = prefixed("transformer.", transformer) | prefixed("vae.", parts["vae"])
        assert torch.equal(sample(to_model(graphs.model_file(as_one_file))), expected)

    def test_dequantized_fp8_gives_the_latent_of_its_plain_weights(self, graphs, sample, expected):
        quantized, plain = map(graphs.model_file, synthetic.scaled_fp8(synthetic.flux()))
        latent = sample(to_model(quantized, dequantize="float32"))
        assert torch.equal(latent, sample(core_model(plain)))
        assert not torch.equal(latent, expected)

    @pytest.mark.parametrize("settings_in", ["tensors", "metadata"])
    def test_comfyui_loads_its_own_fp8(self, graphs, sample, settings_in):
        weights, metadata = synthetic.scaled_fp8(synthetic.flux())[0], None
        if settings_in == "metadata":
            marked = [n.removesuffix(".comfy_quant") for n in weights if n.endswith("_quant")]
            layers = {name: {"format": "float8_e4m3fn"} for name in marked}
            metadata = {"_quantization_metadata": json.dumps({"layers": layers})}
            weights = without(weights, "comfy_quant")
        path = graphs.model_file(weights, metadata)
        assert torch.equal(sample(core_model(path)), sample(to_model(path)))
        assert graphs.report("model")["unused"] == []

    def test_gguf_gives_the_latent_of_its_plain_weights(self, graphs, sample, expected):
        path = graphs.path("diffusion_models", ".gguf")
        plain = synthetic.write_gguf(path, "flux", synthetic.flux(), "blocks.")
        latent = sample(core_model(graphs.model_file(plain)))
        assert not torch.equal(latent, expected)
        assert torch.equal(sample(to_model(path, dequantize="float32")), latent)
        plain_bytes = graphs.report("model")["held_bytes"]
        assert graphs.report("model")["packed_layers"] == 0
        assert (sample(to_model(path)) - latent).norm() < latent.norm() / 1e5
        assert graphs.report("model")["packed_layers"] == 13
        assert graphs.report("model")["held_bytes"] < 1.1 * path.stat().st_size < plain_bytes

    def test_row_scales_without_a_marker_are_decoded(self, graphs, sample):
        weights, name = synthetic.flux(), "single_blocks.0.linear1.weight"
        scales = weights[name].abs().amax(1, keepdim=True) / 127
        codes = (weights[name] / scales).round().to(torch.int8)
        latent = sample(core_model(graphs.model_file(weights | {name: codes * scales})))
        path = graphs.model_file(weights | {name: codes, f"{name}_scale": scales})
        assert (sample(to_model(path)) - latent).norm() < latent.norm() / 1e5
        assert graphs.report("model")["packed_layers"] == 1
        assert "int8 per row" in graphs.report("model")["notes"][0]

    def test_comfyui_applies_pre_quant_scale(self, graphs, sample):
        layer = {
            "weight": (torch.arange(128 * 64) % 251).to(torch.uint8).view(128, 64),
            "weight_scale": torch.ones(128, 8).to(torch.float8_e4m3fn),
            "weight_scale_2": torch.tensor(0.03),
            "comfy_quant": synthetic.marker("nvfp4"),
        }
        stem = "double_blocks.0.img_attn.proj."
        weights = synthetic.flux() | prefixed(stem, layer)
        path = graphs.model_file(weights | {f"{stem}pre_quant_scale": torch.linspace(0.5, 2, 128)})
        latent = sample(core_model(path))
        assert not torch.equal(latent, sample(core_model(graphs.model_file(weights))))
        assert torch.equal(sample(to_model(path)), latent)

    def test_wan_from_diffusers_and_from_stable_diffusion_cpp(self, server, graphs):
        def loaded(path):
            graph = to_model(path) | {"show": node("PreviewAny", source=["model", 0])}
            return server.run(graph)["model"]["report"][0]

        weights = torch.load(shared("cases/models/wan_diffusers_names/model.pth"))
        weights = {name: tensor.contiguous().clone() for name, tensor in weights.items()}
        report = loaded(graphs.model_file(weights))
        assert (report["networks"], report["tensors"], report["unused"]) == (["WanModel"], 69, [])

        stored = {wan_name(name): tensor.float().squeeze(0) for name, tensor in weights.items()}
        stored["patch_embedding.weight"] = stored["patch_embedding.weight"].flatten(0, 1)
        synthetic.write_gguf(path := graphs.path("diffusion_models", ".gguf"), "", stored, "blocks")
        report = loaded(path)
        assert (report["networks"], report["tensors"]) == (["WanModel"], 69)
        assert "Restored the shape of 4 tensors" in report["notes"][0]

        save = node("WeightsmithSaveCheckpoint", checkpoint=["change", 0], filename_prefix="wan")
        for kind, inputs in {"Dequantize": {}, "Quantize": {"format": "comfy-int8"}}.items():
            change = node(f"Weightsmith{kind}", checkpoint=["open", 0], **inputs)
            outputs = server.run({"open": opening(path), "change": change, "save": save})
            saved = load_file(server.saved(outputs["save"]["files"][0]))
            assert saved["patch_embedding.weight"].shape == weights["patch_embedding.weight"].shape

    def test_core_loads_what_quantize_writes(self, server, graphs, sample, flux_file, expected):
        graph = {
            "open": opening(flux_file),
            "fp8": node("WeightsmithQuantize", checkpoint=["open", 0], format="comfy-fp8"),
            "save": node("WeightsmithSaveCheckpoint", checkpoint=["fp8", 0], filename_prefix="fp8"),
        }
        saved = server.saved(server.run(graph)["save"]["files"][0])
        path = saved.rename(graphs.path("diffusion_models", ".safetensors"))
        assert path.stat().st_size < flux_file.stat().st_size * 0.7
        assert 0 < (sample(core_model(path)) - expected).norm() < expected.norm() / 10

    @pytest.mark.parametrize("form", ["plain", "fp8"])
    def test_missing_and_misshapen_weights_are_refused(self, server, graphs, form):
        weights = without(synthetic.flux(), "img_mlp.0.")
        weights["single_blocks.0.linear2.weight"] = torch.ones(128, 64)
        weights = synthetic.scaled_fp8(weights)[0] if form == "fp8" else weights
        message = server.failure(to_model(graphs.model_file(weights)))
        assert "2 missing (double_blocks.0.img_mlp.0." in message
        assert "1 misshapen (single_blocks.0.linear2.weight is [128, 64], not [128, 640]" in message

    @pytest.mark.parametrize(
        ("part", "cause"),
        [
            ("add_k_proj.weight", "1 missing (transformer_blocks.0.attn.add_k_proj.weight)"),
            ("add_v_proj.weight", "1 misshapen (double_blocks.0.txt_attn.qkv.weight"),
            ("x_embedder.bias", "cannot build a model from these tensors (KeyError"),
        ],
    )
    def test_a_gap_in_diffusers_names_is_refused(self, server, graphs, part, cause):
        weights = without(synthetic.with_diffusers_names(synthetic.flux()), part)
        assert cause in server.failure(to_model(graphs.model_file(weights)))

    def test_an_unknown_architecture_is_refused(self, server, graphs):
        message = server.failure(to_model(graphs.model_file({"junk": torch.ones(2)})))
        assert "knows no diffusion model with" in message
        assert "junk" in message

    @pytest.mark.parametrize("prefix", ["", "model.diffusion_model."])
    def test_scales_that_comfyui_would_drop_are_refused(self, server, graphs, prefix):
        weights = synthetic.scaled_fp8(synthetic.with_diffusers_names(synthetic.flux()))[0]
        message = server.failure(to_model(graphs.model_file(prefixed(prefix, weights))))
        assert "would ignore 20 scales" in message
        assert "Dequantize" in message

    def test_a_format_that_comfyui_lacks_stays_packed(self, graphs, sample):
        layer = {
            "weight": torch.zeros(128, 32, dtype=torch.uint8),
            "weight_scale": torch.ones(1, 128),
            "weight_zeros": torch.zeros(1, 128),
            "comfy_quant": synthetic.marker("awq_w4a16"),
        }
        path = graphs.model_file(synthetic.flux() | prefixed("img_in.", layer))
        latent = sample(to_model(path, dequantize="float32"))
        assert torch.allclose(sample(to_model(path)), latent, atol=1e-4)
        assert graphs.report("model")["packed_layers"] == 1


class TestToClip:
    @pytest.mark.parametrize(
        "saved_by", ["core", "transformers 4", "transformers 5", "a full CLIP"]
    )
    def test_clip_l_gives_the_conditioning_of_core(
        self, graphs, clip_l, flux_file, expected, saved_by
    ):
        bare = without(clip_l, "text_projection")
        ids = {"text_model.embeddings.position_ids": torch.arange(77)[None]}
        rest = {"logit_scale": torch.ones(()), "vision_model.post_layernorm.bias": torch.ones(8)}
        weights, unused = {
            "core": (clip_l, {}),
            "transformers 4": (bare, ids),
            "transformers 5": ({n.removeprefix("text_model."): t for n, t in bare.items()}, {}),
            "a full CLIP": (clip_l, rest),
        }[saved_by]
        loader = to_clip(graphs.clip_file(weights | unused))
        assert torch.equal(graphs.sample(core_model(flux_file), loader), expected)
        assert graphs.report("clip")["unused"] == list(unused)

    def test_the_latent_shows_a_change_in_the_encoder(self, graphs, clip_l, flux_file, expected):
        name = "text_model.encoder.layers.5.mlp.fc1.weight"
        loader = to_clip(graphs.clip_file(clip_l | {name: -clip_l[name]}))
        assert not torch.equal(graphs.sample(core_model(flux_file), loader), expected)

    def test_two_encoders_give_the_conditioning_of_core(self, graphs, clip_l_file, clip_g_file):
        paths = clip_l_file, clip_g_file
        model = core_model(graphs.model_file(synthetic.flux(context=2048, pooled=1280)))
        latent = graphs.sample(model, core_clip(*paths, type="sdxl"))
        assert torch.equal(graphs.sample(model, to_clip(*paths, type="sdxl")), latent)

    def test_a_whole_t5_gives_its_encoder(self, graphs, flux_file):
        rest = {"decoder.final_layer_norm.weight": torch.ones(8), "lm_head.weight": torch.ones(8)}
        path, model = graphs.clip_file(synthetic.t5_base() | rest), core_model(flux_file)
        latent = graphs.sample(model, core_clip(path, type="stable_audio"))
        assert torch.equal(graphs.sample(model, to_clip(path, type="stable_audio")), latent)
        assert len(graphs.report("clip")["unused"]) == 2

    def test_a_gguf_with_the_names_of_llama_cpp(self, graphs, flux_file):
        path, plain = graphs.t5_gguf(synthetic.t5_base(), T5_SETTINGS)
        plain_file, model = graphs.clip_file(plain), core_model(flux_file)
        latent = graphs.sample(model, core_clip(plain_file, type="stable_audio"))
        assert_near(graphs.sample(model, to_clip(path, type="stable_audio")), latent)
        assert graphs.report("clip")["packed_layers"] == 12

    def test_a_umt5_gguf_brings_its_vocabulary(self, graphs, flux_file):
        weights = without(synthetic.umt5_base(), "embed_tokens")
        ids = {"pad_id": 0, "eos_id": 1, "bos_id": 2, "unk_id": 3}
        vocabulary = synthetic.unigram_vocabulary("a lemur on a ranch", byte_fallback=True, **ids)
        keys = synthetic.tokenizer_keys(vocabulary, rows=len(weights["shared.weight"]))
        path, plain = graphs.t5_gguf(weights, T5_SETTINGS | {"feed_forward_length": 2048}, keys)
        plain["spiece_model"] = torch.tensor(list(vocabulary), dtype=torch.uint8)
        model = core_model(flux_file)
        latent = graphs.sample(model, core_clip(graphs.clip_file(plain), type="ace"))
        assert_near(graphs.sample(model, to_clip(path, type="ace")), latent)
        assert graphs.report("clip")["unused"] == []

    def test_a_gguf_without_a_vocabulary_is_refused(self, server, graphs):
        weights = {name: torch.ones(32, 32) for name in synthetic.t5_base()}
        weights["encoder.block.0.layer.0.SelfAttention.k.weight"] = torch.ones(768, 768)
        path, _ = graphs.t5_gguf(weights, T5_SETTINGS)
        assert "has no vocabulary" in server.failure(to_clip(path, type="wan"))

    def test_a_vocabulary_comes_from_a_tensor_or_the_folder(self, graphs, flux_file):
        weights, vocabulary = synthetic.umt5_base(), synthetic.vocabulary(PROMPT)
        tensor = torch.tensor(list(vocabulary), dtype=torch.uint8)
        path, model = graphs.clip_file(weights | {"spiece_model": tensor}), core_model(flux_file)
        latent = graphs.sample(model, core_clip(path, type="ace"))
        (folder := graphs.path("text_encoders", "")).mkdir()
        torch.save(weights, folder / "pytorch_model.bin")
        (folder / "spiece.model").write_bytes(vocabulary)
        for source in (path, folder):
            assert torch.equal(graphs.sample(model, to_clip(source, type="ace")), latent)
            assert graphs.report("clip")["unused"] == ["encoder.embed_tokens.weight"]

    def test_comfyui_loads_its_own_fp8(self, graphs):
        path = graphs.clip_file(synthetic.scaled_fp8(synthetic.qwen3(), "layers.0.")[0])
        model = core_model(graphs.model_file(synthetic.flux(context=1024)))
        latent = graphs.sample(model, core_clip(path))
        assert torch.equal(graphs.sample(model, to_clip(path)), latent)
        assert graphs.report("clip")["unused"] == ["model.lm_head.weight"]

    def test_progress_shows_and_cancel_works(self, server, clip_g_file):
        import aiohttp

        async def cancel_at_first_progress(workflow):
            async with aiohttp.ClientSession() as session:
                socket = await session.ws_connect(f"{server.url}/ws?clientId=test")
                prompt_id = server.post("/prompt", prompt=workflow, client_id="test")["prompt_id"]
                while (event := await socket.receive_json(timeout=120))["type"] != "progress":
                    pass
                server.post("/interrupt")
                return prompt_id, event["data"]

        workflow = to_clip(*[clip_g_file] * 3, type="sd3")
        prompt_id, progress = asyncio.run(cancel_at_first_progress(workflow))
        assert progress["value"] < progress["max"]
        assert server.wait(prompt_id)[1]["execution_interrupted"]["node_id"] == "clip"

    def test_junk_is_refused(self, server, graphs, clip_l_file):
        junk = graphs.clip_file({"junk": torch.ones(2)})
        assert "knows no text encoder with" in server.failure(to_clip(junk))
        assert "196 missing" in server.failure(to_clip(junk, clip_l_file, type="sdxl"))

    def test_missing_and_misshapen_weights_are_refused(self, server, graphs, clip_l):
        weights = without(clip_l, "layers.7.") | {"text_model.final_layer_norm.bias": torch.ones(8)}
        message = server.failure(to_clip(graphs.clip_file(weights)))
        assert "16 missing (text_model.encoder.layers.7." in message
        assert "1 misshapen (text_model.final_layer_norm.bias is [8], not [768])" in message

    @pytest.mark.parametrize(
        ("type", "count", "cause"),
        [
            ("flux", 1, "needs two encoders, CLIP-L and T5-XXL"),
            ("sdxl", 1, "needs two encoders, CLIP-L and CLIP-G"),
            ("wan", 1, "needs one T5 encoder"),
            ("stable_cascade", 1, "needs one CLIP-G encoder"),
            ("qwen_image", 1, "needs a language model"),
            ("ltxv", 3, "needs one or two encoders"),
            ("sd3", 2, "the same encoder"),
        ],
    )
    def test_a_type_without_its_encoders_is_refused(self, server, clip_l_file, type, count, cause):
        assert cause in server.failure(to_clip(*[clip_l_file] * count, type=type))

    def test_a_second_encoder_of_the_wrong_size_is_refused(self, server, graphs, clip_l_file):
        t5 = graphs.clip_file({"encoder.block.0.layer.0.SelfAttention.k.weight": torch.ones(8, 8)})
        assert "missing" in server.failure(to_clip(clip_l_file, t5, type="flux"))

    def test_a_missing_vocabulary_is_refused(self, server, graphs):
        path = graphs.clip_file({"model.layers.0.post_feedforward_layernorm.weight": torch.ones(8)})
        assert "spiece_model" in server.failure(to_clip(path, type="lumina2"))

    def test_scales_that_comfyui_would_drop_are_refused(self, server, graphs, clip_l):
        path = graphs.clip_file(synthetic.scaled_fp8(clip_l, "layers.0.mlp")[0])
        assert "would ignore 2 scales" in server.failure(to_clip(path))
