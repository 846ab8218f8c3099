"""Workflows in the shape that other packs' SDMatte nodes are posted in."""

import shutil

import numpy as np
import pytest
from scipy import ndimage

from weightsmith.tests.nodes.server import from_mask, node, with_sdmatte
from weightsmith.tests.support import read_png, shared

LOADER = "SDMatteModelLoader"
IMAGE, MASK = ["1", 0], ["2", 0]
APPLY = {"ckpt_name": "SDMatte.safetensors", "image": IMAGE, "trimap": MASK, "inference_size": 128}
APPLY |= {"is_transparent": False, "mask_refine": False, "trimap_constraint": 0.8}
AILAB = {"image": IMAGE, "model": "SDMatte", "device": "CPU", "process_res": 128}
AILAB |= {"transparent_object": False, "mask_refine": False}


@pytest.fixture
def run(server, install):
    """Run some nodes on the goldens' image and mask, and return an output of node 3 as saved."""
    install("models/SDMatte/SDMatte.safetensors")
    workflow = from_mask()
    for key, name in (("1", "lemur.png"), ("2", "lemur-mask.png")):
        shutil.copyfile(shared(f"sdmatte/golden/cases/{name}"), server.folder / "input" / name)
        workflow[key]["inputs"]["image"] = name

    def run(old, output, **others):
        workflow["4"]["inputs"]["images"] = ["3", output]
        outputs = server.run(workflow | {"3": old} | others)
        return read_png(server.saved(outputs["4"]["images"][-1]))

    return run


def golden(name):
    return read_png(shared(f"sdmatte/golden/cases/{name}.png"))


@pytest.mark.parametrize("mode", ["matted_rgba", "matted_rgb"])
def test_sdmatte_apply(run, mode):
    picture = run(node("SDMatteApply", **APPLY, output_mode=mode), 1)
    photo, alpha = golden("lemur"), golden("mask.expected")[..., None]
    expected = np.dstack([photo, alpha]) if mode == "matted_rgba" else photo * alpha
    np.testing.assert_allclose(picture, expected, atol=0.005)


@pytest.mark.parametrize("place", ["checkpoints/other/old.pth", "SDMatte/old.safetensors"])
def test_sdmatte_apply_fed_by_its_old_loader(run, install, place):
    install(f"models/{place}")
    inputs = {name: value for name, value in APPLY.items() if name != "ckpt_name"}
    old = node("SDMatteApply", **inputs, sdmatte_model=["5", 0], force_cpu=True)
    picture = run(old, 1, **{"5": node(LOADER, ckpt_name="other\\old.pth")})
    expected = golden("lemur") * golden("mask.expected")[..., None]
    np.testing.assert_allclose(picture, expected, atol=0.005)


def test_the_old_loader_reads_nothing_outside_the_model_folders(server):
    loader = node(LOADER, ckpt_name="../../input/photo.png")
    workflow = {"1": loader, "2": node("PreviewAny", source=["1", 0])}
    assert "is not among the matting models" in server.failure(workflow)


def test_trimaps_are_recognised_after_an_empty_frame(run):
    others = {"5": node("WeightsmithTrimap", mask=MASK, band=3)}
    others["6"] = node("OddMask", mask=["5", 0], kind="after a blank")
    inputs = APPLY | {"trimap": ["6", 0], "mask_refine": True, "output_mode": "matted_rgba"}
    alpha = run(node("SDMatteApply", **inputs), 1, **others)[..., 3]
    assert alpha[ndimage.minimum_filter(golden("lemur-mask"), 11) == 1].min() == 1


def test_ailab_sdmatte(run):
    picture = run(node("AILab_SDMatte", **AILAB, mask=MASK, background="Alpha"), 0)
    np.testing.assert_allclose(picture[..., 3], golden("mask.expected"), atol=0.005)


def test_ailabs_edits_of_the_alpha(run):
    edits = {"invert_output": True, "mask_blur": 2, "mask_offset": -2}
    grey = run(node("AILab_SDMatte", **AILAB, mask=MASK, **edits), 2)[..., 0]
    expected = ndimage.minimum_filter(ndimage.gaussian_filter(1 - golden("mask.expected"), 2), 9)
    np.testing.assert_allclose(grey[10:-10, 10:-10], expected[10:-10, 10:-10], atol=0.01)


def test_ailab_with_no_mask_over_a_colour(run):
    old = node("AILab_SDMatte", **AILAB, background="Color", background_color="#00ff00")
    alpha = run(old, 2)
    expected = golden("lemur") * alpha + (1 - alpha) * [0, 1, 0]
    np.testing.assert_allclose(run(old, 0), expected, atol=0.01)


def test_rui_sdmatte_equals_our_own_nodes(run):
    loader = node("RuiSDMatteLoader", ckpt_name=APPLY["ckpt_name"], precision="fp32", device="auto")
    inputs = {"image": IMAGE, "mask": MASK}
    old = node("RuiSDMatte", **inputs, sdmatte_model=["5", 0], prompt_type="point_mask", seed=7)
    old["inputs"] |= {"inference_size": 64, "is_transparent": True}
    ours = node("WeightsmithMatte", **inputs, model=["5", 0], prompt="points", points_seed=7)
    ours["inputs"] |= {"size": 64, "transparent": True}
    rgba = run(ours, 1, **{"5": with_sdmatte()["5"]})
    np.testing.assert_allclose(
        run(old, 1, **{"5": loader}), rgba[..., :3] * rgba[..., 3:], atol=0.01
    )


def test_the_model_is_kept_for_the_next_image_and_no_longer(server, install):
    def seen(width, after):
        workflow = {
            "1": node("EmptyImage", width=width, height=16, batch_size=1, color=0),
            "2": node("SolidMask", width=width, height=16, value=1),
            "3": node("SDMatteApply", **APPLY, output_mode="alpha_only"),
            "4": node("MarkModels", after=[after, 0]),
        }
        return server.run({key: workflow[key] for key in {"1", "2", after, "4"}})["4"]["seen"]

    install("models/SDMatte/SDMatte.safetensors")
    seen(16, after="3")
    kept = seen(17, after="3")
    assert set(kept) == {True}
    assert len(seen(18, after="2")) < len(kept)


def test_missing_weights_are_named(server):
    old = node("AILab_SDMatte", **AILAB | {"model": "SDMatte_plus"})
    workflow = from_mask() | {"3": old}
    workflow["4"]["inputs"]["images"] = ["3", 0]
    assert "fetches SDMatte_plus.safetensors from" in server.failure(workflow)


def test_the_old_ids_stay_free(server):
    offered = server.get("/node_replacements")
    for old_id in ("SDMatteApply", "AILab_SDMatte", "RuiSDMatteLoader", "RuiSDMatte", LOADER):
        assert offered[old_id][0]["new_node_id"] == f"WeightsmithFor{old_id}"
        assert not server.get(f"/object_info/{old_id}")


def test_an_installed_pack_keeps_its_node(server):
    workflow = {"1": node("InstallOtherPack", node_id="SDMatteApply", installed=True)}
    server.run(workflow)
    try:
        assert server.run({"1": node("SDMatteApply")})["1"]["text"] == ["the other pack"]
    finally:
        workflow["1"]["inputs"]["installed"] = False
        server.run(workflow)
