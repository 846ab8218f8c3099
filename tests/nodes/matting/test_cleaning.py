import numpy as np
from PIL import Image
from scipy import ndimage

from weightsmith.tests.nodes.server import from_mask, node
from weightsmith.tests.support import ROOT, read_png

MASK = read_png(ROOT / "samples/mask.png")


def saved(server, workflow, images):
    workflow["4"]["inputs"]["images"] = images
    return [read_png(server.saved(record)) for record in server.run(workflow)["4"]["images"]]


def batch_of(server, name, frames):
    """Return a workflow that loads RGBA frames, and the output that is their batch."""
    workflow, batch = {"4": from_mask()["4"]}, None
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(server.folder / f"input/{name}{index}.png")
        file, rgba, joined = (f"{step}{index}" for step in ("file", "rgba", "joined"))
        workflow[file] = node("LoadImage", image=f"{name}{index}.png")
        workflow[rgba] = node("JoinImageWithAlpha", image=[file, 0], alpha=[file, 1])
        if batch:
            workflow[joined] = node("ImageBatch", image1=batch, image2=[rgba, 0])
        batch = [joined if batch else rgba, 0]
    return workflow, batch


def test_a_cleaned_mask_is_kept_as_mattes_alpha(server):
    workflow = from_mask() | {
        "5": node("WeightsmithCleanMatte", alpha=["2", 0], white_point=0.99, choke=1, feather=2),
        "3": node("WeightsmithMatte", image=["1", 0], mask=["5", 0], keep_alpha=True),
    }
    (cutout,) = saved(server, workflow, ["3", 1])
    cross = ndimage.generate_binary_structure(2, 1)
    choked = ndimage.grey_erosion((MASK / 0.99).clip(max=1), footprint=cross, mode="nearest")
    expected = ndimage.gaussian_filter(choked, 2, mode="nearest")
    np.testing.assert_allclose(cutout[..., 3], expected, atol=2 / 255)


def test_controls_that_cross_are_explained(server):
    workflow = from_mask() | {"5": node("WeightsmithCleanMatte", alpha=["2", 0], black_point=1)}
    workflow["3"]["inputs"]["mask"] = ["5", 0]
    assert "black point below" in server.failure(workflow)


def test_steady_undoes_a_masks_slip(server):
    frames = np.full((5, 20, 30, 4), 100, np.uint8)
    frames[..., 3] = 0
    frames[:, 5:15, 5:15] = frames[2, 5:15, 15:19, 3] = 255
    workflow, batch = batch_of(server, "slip", frames)
    workflow["3"] = node("WeightsmithMatte", image=batch, keep_alpha=True, steady=True)
    alphas = np.stack(saved(server, workflow, ["3", 1]))[..., 3]
    assert np.array_equal(alphas, frames[[0] * 5, ..., 3] / 255)


def test_composite_frames_a_batch_alike(server):
    frames = np.zeros((2, 40, 60, 4), np.uint8)
    frames[:, 10:30, 10:20], frames[1, 10:14, 20:50] = (255, 0, 0, 255), (0, 0, 255, 255)
    workflow, batch = batch_of(server, "wave", frames)
    inputs = {"foreground": batch, "colour": "black", "width": 40, "same_framing": True}
    workflow["3"] = node("WeightsmithComposite", **inputs)
    body = np.zeros((2, 40, 40), bool)
    body[:, 10:30, :10] = True
    assert np.array_equal(np.stack(saved(server, workflow, ["3", 0]))[..., 0] > 0.5, body)
