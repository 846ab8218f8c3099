"""Workflows as the first release saved them: fewer values, and sizes that hold no panel."""

import shutil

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
    added = {"invert_mask": False, "decontaminate": True}
    assert posted == {"image": ["1", 0], "mask": ["2", 0]} | MATTE_VALUES | added
    assert not comfy.overlaps()
    assert comfy.on_node(2, "return [...node.pos]") == [40, 440]
    cutout = read_png(comfy.server.saved(comfy.run()["4"]["images"][0]))
    assert abs(cutout[..., 3] - read_png(ROOT / "samples/mask.png")).mean() < 0.03
