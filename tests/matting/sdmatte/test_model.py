import json
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from weightsmith import MattingError, load_sdmatte
from weightsmith.matting.hints import Hint
from weightsmith.matting.pictures.images import load_mask, load_photo
from weightsmith.matting.pictures.resize import resize_bilinear
from weightsmith.matting.sdmatte import model as module
from weightsmith.matting.sdmatte.prompts import box_prompt, mask_prompt, points_prompt
from weightsmith.tests.support import read_png, shared

BOX = box_prompt((9, 9, 50, 40), 64, 64, 64)
SQUARE = torch.nn.functional.pad(torch.ones(32, 32), [16] * 4)


@pytest.fixture
def model(tiny_weights):
    return load_sdmatte(tiny_weights, device="cpu")


def photo(seed):
    return torch.rand(20, 30, 3, generator=torch.Generator().manual_seed(seed))


def batch_sizes(layer, fits=None):
    """Record how many shots reach a layer at once, and let memory run out above `fits`."""
    sizes = []

    def record(_, inputs):
        sizes.append(len(inputs[0]))
        if fits is not None and sizes[-1] > fits:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")

    layer.register_forward_pre_hook(record)
    return sizes


def test_mixed_prompts_and_sizes_in_chunks_give_the_official_alphas(model):
    cases = shared("sdmatte/golden/cases")
    case = json.loads((cases / "cases.json").read_text())
    lemur = load_photo(cases / "lemur.png").pixels
    height, width, _ = lemur.shape
    prompts = {
        "box": box_prompt(case["box"]["box"], width, height, 128),
        "mask": mask_prompt(load_mask(cases / "lemur-mask.png"), 128),
        "points": points_prompt(case["points"]["points"], width, height, 256),
        "tiny-box": box_prompt(case["tiny-box"]["box"], width, height, 256),
    }
    sizes = batch_sizes(model.network.unet)
    alphas = model.predict_each(((lemur, prompt) for prompt in prompts.values()), chunk=3)
    for name, alpha in zip(prompts, alphas, strict=True):
        expected = read_png(cases / f"{name}.expected.png")
        np.testing.assert_allclose(resize_bilinear(alpha, height, width), expected, atol=1e-3)
    assert sizes == [2, 2]


def test_running_out_of_memory_halves_the_chunk_and_changes_nothing(model):
    shots = [(photo(seed), BOX) for seed in range(5)]
    one_by_one = [model.predict(*shot) for shot in shots]
    sizes = batch_sizes(model.network.unet, fits=2)
    chunked = list(model.predict_each(shots, chunk=8))
    assert sizes == [5, 2, 2, 1]
    torch.testing.assert_close(chunked, one_by_one, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("room", "size", "chunk", "read"),
    [(0.5, 64, None, 1), (3.5, 64, None, 3), (999, 64, None, 8), (0, 64, 9, 9), (0, 2048, 9, 7)],
)
def test_the_chunk_fits_free_memory_and_32_bit_indices(
    tiny_sdmatte, monkeypatch, room, size, chunk, read
):
    free_bytes = int(room * tiny_sdmatte.working_bytes(size))
    monkeypatch.setattr(module.Host, "spare_bytes", lambda self, device: free_bytes)
    monkeypatch.setattr(module.SDMatte, "_predict", lambda self, shots, *_: [len(shots)])
    shots = [(photo(0), box_prompt((0, 0, 1, 1), 1, 1, size))] * 10
    assert next(tiny_sdmatte.predict_each(shots, chunk=chunk)) == read


def test_one_shot_that_does_not_fit_is_raised(model):
    sizes = batch_sizes(model.network.unet, fits=0)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        list(model.predict_each([(photo(0), BOX)] * 2, chunk=2))
    assert sizes == [2, 1]


def test_shots_are_read_as_needed_and_not_kept(model):
    read = []

    def shots():
        while True:
            prompt = box_prompt((len(read), 9, 50, 40), 64, 64, 64)
            read.append(weakref.ref(prompt.image))
            yield photo(0), prompt

    alphas = model.predict_each(shots(), chunk=2)
    for done in range(1, 7):
        next(alphas)
        assert len(read) == done + done % 2
        assert sum(prompt() is not None for prompt in read) <= 2


def test_what_repeats_is_encoded_once_even_across_calls(model):
    encoded = batch_sizes(model.network.vae.encoder)
    image, moved = photo(0), box_prompt((20, 20, 60, 60), 64, 64, 64)
    first, _ = model.predict_each([(image, BOX), (image.clone(), moved)], chunk=2)
    assert sum(encoded) == 3
    torch.testing.assert_close(model.predict(image.clone(), BOX), first, atol=1e-4, rtol=0)
    assert sum(encoded) == 4
    image[5, 5] = 0  # the same tensor with other content, and the same prompt
    assert not torch.allclose(model.predict(image, BOX), first, atol=1e-3)
    assert sum(encoded) == 5


def test_progress_is_the_share_of_each_chunk(model):
    seen = []
    list(model.predict_each([(photo(0), BOX)] * 3, chunk=2, progress=seen.append))
    second = seen.index(1) + 1
    assert seen[:second] == sorted(set(seen[:second]))
    assert seen[second:] == sorted(set(seen[second:]))
    assert seen.count(1) == 2


def test_a_chunk_of_nothing_is_refused(tiny_sdmatte):
    with pytest.raises(MattingError, match="1 or more"):
        tiny_sdmatte.predict_each([], chunk=0)


@pytest.mark.parametrize(
    ("hint", "kind", "box", "is_noted"),
    [
        (Hint(mask=SQUARE), "mask", (16, 16, 47, 47), True),
        (Hint(mask=SQUARE), "points", (16, 16, 47, 47), True),
        (Hint(trimap=SQUARE), "mask", (16, 16, 47, 47), True),
        (Hint(points=((20, 30), (40, 62))), "mask", (14, 24, 46, 64), True),
        (Hint(mask=SQUARE), "box", (16, 16, 47, 47), False),
        (Hint(box=(1, 2, 30, 40)), "mask", (1, 2, 30, 40), False),
    ],
)
def test_plus_gets_a_box_and_says_so(tiny_sdmatte, hint, kind, box, is_noted):
    drawn = replace(tiny_sdmatte, variant="SDMatte_plus").draw_prompt(hint, kind, 64, 64, 64, 0)
    assert (drawn.coordinates * 64).tolist() == list(box)
    assert drawn.image.sum() == (box[2] - box[0]) * (box[3] - box[1])
    assert any("boxes only" in note for note in drawn.notes) == is_noted
