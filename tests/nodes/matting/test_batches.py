import pytest
import torch

from weightsmith import MattingError
from weightsmith.tests.pretend_gpu import on_pretend_gpu

IMAGE = torch.zeros(1, 24, 32, 3)
IMAGE[:, 6:18, 8:24] = 1
MASK = IMAGE[..., 0]


def calls():
    """Yield each IMAGE and MASK input of each node, with a function that runs the node on it."""
    from weightsmith.nodes.matting.cleaning import CleanMatte
    from weightsmith.nodes.matting.compositing import Composite, Trimap
    from weightsmith.nodes.matting.matte import Matte
    from weightsmith.nodes.matting.prompt_editor import PromptEditor

    for node, inputs in [
        (Matte, {"image": IMAGE, "mask": MASK}),
        (Matte, {"image": IMAGE, "trimap": MASK}),
        (Matte, {"image": IMAGE, "mask": MASK, "keep_alpha": True, "steady": True}),
        (CleanMatte, {"alpha": MASK, "choke": 1}),
        (Trimap, {"image": IMAGE, "mask": MASK}),
        (Composite, {"foreground": IMAGE, "alpha": MASK, "background": IMAGE}),
        (PromptEditor, {"image": IMAGE}),
    ]:
        for name, good in inputs.items():
            if torch.is_tensor(good):
                yield name, good, lambda new, n=node, i=inputs, k=name: n.execute(**i | {k: new})


@on_pretend_gpu
def test_unbatched_and_5d_tensors_give_what_a_batch_does(gpu):
    gpu.start_comfyui("--cpu")
    for _, good, run in calls():
        expected = run(good).args[0]
        for odd in good[0], good[None], good[None, None], *[good[..., None]] * (good is MASK):
            found = run(odd).args[0]
            assert found is expected is None or torch.equal(found, expected)


@on_pretend_gpu
def test_empty_and_misshapen_tensors_are_refused_by_name(gpu):
    gpu.start_comfyui("--cpu")
    for name, good, run in calls():
        misshapen = IMAGE if good is MASK else IMAGE.movedim(3, 1)
        for bad in misshapen, torch.ones(5), torch.tensor(1.0), [good]:
            with pytest.raises(MattingError, match=f"The {name} input"):
                run(bad)
        for empty in good[:0], good[:, :0], torch.empty(0):
            if name == "mask" and len(run(good).args) == 3:  # to Matte, a detector found nothing
                assert not run(empty).args[0].any()
            else:
                with pytest.raises(MattingError, match=f"The {name} input is empty"):
                    run(empty)


@on_pretend_gpu
def test_a_tensor_with_nan_is_refused(gpu):
    gpu.start_comfyui("--cpu")
    for _, good, run in calls():
        if run(good).args[0] is not None:  # Prompt Editor only shows its image
            with pytest.raises(MattingError, match="nan"):
                run(good.where(good > 0, torch.nan))
