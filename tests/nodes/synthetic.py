"""Random weights that ComfyUI takes for real models, and the files that people keep them in."""

import io
import json
import math
import zlib

import gguf
import torch
import transformers

from weightsmith.tests.gguf_files import gguf_writer

WIDTH = 128  # one attention head, the least that ComfyUI builds a Flux with
FP8_MAX = 448


def flux(context=768, pooled=768, seed=0):
    """Return a Flux with one block of each kind, for conditioning of the given widths."""
    linears = {
        "img_in": (WIDTH, 64),
        "txt_in": (WIDTH, context),
        "time_in.in_layer": (WIDTH, 256),
        "time_in.out_layer": (WIDTH, WIDTH),
        "vector_in.in_layer": (WIDTH, pooled),
        "vector_in.out_layer": (WIDTH, WIDTH),
        "single_blocks.0.linear1": (7 * WIDTH, WIDTH),
        "single_blocks.0.linear2": (WIDTH, 5 * WIDTH),
        "single_blocks.0.modulation.lin": (3 * WIDTH, WIDTH),
        "final_layer.linear": (64, WIDTH),
        "final_layer.adaLN_modulation.1": (2 * WIDTH, WIDTH),
    }
    for stream in ("double_blocks.0.img", "double_blocks.0.txt"):
        linears |= {
            f"{stream}_mod.lin": (6 * WIDTH, WIDTH),
            f"{stream}_attn.qkv": (3 * WIDTH, WIDTH),
            f"{stream}_attn.proj": (WIDTH, WIDTH),
            f"{stream}_mlp.0": (4 * WIDTH, WIDTH),
            f"{stream}_mlp.2": (WIDTH, 4 * WIDTH),
        }
    generator = torch.Generator().manual_seed(seed)
    weights = {}
    for name, (rows, cols) in linears.items():
        weights[f"{name}.weight"] = torch.randn(rows, cols, generator=generator) / math.sqrt(cols)
        weights[f"{name}.bias"] = torch.randn(rows, generator=generator) / 10
    for attention in ("double_blocks.0.img_attn", "double_blocks.0.txt_attn", "single_blocks.0"):
        for norm in ("query_norm", "key_norm"):
            weights[f"{attention}.norm.{norm}.scale"] = 0.5 + torch.rand(WIDTH, generator=generator)
    return weights


def with_diffusers_names(weights):
    """Rename and split a Flux as diffusers' conversion script does."""
    double, single = "transformer_blocks.0.", "single_transformer_blocks.0."
    layers = {
        "img_in": "x_embedder",
        "txt_in": "context_embedder",
        "time_in.in_layer": "time_text_embed.timestep_embedder.linear_1",
        "time_in.out_layer": "time_text_embed.timestep_embedder.linear_2",
        "vector_in.in_layer": "time_text_embed.text_embedder.linear_1",
        "vector_in.out_layer": "time_text_embed.text_embedder.linear_2",
        "final_layer.linear": "proj_out",
        "final_layer.adaLN_modulation.1": "norm_out.linear",
        "double_blocks.0.img_mod.lin": "norm1.linear",
        "double_blocks.0.txt_mod.lin": "norm1_context.linear",
        "double_blocks.0.img_attn.qkv": "attn.to_q attn.to_k attn.to_v",
        "double_blocks.0.txt_attn.qkv": "attn.add_q_proj attn.add_k_proj attn.add_v_proj",
        "double_blocks.0.img_attn.norm.query_norm": "attn.norm_q",
        "double_blocks.0.img_attn.norm.key_norm": "attn.norm_k",
        "double_blocks.0.txt_attn.norm.query_norm": "attn.norm_added_q",
        "double_blocks.0.txt_attn.norm.key_norm": "attn.norm_added_k",
        "double_blocks.0.img_attn.proj": "attn.to_out.0",
        "double_blocks.0.txt_attn.proj": "attn.to_add_out",
        "double_blocks.0.img_mlp.0": "ff.net.0.proj",
        "double_blocks.0.img_mlp.2": "ff.net.2",
        "double_blocks.0.txt_mlp.0": "ff_context.net.0.proj",
        "double_blocks.0.txt_mlp.2": "ff_context.net.2",
        "single_blocks.0.modulation.lin": "norm.linear",
        "single_blocks.0.linear1": "attn.to_q attn.to_k attn.to_v proj_mlp",
        "single_blocks.0.linear2": "proj_out",
        "single_blocks.0.norm.query_norm": "attn.norm_q",
        "single_blocks.0.norm.key_norm": "attn.norm_k",
    }
    renamed = {}
    for name, tensor in weights.items():
        layer, _, kind = name.replace(".scale", ".weight").rpartition(".")
        block = {"double_blocks": double, "single_blocks": single}.get(layer.split(".")[0], "")
        parts = layers[layer].split()
        if "adaLN" in layer:  # scale and shift change places
            tensor = tensor.roll(WIDTH, 0)
        pieces = tensor.tensor_split([WIDTH * n for n in range(1, len(parts))])
        for part, piece in zip(parts, pieces, strict=True):
            renamed[f"{block}{part}.{kind}"] = piece.clone()
    return renamed


def clip(width=768, layers=12):
    """Return a CLIP text model with its projection. The defaults are CLIP-L's."""
    config = transformers.CLIPTextConfig(
        hidden_size=width,
        intermediate_size=4 * width,
        projection_dim=width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
    )
    return _filled(transformers.CLIPTextModelWithProjection, config)


def t5_base():
    config = transformers.T5Config(d_model=768, d_ff=3072, num_layers=12, num_heads=12)
    weights = _filled(transformers.T5EncoderModel, config)
    del weights["encoder.embed_tokens.weight"]
    return weights


