import copy
import random

import pytest
import torch

from weightsmith.matting.sdmatte.config import VAEConfig
from weightsmith.matting.sdmatte.vae import Encoder


@pytest.fixture(scope="module")
def encoder():
    torch.manual_seed(0)
    return Encoder(VAEConfig((8, 8, 8, 8), norm_num_groups=2)).requires_grad_(False)


def boxes(rng, size, count):
    image = -torch.ones(3, size, size)
    for _ in range(count):
        (left, right), (top, bottom) = (sorted(rng.sample(range(size + 1), 2)) for _ in "xy")
        image[:, top:bottom, left:right] = rng.random()
    return image


@pytest.mark.parametrize("seed", range(12))
def test_trimming_changes_nothing(encoder, seed):
    rng = random.Random(seed)
    size = rng.choice((64, 136, 264))
    images = torch.stack([boxes(rng, size, seed % 4) for _ in range(rng.randint(1, 2))])
    whole = copy.deepcopy(encoder).double()(images.double())  # float64 is never trimmed
    torch.testing.assert_close(encoder(images), whole.float(), atol=1e-4, rtol=0)


def test_a_large_box_is_mostly_left_out(encoder):
    image, sides = -torch.ones(1, 3, 1024, 1024), []
    image[..., 301:700, 250:803] = 1
    layers = encoder.down_blocks[0].resnets[1], encoder.mid_block.attentions[0]
    hooks = [m.register_forward_pre_hook(lambda _, x: sides.append(x[0].shape[2])) for m in layers]
    assert encoder(image).shape == (1, 8, 128, 128)
    for hook in hooks:
        hook.remove()
    assert sides[0] < 1024 / 20
    assert sides[1] < 128 * 2 / 3
