import subprocess
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from weightsmith import MattingError, WeightsMismatchError, load_segmenter, open_checkpoint
from weightsmith.matting.select.names import for_images
from weightsmith.matting.select.sizes import SIZES, empty_sam
from weightsmith.tests.support import unavailable

# One name of each kind in facebookresearch/sam2, and its name in the released transformers file.
DECODER, TRUNK = "sam_mask_decoder", "image_encoder.trunk"
HEAD = "mask_decoder.iou_prediction_head"
METAS_NAMES = {
    "no_mem_embed": "no_memory_embedding",
    f"{TRUNK}.patch_embed.proj.bias": "vision_encoder.backbone.patch_embed.projection.bias",
    f"{TRUNK}.blocks.1.proj.bias": "vision_encoder.backbone.blocks.1.proj.bias",
    f"{TRUNK}.blocks.1.norm2.bias": "vision_encoder.backbone.blocks.1.layer_norm2.bias",
    f"{TRUNK}.blocks.1.mlp.layers.1.bias": "vision_encoder.backbone.blocks.1.mlp.proj_out.bias",
    "image_encoder.neck.convs.3.conv.bias": "vision_encoder.neck.convs.3.bias",
    "sam_prompt_encoder.mask_downscaling.4.bias": "prompt_encoder.mask_embed.layer_norm2.bias",
    f"{DECODER}.output_upscaling.3.bias": "mask_decoder.upscale_conv2.bias",
    f"sam_{HEAD}.layers.0.bias": f"{HEAD}.proj_in.bias",
    f"sam_{HEAD}.layers.1.bias": f"{HEAD}.layers.0.bias",
    f"sam_{HEAD}.layers.2.bias": f"{HEAD}.proj_out.bias",
    f"{DECODER}.transformer.layers.1.self_attn.out_proj.bias": (
        "mask_decoder.transformer.layers.1.self_attn.o_proj.bias"
    ),
}
POINTS = "prompt_encoder.point_embed.weight"
POSITIONS = "shared_image_embedding.positional_embedding"


def test_every_tensor_of_the_release_is_accounted_for(segmenter, segmenter_weights):
    released, loaded = load_file(segmenter_weights), segmenter.network.sam.state_dict()
    assert all(torch.equal(released[name], tensor) for name, tensor in loaded.items())
    assert f"Left out {len(released) - len(loaded)} tensors" in segmenter.summary
    assert not any(buffer.is_meta for buffer in segmenter.network.buffers())


@pytest.mark.parametrize("size", SIZES, ids=lambda size: size.name)
def test_a_size_is_the_released_config(size):
    try:
        released = transformers.Sam2Config.from_pretrained(f"facebook/sam2.1-hiera-{size.name}")
    except OSError as error:
        unavailable(f"needs SAM 2.1's config from Hugging Face: {error}")
    with torch.device("meta"):
        expected = transformers.Sam2Model(released)

    def layout(model):
        blocks = model.vision_encoder.backbone.blocks
        attention = [(block.window_size, block.attn.num_attention_heads) for block in blocks]
        return attention, {name: tensor.shape for name, tensor in model.state_dict().items()}

    assert layout(empty_sam(size)) == layout(expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tensors: tensors.pop("mask_decoder.iou_token.weight"), "1 missing"),
        (lambda tensors: tensors.update(memory_of_mine=torch.ones(1)), "1 unexpected"),
        (lambda tensors: tensors.update({POINTS: torch.ones(3, 256)}), "1 misshapen"),
        (lambda tensors: tensors.clear() or tensors.update(a=torch.ones(1)), "not SAM 2.1"),
    ],
)
def test_refuses_other_tensors(segmenter_weights, tmp_path, change, cause):
    tensors = load_file(segmenter_weights)
    change(tensors)
    save_file(tensors, tmp_path / "sam.safetensors")
    with pytest.raises(WeightsMismatchError, match=f"sam.safetensors.*{cause}"):
        load_segmenter(tmp_path / "sam.safetensors")


def test_metas_names_are_translated(segmenter_weights, tmp_path):
    released = load_file(segmenter_weights)
    metas = {old: released[new] for old, new in METAS_NAMES.items()}
    metas["sam_prompt_encoder.pe_layer.positional_encoding_gaussian_matrix"] = released[POSITIONS]
    for kind, row in enumerate(released[POINTS].split(1)):
        metas[f"sam_prompt_encoder.point_embeddings.{kind}.weight"] = row
    torch.save({"model": {**metas, "no_obj_ptr": torch.ones(1)}}, tmp_path / "sam.pt")
    translated = for_images(open_checkpoint(tmp_path / "sam.pt"))
    assert {*translated} > {*METAS_NAMES.values(), POINTS, POSITIONS}
    assert all(torch.equal(tensor, released[name]) for name, tensor in translated.items())


def test_with_no_download_it_says_how_to_get_one():
    with pytest.raises(MattingError, match=r"weightsmith download sam2\.1-tiny"):
        load_segmenter()


def test_an_old_transformers_gets_one_sentence(segmenter_weights, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", type("Old", (), {"__version__": "4.50.3"}))
    with pytest.raises(MattingError, match=r"needs transformers 4\.56 or later, not 4\.50\.3"):
        load_segmenter(segmenter_weights)


def test_torchvision_is_not_needed(segmenter_weights, tmp_path):
    script = (
        "import sys; sys.modules['torchvision'] = None; "
        "import weightsmith; weightsmith.load_segmenter(sys.argv[1])"
    )
    subprocess.run([sys.executable, "-c", script, segmenter_weights], check=True, cwd=tmp_path)