def umt5_base():
    config = transformers.UMT5Config(
        vocab_size=256_384, d_model=768, d_ff=2048, num_layers=12, num_heads=12
    )
    return _filled(transformers.UMT5EncoderModel, config)


def qwen3():
    """Return Qwen3 0.6B, the smallest text encoder that ComfyUI can keep quantized."""
    config = transformers.Qwen3Config(
        hidden_size=1024,
        intermediate_size=3072,
        num_hidden_layers=28,
        num_attention_heads=16,
        num_key_value_heads=8,
    )
    return _filled(transformers.Qwen3ForCausalLM, config)


def vocabulary(text, model_type="char", **options):
    """Return a SentencePiece model of a text, by default of its letters."""
    import sentencepiece

    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text]),
        model_writer=model,
        model_type=model_type,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def unigram_vocabulary(text, **options):
    return vocabulary(text, "unigram", vocab_size=400, hard_vocab_limit=False, **options)


def tokenizer_keys(model, rows=0):
    """Return a unigram model's `tokenizer.ggml` keys as llama.cpp's converter makes them."""
    import sentencepiece

    tokenizer = sentencepiece.SentencePieceProcessor(model_proto=model)
    ids, padding = range(len(tokenizer)), range(len(tokenizer), rows)
    kinds = gguf.TokenType
    tests = {
        kinds.UNKNOWN: tokenizer.is_unknown,
        kinds.CONTROL: tokenizer.is_control,
        kinds.UNUSED: tokenizer.is_unused,
        kinds.BYTE: tokenizer.is_byte,
    }
    types = [next((kind for kind, test in tests.items() if test(i)), kinds.NORMAL) for i in ids]
    normalizer = _protobuf_fields(_protobuf_fields(model)[3])
    special = {"unknown": tokenizer.unk_id(), "bos": tokenizer.bos_id()}
    special |= {"eos": tokenizer.eos_id(), "padding": tokenizer.pad_id()}
    return {
        "model": "t5",
        "tokens": [*map(tokenizer.id_to_piece, ids), *(f"[PAD{i}]" for i in padding)],
        "scores": [*map(tokenizer.get_score, ids), *[-10000.0] * len(padding)],
        "token_type": [int(kind) for kind in types + [kinds.UNUSED] * len(padding)],
        "add_space_prefix": bool(normalizer.get(3, True)),
        "remove_extra_whitespaces": bool(normalizer.get(4, True)),
        **({"precompiled_charsmap": normalizer[2]} if normalizer.get(2) else {}),
        **{f"{role}_token_id": index for role, index in special.items() if index >= 0},
    }


def _protobuf_fields(message):
    """Return the last value of each field, in a message of whole numbers and byte strings."""
    stream, fields = io.BytesIO(message), {}

    def varint():
        (byte,) = stream.read(1)
        return byte if byte < 128 else byte - 128 + 128 * varint()

    while stream.tell() < len(message):
        number, wire_type = divmod(varint(), 8)
        fields[number] = stream.read(varint()) if wire_type == 2 else varint()
    return fields


def _filled(model_class, config):
    """Make every matrix a view of one storage, so that `torch.save` writes a small file."""
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in model_class(config).state_dict().items()}
    size = max(shape.numel() for shape in shapes.values()) + 2**16
    pool = (torch.randn(size, generator=torch.Generator().manual_seed(0)) / 50).half()
    weights = {}
    for name, shape in shapes.items():
        view = pool[zlib.crc32(name.encode()) % 2**16 :][: shape.numel()].view(shape)
        weights[name] = view + 1 if len(shape) == 1 and name.endswith(".weight") else view
    return weights


def marker(format):
    return torch.tensor(list(json.dumps({"format": format}).encode()), dtype=torch.uint8)


def scaled_fp8(weights, part="blocks."):
    """Return weights with some matrices in ComfyUI's scaled FP8, and what those stand for."""
    quantized, plain = dict(weights), dict(weights)
    for name, weight in weights.items():
        if weight.ndim == 2 and part in name:
            scale = weight.abs().max().float() / FP8_MAX
            codes = (weight.float() / scale).to(torch.float8_e4m3fn)
            quantized |= {name: codes, f"{name}_scale": scale}
            quantized[name.replace(".weight", ".comfy_quant")] = marker("float8_e4m3fn")
            plain[name] = codes.float() * scale
    return quantized, plain


def write_gguf(path, architecture, weights, part, settings=None, tokenizer=None):
    """Write some matrices as Q8_0 and the rest as they are. Return what the file stands for."""
    plain, kind = {}, gguf.GGMLQuantizationType.Q8_0
    with gguf_writer(path, architecture) as writer:
        for key, value in (settings or {}).items():
            add = writer.add_float32 if isinstance(value, float) else writer.add_uint32
            add(f"{architecture}.{key}", value)
        for key, value in (tokenizer or {}).items():
            kind_of_value = gguf.GGUFValueType.get_type(value)
            if isinstance(value, bytes):
                kind_of_value = gguf.GGUFValueType.ARRAY
            writer.add_key_value(f"tokenizer.ggml.{key}", value, kind_of_value)
        for name, weight in weights.items():
            if weight.ndim == 2 and part in name:
                blocks = gguf.quantize(weight.float().numpy(), kind)
                writer.add_tensor(name, blocks, raw_dtype=kind)
                plain[name] = torch.from_numpy(gguf.dequantize(blocks, kind))
            else:
                writer.add_tensor(name, weight.numpy())
                plain[name] = weight
    return plain
