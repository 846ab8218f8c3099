from weightsmith import make_trimap, matte
from weightsmith.matting.pictures.images import load_photo
from weightsmith.tests.matting.composites import make_composite

FUR = make_composite(160, 200, "fur", seed=3)


def test_a_trimap_from_a_mask_serves_the_solver():
    mask = FUR.rough_mask()
    trimap = make_trimap(1 - mask, FUR.pixels, invert=True)
    assert trimap.unique().tolist() == [0, 0.5, 1]
    alpha = matte(FUR.pixels, trimap=trimap).alpha
    assert (alpha - FUR.alpha).abs().sum() < (mask - FUR.alpha).abs().sum() / 3


def test_a_trimap_takes_the_images_size():
    assert make_trimap(FUR.rough_mask()[::2, ::2], load_photo(FUR.pixels).pixels).shape == (
        160,
        200,
    )
