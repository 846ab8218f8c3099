"""A workflow saved with other packs' SDMatte nodes, opened where those packs are missing."""

import pytest

from weightsmith.tests.support import read_png

IMAGE, MASK, MODEL = "IMAGE", "MASK", "SDMATTE_MODEL"
# For each node: its type, linked inputs, outputs, and widget values in the order they are saved.
SAVED = {
    1: ("EmptyImage", {}, [IMAGE], {}),
    2: ("SolidMask", {}, [MASK], {}),
    3: (
        "SDMatteApply",
        {"image": (1, 0), "trimap": (2, 0)},
        [MASK, IMAGE],
        {"ckpt_name": "SDMatte_plus.safetensors", "inference_size": 512, "is_transparent": True}
        | {"output_mode": "matted_rgba", "mask_refine": False, "trimap_constraint": 0.7}
        | {"force_cpu": True},
    ),
    4: (
        "AILab_SDMatte",
        {"image": (3, 1), "mask": (3, 0)},
        [IMAGE, MASK, IMAGE],
        {"model": "SDMatte_plus", "device": "CPU", "process_res": 768, "transparent_object": False}
        | {"mask_refine": False, "sensitivity": 0.5, "mask_blur": 3, "mask_offset": -1}
        | {"invert_output": True, "unload_model": True, "background": "Color"}
        | {"background_color": "#123456"},
    ),
    5: (
        "RuiSDMatteLoader",
        {},
        [MODEL],
        {"ckpt_name": "a.pth", "precision": "fp16", "device": "cpu", "attention_slicing": False},
    ),
    6: (
        "RuiSDMatte",
        {"sdmatte_model": (5, 0), "image": (4, 2), "mask": (4, 1)},
        [MASK, IMAGE],
        {"prompt_type": "point_mask", "inference_size": 640, "is_transparent": True}
        | {"caption": "a cat", "point_radius": 20, "seed": 9},
    ),
    7: ("PreviewImage", {"images": (6, 1)}, [], {}),
}


def saved_workflow(saved):
    nodes, links = {}, []
    for key, (kind, inputs, outputs, values) in saved.items():
        nodes[key] = {"id": key, "type": kind, "pos": [300 * key, 0], "size": [270, 240], "mode": 0}
        nodes[key] |= {"flags": {}, "order": key, "properties": {}, "inputs": []}
        nodes[key]["outputs"] = [{"name": name, "type": name, "links": []} for name in outputs]
        nodes[key]["widgets_values"] = list(values.values())
        for slot, (name, (source, output)) in enumerate(inputs.items()):
            origin, link = nodes[source]["outputs"][output], len(links) + 1
            links.append([link, source, output, key, slot, origin["type"]])
            origin["links"].append(link)
            nodes[key]["inputs"].append({"name": name, "type": origin["type"], "link": link})
    counts = {"last_node_id": len(nodes), "last_link_id": len(links)}
    return {"version": 0.4, **counts, "nodes": list(nodes.values()), "links": links}


def test_replace_all_keeps_every_value_and_link(classic):
    classic.load(saved_workflow(SAVED))
    classic.page.get_by_role("button", name="View details").click()
    classic.page.get_by_role("button", name="Replace All").click()
    classic.settle()
    classic.setting("Comfy.RightSidePanel.IsOpen", False)
    posted = classic.page.evaluate("async () => (await app.graphToPrompt()).output")
    for key in range(3, 8):
        kind, inputs, _, values = SAVED[key]
        links = {name: [str(source), output] for name, (source, output) in inputs.items()}
        assert posted[str(key)]["class_type"].removeprefix("WeightsmithFor") == kind
        assert posted[str(key)]["inputs"] == links | values


@pytest.mark.parametrize(
    "later", [{}, {"output_mode": "matted_rgba", "mask_refine": False, "trimap_constraint": 0.7}]
)
def test_a_workflow_with_the_old_loader_opens_and_runs(classic, tiny_weights, later):
    values = {"inference_size": 64, "is_transparent": True} | later | {"force_cpu": True}
    inputs = {"sdmatte_model": (3, 0), "image": (1, 0), "trimap": (2, 0)}
    older = {
        1: ("EmptyImage", {}, [IMAGE], {"width": 48, "height": 32}),
        2: ("SolidMask", {}, [MASK], {"value": 1, "width": 48, "height": 32}),
        3: ("SDMatteModelLoader", {}, [MODEL], {"ckpt_name": "other\\tiny.pth"}),
        4: ("SDMatteApply", inputs, [MASK, IMAGE][: 1 + bool(later)], values),
        5: ("MaskToImage", {"mask": (4, 0)}, [IMAGE], {}),
        6: ("SaveImage", {"images": (5, 0)}, [], {}),
    }
    classic.load(saved_workflow(older))
    posted = classic.page.evaluate("async () => (await app.graphToPrompt()).output[4].inputs")
    assert values.items() <= posted.items()
    with classic.server.linking("models/checkpoints/other", tiny_weights.parent):
        assert read_png(classic.server.saved(classic.run()["6"]["images"][0])).shape == (32, 48, 3)
