"""Remake docs/pictures/ and the templates' thumbnails from screenshots of the real nodes.

COMFYUI=path/to/ComfyUI python scripts/make_pictures.py [NAME ...]

It needs Playwright, Chromium and the outside test data, and downloads SAM 2.1 tiny. Language models
are their true headers over zeros, the quantized Flux is a small random one, and every edge is the
solver's.
"""

from __future__ import annotations

import argparse
import io
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import save_file

from weightsmith.tests.analysis.models import sparse_model, sparse_wan
from weightsmith.tests.nodes.server import EXAMPLES, example, from_mask, node
from weightsmith.tests.nodes.synthetic import flux
from weightsmith.tests.support import ROOT
from weightsmith.tests.web.browser import fresh_comfy

THUMBNAIL_SIDE = 512  # ComfyUI shows a square of about half this
GAP = 50
QWEN, LLAMA = "LLM/Qwen3-30B-A3B", "LLM/Llama-3.1-8B"
WAN = "diffusion_models/wan2.1_t2v_14B_fp8_e4m3fn.safetensors"


def install_inputs(folder: Path) -> None:
    shutil.copytree(ROOT / "samples", folder / "input", dirs_exist_ok=True)
    sparse_model("qwen3-30b-a3b", folder / "models" / QWEN)
    sparse_model("llama-3.1-8b", folder / "models" / LLAMA)
    (folder / "models/diffusion_models").mkdir(exist_ok=True)
    save_file(flux(), folder / "models/diffusion_models/flux1-schnell.safetensors")
    sparse_wan(folder / "models" / WAN)
    (folder / "models/segmenters").mkdir()
    segmenter = hf_hub_download("facebook/sam2.1-hiera-tiny", "model.safetensors")
    shutil.copyfile(segmenter, folder / "models/segmenters/sam2.1-tiny.safetensors")


def stage(comfy: Any, sizes: dict[int, tuple[int, int]], stacked: bool = False) -> list[int]:
    """Move some nodes away from the rest, into a row or a column, and look at them."""
    x, y = 0, -5_000
    for key, size in sizes.items():
        comfy.on_node(key, "node.pos = value[0]; node.setSize(value[1])", [(x, y), size])
        comfy.settle()
        width, height = comfy.on_node(key, "return [...node.size]")
        x, y = (x, y + height + GAP) if stacked else (x + width + GAP, y)
    script = """([x, y]) => {
        app.canvas.links_render_mode = LiteGraph.HIDDEN_LINK;
        Object.assign(app.canvas.ds, { scale: 1, offset: [x, y] });
    }"""
    comfy.page.evaluate(script, [150, 5_250])
    comfy.settle()
    return list(sizes)


def shoot(comfy: Any, keys: list[int]) -> bytes:
    comfy.page.mouse.move(0, 0)
    comfy.page.wait_for_function("[...document.images].every((image) => image.complete)")
    comfy.settle()
    return bytes(comfy.screenshot(node_ids=keys))


def press(comfy: Any, key: int, *titles: str) -> None:
    for title in titles:
        panel = comfy.panel(key)
        panel.get_by_role("tab", name=title).or_(panel.get_by_title(title)).first.click()


def matting(comfy: Any) -> bytes:
    workflow = from_mask()
    comfy.load(workflow | {"5": workflow["3"]})
    comfy.run()
    keys = stage(comfy, {2: (400, 780), 3: (400, 780), 5: (400, 780)})
    press(comfy, 3, "Wipe between")
    press(comfy, 5, "Alpha alone")
    comfy.panel(5).locator(".ws-stage").dblclick(position={"x": 110, "y": 70})
    return shoot(comfy, keys)


def drawn_on() -> dict[str, Any]:
    """The clicking example, with a box and a point of each kind."""
    workflow: dict[str, Any] = example("cutout_by_clicking")
    points = {"points": '[{"x":70,"y":280}]', "not_points": '[{"x":14,"y":200}]'}
    workflow["2"]["inputs"] |= {"box": "2,8,280,340", **points}
    return workflow


def wait_for_mask(comfy: Any) -> None:
    comfy.panel(2).locator(".ws-mask[aria-busy=false]").wait_for()


def prompt_editor(comfy: Any) -> bytes:
    comfy.load(drawn_on())
    comfy.run()
    keys = stage(comfy, {2: (400, 720), 3: (400, 720)})
    wait_for_mask(comfy)
    return shoot(comfy, keys)


def inspection(comfy: Any) -> bytes:
    comfy.load(example("inspect_and_fit"))
    comfy.run()
    return shoot(comfy, stage(comfy, {2: (480, 634), 3: (480, 634)}))


