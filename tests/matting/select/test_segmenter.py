"""SAM 2.1 tiny on real photos. Encoding is slow, so the tests of each photo are together."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from PIL import Image
from scipy import ndimage

from weightsmith.matting.hints import Hint
from weightsmith.matting.pictures.images import load_mask, load_photo
from weightsmith.tests.support import shared

# On people/flying_hair, which is 712x1024.
BOX, HAIR, SLEEVE, OVERALLS = (181, 277, 587, 1024), (390, 380), (470, 620), (330, 800)


def overlap(mask, reference):
    mask, reference = mask >= 0.5, reference >= 0.5
    return (mask & reference).sum() / (mask | reference).sum()


@pytest.fixture(scope="module")
def person():
    folder = shared("photos/people/flying_hair")
    return load_photo(folder / "photo.jpg").pixels, load_mask(folder / "reference.png")


def test_the_network_gives_what_transformers_own_processor_does(
    segmenter, segmenter_weights, person
):
    pytest.importorskip("torchvision", reason="Sam2Processor needs it")
    pixels, _ = person
    name = "facebook/sam2.1-hiera-tiny"
    processor = transformers.Sam2Processor(transformers.Sam2ImageProcessorFast())
    inputs = processor(
        images=Image.fromarray((pixels * 255).round().byte().numpy()),
        input_boxes=[[list(BOX)]],
        input_points=[[[list(OVERALLS), list(HAIR)]]],
        input_labels=[[[1, 0]]],
        return_tensors="pt",
    )
    with torch.no_grad():
        output = transformers.Sam2Model.from_pretrained(name)(**inputs, multimask_output=False)
    (expected,) = processor.post_process_masks(output.pred_masks, inputs["original_sizes"])

    hint = Hint(box=BOX, points=(OVERALLS,), not_points=(HAIR,)).scaled(1024 / 712, 1)
    (guess,) = segmenter.network.decode(segmenter.network.encode(pixels), hint, False)
    assert overlap(guess.mask(1024, 712), expected[0, 0]) > 0.98


@pytest.mark.parametrize(
    "hint",
    [
        Hint(box=BOX),
        Hint(points=(HAIR,)),
        Hint(points=(SLEEVE,)),
        Hint(box=BOX, points=(OVERALLS,), not_points=((200, 300),)),
        Hint(box=(0, 0, 712, 1024)),
        Hint(box=(10, 15, 700, 1020), points=(OVERALLS,)),
        Hint(),
    ],
    ids=["box", "hair", "sleeve", "together", "frame", "frame and click", "nothing"],
)
def test_a_prompt_gives_the_whole_person(segmenter, person, hint):
    pixels, reference = person
    selection = segmenter.select(pixels, hint)
    assert overlap(selection.mask, reference) > 0.95
    assert selection.notes == ()


def test_the_other_candidates_are_parts(segmenter, person):
    pixels, reference = person
    whole, *parts, again = (segmenter.select(pixels, Hint(points=(SLEEVE,)), n) for n in range(4))
    assert whole.candidates == 3
    for part in parts:
        assert part.mask[SLEEVE[::-1]] == 1
        assert 0 < part.mask.sum() < reference.sum() / 2
    assert torch.equal(again.mask, whole.mask)
    assert "no candidate 3" in again.notes[-1]


@pytest.mark.parametrize(
    "prompt", [{"points": (OVERALLS,)}, {"box": BOX}, {}], ids=["click", "box", "alone"]
)
def test_a_point_to_leave_out_is_left_out(segmenter, person, prompt):
    mask = segmenter.select(person[0], Hint(**prompt, not_points=(HAIR,))).mask
    assert (mask[OVERALLS[::-1]], mask[HAIR[::-1]]) == (1, 0)


def test_threads_share_one_encoding(segmenter, person, monkeypatch):
    pixels, reference = person
    segmenter.select(pixels, Hint(box=BOX))
    monkeypatch.delattr(type(segmenter.network), "encode")
    segmenter.network.device = torch.device("cpu")  # as ComfyUI does
    with ThreadPoolExecutor(2) as threads:
        hints = Hint(points=(HAIR,)), Hint(box=BOX)
        for selection in threads.map(segmenter.select, (pixels.clone(), pixels), hints):
            assert overlap(selection.mask, reference) > 0.95


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_the_network_may_move_between_prompts(segmenter, person):
    pixels, reference = person
    segmenter.select(pixels, Hint(box=BOX))
    try:
        segmenter.network.cuda()
        assert overlap(segmenter.select(pixels, Hint(points=(HAIR,))).mask, reference) > 0.95
    finally:
        segmenter.network.cpu()


@pytest.mark.parametrize("hint", [Hint(), Hint(box=(20, 20, 680, 680))], ids=["nothing", "frame"])
def test_a_pair_of_shoes_stays_a_pair(segmenter, hint):
    pixels = load_photo(shared("photos/products/loafers.jpg")).pixels
    is_suede = pixels[..., 0] - pixels[..., 2] > 0.08  # the backdrop and the shadow are grey
    is_backdrop = ndimage.binary_erosion(pixels.amin(dim=2) > 0.75, iterations=6)
    selection = segmenter.select(pixels, hint)
    assert selection.mask[is_suede].mean() > 0.99
    assert selection.mask[is_backdrop].mean() < 0.002
    assert selection.notes == ()


@pytest.mark.parametrize(
    "hint",
    [Hint(), Hint(points=((140, 140),)), Hint(box=(55, 55, 225, 225))],
    ids=["nothing", "click", "loose box"],
)
def test_a_product_loses_its_shadow(segmenter, hint):
    folder = shared("cases/matting/shadow_specks")
    mask = segmenter.select(load_photo(folder / "photo.jpg").pixels, hint).mask
    assert overlap(mask, load_mask(folder / "true_alpha.png")) > 0.97


def test_an_image_with_no_subject_says_so(segmenter):
    selection = segmenter.select(torch.ones(200, 300, 3), Hint())
    assert not selection.mask.any()
    assert "No subject" in selection.notes[0]


def discs(*centres):
    rows, columns = torch.meshgrid(torch.arange(500.0), torch.arange(800.0), indexing="ij")
    return sum((90 - torch.hypot(columns - x, rows - y)).clamp(0, 1) for x, y in centres)


LEFT, RIGHT = (200, 250), (600, 250)


@pytest.mark.parametrize(
    ("hint", "meant"),
    [
        (Hint(points=(LEFT, RIGHT)), (LEFT, RIGHT)),
        (Hint(box=(0, 0, 400, 500)), (LEFT,)),
        (Hint(box=(420, 20, 780, 480)), (RIGHT,)),
    ],
    ids=["a click on each", "half the frame", "a loose box"],
)
def test_two_objects_are_not_taken_for_their_backdrop(segmenter, hint, meant):
    pixels = torch.ones(500, 800, 3)
    for centre, colour in (LEFT, (0.8, 0.1, 0.1)), (RIGHT, (0.1, 0.2, 0.8)):
        pixels.lerp_(torch.tensor(colour), discs(centre)[..., None])
    assert overlap(segmenter.select(pixels, hint).mask, discs(*meant)) > 0.95


SHAKERS = (266, 385), (434, 385)


@pytest.mark.parametrize(
    ("hint", "expected"),
    [
        (Hint(points=SHAKERS), [1, 1]),
        (Hint(box=(0, 0, 364, 700)), [1, 0]),
        (Hint(box=(60, 60, 385, 650)), [1, 0]),
        (Hint(box=(336, 0, 700, 700)), [0, 1]),
    ],
)
def test_one_or_both_of_two_shakers(segmenter, hint, expected):
    photo = load_photo(shared("photos/products/salt-and-pepper-shakers.jpg"))
    mask = segmenter.select(photo.pixels, hint).mask
    assert [mask[230, 266], mask[160, 455]] == expected  # their heads
    assert mask.mean() < 0.3
