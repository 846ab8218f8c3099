"""Workflows as earlier releases saved them: fewer inputs, and sizes that hold no panel."""

import json
import shutil
from pathlib import Path

from weightsmith.tests.support import ROOT, read_png

MATTE_SOCKETS = {"image": "IMAGE", "model": "WEIGHTSMITH_MATTING_MODEL", "mask": "MASK"}
MATTE_SOCKETS |= {"trimap": "MASK", "box": "BOUNDING_BOX", "points": "STRING"}
MATTE_VALUES = {"prompt": "box", "size": 512, "transparent": True, "caption": "a cat"}
MATTE_VALUES |= {"refine": False, "points_seed": 7}


def saved_node(key, kind, area, values, inputs=(), outputs=()):
    return {
        "id": key,
        "type": kind,
        "pos": area[:2],
        "size": area[2:],
        "flags": {},
        "order": key,
        "mode": 0,
        "properties": {},
        "inputs": [{"name": name, "type": type_, "link": link} for name, type_, link in inputs],
        "outputs": [{"name": name, "type": type_, "links": to} for name, type_, to in outputs],
        "widgets_values": values,
    }


def released_cutout():
    linked = {"image": 1, "mask": 2}
    sockets = [(name, kind, linked.get(name)) for name, kind in MATTE_SOCKETS.items()]
    results = [("alpha", "MASK", []), ("rgba", "IMAGE", [3]), ("foreground", "IMAGE", [])]
    image, mask = [("IMAGE", "IMAGE", [1])], [("MASK", "MASK", [2])]
    values = list(MATTE_VALUES.values())
    nodes = [
        saved_node(1, "LoadImage", [40, 40, 300, 340], ["old.png", "image"], outputs=image),
        saved_node(2, "LoadImageMask", [40, 440, 300, 340], ["old-mask.png", "red"], outputs=mask),
        saved_node(3, "WeightsmithMatte", [420, 40, 320, 278], values, sockets, results),
        saved_node(4, "SaveImage", [420, 370, 320, 300], ["cutout"], [("images", "IMAGE", 3)]),
        saved_node(5, "WeightsmithMemoryReport", [420, 720, 230, 126], None),
    ]
    links = [[1, 1, 0, 3, 0, "IMAGE"], [2, 2, 0, 3, 2, "MASK"], [3, 3, 1, 4, 0, "IMAGE"]]
    return {"version": 0.4, "last_node_id": 5, "last_link_id": 3, "nodes": nodes, "links": links}


def test_it_opens_with_its_values_and_no_node_covered_and_runs(comfy):
    for sample, name in {"photo.png": "old.png", "mask.png": "old-mask.png"}.items():
        shutil.copyfile(ROOT / "samples" / sample, comfy.server.folder / "input" / name)
    comfy.load(released_cutout())
    posted = comfy.page.evaluate("async () => (await app.graphToPrompt()).output[3].inputs")
    added = {
        "invert_mask": False,
        "decontaminate": True,
        "candidate": 0,
        "fill_holes": False,
        "device": "cpu",
    }
    added |= {"keep_alpha": False, "steady": False, "key": "", "keep_shadow": False}
    assert posted == {"image": ["1", 0], "mask": ["2", 0]} | MATTE_VALUES | added
    assert not comfy.overlaps()
    assert comfy.on_node(2, "return [...node.pos]") == [40, 440]
    cutout = read_png(comfy.server.saved(comfy.run()["4"]["images"][0]))
    assert abs(cutout[..., 3] - read_png(ROOT / "samples/mask.png")).mean() < 0.03


def test_what_0_2_0_saved_keeps_every_value_and_link(comfy):
    """Its clicking template with every option changed, and a node that feeds Matte's size."""
    shutil.copyfile(ROOT / "samples/photo.png", comfy.server.folder / "input/old.png")
    comfy.load(json.loads(Path(__file__).with_name("saved_by_0.2.0.json").read_bytes()))
    comfy.show(2)
    comfy.panel(2).locator(".ws-box").wait_for()
    posted = comfy.page.evaluate("async () => (await app.graphToPrompt()).output")
    drawn = {"box": "1,2,30,40", "points": '[{"x":145,"y":45}]', "not_points": "", "candidate": 0}
    assert posted["2"]["inputs"] == {"image": ["1", 0], **drawn}
    links = {"image": ["1", 0], "model": ["5", 0], "box": ["2", 0], "points": ["2", 1]}
    values = {"size": ["6", 0], "invert_mask": True, "decontaminate": False}
    added = {"candidate": 0, "fill_holes": False, "device": "cpu"}
    added |= {"keep_alpha": False, "steady": False, "key": "", "keep_shadow": False}
    assert posted["3"]["inputs"] == links | MATTE_VALUES | values | added
    assert [*posted["5"]["inputs"].values()] == ["mine.pth", "float32", "SDMatte_plus", "cpu"]
    assert not comfy.overlaps()