def result(name: str, key: int, *titles: str) -> Callable[[Any], bytes]:
    """Run an example, and picture what one of its nodes shows."""

    def scene(comfy: Any) -> bytes:
        comfy.load(example(name))
        comfy.run()
        return square_panel(comfy, key, *titles)

    return scene


def square_panel(comfy: Any, key: int, *titles: str) -> bytes:
    stage(comfy, {key: (440, 950)})
    area = comfy.panel(key).bounding_box()
    stage(comfy, {key: (440, 950 + area["width"] - area["height"])})
    press(comfy, key, *titles)
    shoot(comfy, [key])
    x, y, width, height = comfy.panel(key).bounding_box().values()
    clip = {"x": x - 4, "y": y - 2, "width": width + 8, "height": height + 6}
    return bytes(comfy.page.screenshot(clip=clip))


def clicking(comfy: Any) -> bytes:
    comfy.load(drawn_on())
    stage(comfy, {2: (440, 600)})
    wait_for_mask(comfy)
    return square_panel(comfy, 2)


def plan(comfy: Any) -> bytes:
    opened = node("WeightsmithOpenCheckpoint", file=LLAMA)
    comfy.load({"1": opened, "2": example("plan_and_reshard")["2"]})
    comfy.run()
    return square_panel(comfy, 2)


def workflow_fit(comfy: Any) -> bytes:
    video = {"width": 832, "height": 480, "frames": 81, "vram": "16G", "ram": "32G"}
    fit = node("WeightsmithFitWorkflow", diffusion_model=["1", 0], **video)
    comfy.load({"1": node("WeightsmithOpenCheckpoint", file=WAN), "2": fit})
    comfy.run()
    return square_panel(comfy, 2, "Formats")


def product(comfy: Any) -> bytes:
    comfy.load(example("product_shot"))
    return bytes(comfy.server.saved(comfy.run()["4"]["images"][0]).read_bytes())


def nodes(name: str, *keys: int) -> Callable[[Any], bytes]:
    """For an example whose models are not at hand: some of its nodes, one above the other."""

    def scene(comfy: Any) -> bytes:
        comfy.load(example(name))
        return shoot(comfy, stage(comfy, dict.fromkeys(keys, (400, 0)), stacked=True))

    return scene


PICTURES = {"matting": matting, "prompt_editor": prompt_editor, "inspection": inspection}
# A new example is pictured by its first two nodes.
THUMBNAILS = {name: nodes(name, 1, 2) for name in EXAMPLES} | {
    "convert_checkpoint": nodes("convert_checkpoint", 1, 3),
    "cutout": result("cutout", 3, "Wipe between"),
    "cutout_by_clicking": clicking,
    "cutout_sdmatte": nodes("cutout_sdmatte", 6, 5),
    "dequantize_and_sample": nodes("dequantize_and_sample", 1, 3),
    "fit_workflow": workflow_fit,
    "inspect_and_fit": result("inspect_and_fit", 2),
    "plan_and_reshard": plan,
    "product_shot": product,
    "quantize_to_fp8": result("quantize_to_fp8", 2),
    "quantize_to_gguf": result("quantize_to_gguf", 2, "Worst first"),
    "refine_background_removal": nodes("refine_background_removal", 5, 1),
}


def save(name: str, screenshot: bytes) -> Path:
    picture = Image.open(io.BytesIO(screenshot)).convert("RGB")
    path: Path = ROOT / f"docs/pictures/{name}.webp"
    if name in THUMBNAILS:
        path = ROOT / f"example_workflows/{name}.jpg"
        side = (THUMBNAIL_SIDE, THUMBNAIL_SIDE)
        corner = tuple(picture.tobytes()[:3])
        picture = ImageOps.pad(picture, side, color=corner)
    path.parent.mkdir(exist_ok=True)
    picture.save(path, quality=82, optimize=True)
    return path


def main() -> None:
    scenes = PICTURES | THUMBNAILS
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(scenes)}")
    names = parser.parse_args().names or list(scenes)
    if unknown := sorted(set(names) - set(scenes)):
        parser.error(f"there is no picture {', '.join(unknown)}")
    with fresh_comfy(width=1500, height=1250, device_scale_factor=1.5) as comfy:
        install_inputs(comfy.server.folder)
        comfy.page.evaluate("app.reloadNodeDefs()")
        comfy.use_renderer("vue")
        comfy.setting("Comfy.NodeBadge.NodeSourceBadgeMode", "None")
        comfy.setting("Comfy.Canvas.SelectionToolbox", False)
        comfy.page.evaluate("app.canvas.background_image = null")
        for name in names:
            print(f"Wrote {save(name, scenes[name](comfy)).relative_to(ROOT)}.")


if __name__ == "__main__":
    main()
