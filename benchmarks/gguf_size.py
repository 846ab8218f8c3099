"""Compare `gguf-fit` with a fixed mix of the same size, on real transformer weights.

python benchmarks/gguf_size.py [FORMAT ...]

It downloads three models, 750 MB in all. They are not diffusion models, which `quantize` would
insist on, so the layers are chosen here: every matrix in a numbered block.
"""

from __future__ import annotations

import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download

from weightsmith import Checkpoint, dequantize, open_checkpoint, save_checkpoint
from weightsmith.convert.gguf import GGUFQuantizer
from weightsmith.core.scheme import Scheme
from weightsmith.core.sizes import DEFAULT_MEMORY_BYTES
from weightsmith.formats.targets.gguf import TO_SIZE
from weightsmith.formats.targets.layer_choice import Choice
from weightsmith.kernels.workspace import Workspace
from weightsmith.matting.pictures.images import load_photo

ROOT = Path(__file__).parent.parent
MODELS = ("google-t5/t5-small", "google/vit-base-patch16-224", "facebook/sam2.1-hiera-tiny")
IN_BLOCK = re.compile(r"\.(block|blocks|layer|layers)\.\d+\..*(?<!_bias)\.weight$")


def outputs(model: str, weights: Checkpoint) -> Any:
    """Return the network's last hidden states, for the licence's text or the sample photo."""
    config = transformers.AutoConfig.from_pretrained(model)
    state = {name: weights[name].float() for name in weights}
    if config.model_type == "t5":
        network = transformers.T5Model.from_pretrained(None, config=config, state_dict=state)
        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        tokens = tokenizer((ROOT / "LICENSE").read_text(), return_tensors="pt").input_ids
        return network(tokens, decoder_input_ids=tokens).last_hidden_state
    is_vit = config.model_type == "vit"
    kind = transformers.ViTForImageClassification if is_vit else transformers.Sam2VideoModel
    network = kind.from_pretrained(None, config=config, state_dict=state)
    photo = load_photo(ROOT / "samples/photo.png").pixels.permute(2, 0, 1)[None, :3] * 2 - 1
    photo = torch.nn.functional.interpolate(photo, 224 if is_vit else 512, mode="area")
    return (network.vit if is_vit else network.vision_encoder)(photo).last_hidden_state


def compare(model: str, format: str, folder: Path) -> None:
    source = open_checkpoint(hf_hub_download(model, "model.safetensors"))
    matrices = [name for name, shape in source.shapes.items() if len(shape) == 2]
    layers = tuple(n for n in matrices if IN_BLOCK.search(n) and source.info(n).numel % 32 == 0)
    choice = Choice(Scheme.of_blocks("Q8_0"), layers, {}, ())
    workspace = Workspace.within(torch.device("cpu"), DEFAULT_MEMORY_BYTES)
    exact, size = outputs(model, source), 0
    for name in (format, TO_SIZE):
        quantizer = GGUFQuantizer(source, name, choice, workspace)
        quantizer = quantizer.within(size) if size else quantizer
        size = save_checkpoint(quantizer.view, folder / "model.gguf", overwrite=True).nbytes
        decoded, _ = dequantize(open_checkpoint(folder / "model.gguf"), dtype="float32")
        moved = (outputs(model, decoded) - exact).norm() / exact.norm()
        report = quantizer.report()
        figures = f"{size:,} | {report.total_error:.2%} | {moved:.2%} | {report.scheme}"
        print(f"| {model} | {name} | {figures} |", flush=True)


def main() -> None:
    print("| Model | Format | Bytes | Total error | Output error | Types |")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for format in sys.argv[1:] or ["gguf-q4_k_m"]:
            for model in MODELS:
                compare(model, format, Path(folder))


if __name__ == "__main__":
    main()
