from argparse import Namespace
from collections import UserDict

import numpy as np
import pytest
import torch

from weightsmith import CheckpointError, open_checkpoint
from weightsmith.loaders.checkpoint import Section
from weightsmith.tests.tensors import assert_same, state_dict

WEIGHTS, OTHER = state_dict(), state_dict(seed=1)
ONES = torch.ones(2)
LAYER = {"fc.weight": ONES}
ADAM = {"state": {0: {"exp_avg": torch.ones(5), "step": torch.tensor(1.0)}}, "param_groups": [{}]}


@pytest.fixture
def reopen(tmp_path):
    def save_and_open(value, **options):
        torch.save(value, tmp_path / "m.pth")
        return open_checkpoint(tmp_path / "m.pth", **options)

    return save_and_open


@pytest.mark.parametrize(
    "saved",
    [
        {"checkpoint": {"state_dict": WEIGHTS}, "epoch": 3},
        {"model": {"module": WEIGHTS}, "teacher": OTHER},
        {"ema": OTHER, "generator": WEIGHTS, "adam": ADAM, "val_loss": torch.tensor(0.5)},
        {"params_ema": OTHER, "params": WEIGHTS},
        {"ema": {"module": WEIGHTS, "decay": 0.9}, "model": None, "optimizer": ADAM},
        {"unet": WEIGHTS, "rng_state": torch.get_rng_state()},
        WEIGHTS | {"optimizer": ADAM, "epoch": 3, "best": np.float64(0.5)},
        [WEIGHTS, ADAM, 3],
        Namespace(model=WEIGHTS),
        {"ema_model": WEIGHTS, "args": {"class_weights": torch.ones(3)}},
        {"ema": WEIGHTS, "train_losses": [torch.tensor(1.0)], "fid": torch.tensor(9.0)},
        {"netG": WEIGHTS, "random_state": torch.get_rng_state()},
        {"model": UserDict(WEIGHTS)},
    ],
)
def test_finds_the_weights(reopen, saved):
    assert_same(reopen(saved), WEIGHTS)


def test_accounts_for_what_it_leaves(reopen):
    checkpoint = reopen({"model": WEIGHTS | {"a._extra_state": None}, "ema": OTHER, "opt": ADAM})
    assert checkpoint.other_sections == (Section("ema", 3, 448), Section("opt", 2, 24))
    assert checkpoint.notes == (
        "The weights are those under 'model'.",
        "Other sections, not read: ema (3 tensors, 448 bytes), opt (2 tensors, 24 bytes).",
        "Left out, because they are not tensors: a._extra_state.",
    )


def test_several_models_are_all_kept_under_their_names(reopen):
    checkpoint = reopen({"model0": WEIGHTS, "model1": OTHER, "optimizer": ADAM})
    assert len(checkpoint) == 6
    assert_same(checkpoint.under("model0."), WEIGHTS)
    assert_same(checkpoint.under("model1."), OTHER)


@pytest.mark.parametrize(
    ("saved", "names"),
    [
        ({"a.weight": ONES, "params": [ONES]}, "a.weight params.0"),
        ({"generator": LAYER, "params": {"mean": ONES}}, "generator.fc.weight params.mean"),
        ({"head.weight": ONES, "model": LAYER}, "head.weight model.fc.weight"),
        ({"vision": LAYER, "opt_model": LAYER}, "vision.fc.weight opt_model.fc.weight"),
        ({"encoder": LAYER, "step_embedding": ONES}, "encoder.fc.weight step_embedding"),
        ({"G": {"net": LAYER, "adam": ADAM}, "D": LAYER}, "G.net.fc.weight D.fc.weight"),
        ({"string_to_param": torch.nn.ParameterDict({"*": ONES})}, "*"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_name_alone_never_costs_weights(reopen, saved, names):
    assert list(reopen(saved)) == names.split()


def test_a_named_section_is_taken_as_it_is(reopen):
    saved = {"net": {"model": LAYER, "ema": LAYER}, "loss": ONES}
    assert list(reopen(saved, section="net")) == ["model.fc.weight", "ema.fc.weight"]
    assert list(reopen(saved, section=".")) == ["net.model.fc.weight", "net.ema.fc.weight", "loss"]


def test_a_section_can_be_named(reopen):
    saved = {"model": WEIGHTS, "extra": {"ema.0.99": OTHER}}
    assert_same(reopen(saved, section="extra.ema.0.99"), OTHER)
    with pytest.raises(CheckpointError, match=r"no section 'ema'\. Choose one of: model, extra"):
        reopen(saved, section="ema")


def nested(depth, copies=1):
    value = WEIGHTS
    for _ in range(depth):
        value = dict.fromkeys("ab"[:copies], value)
    return value


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (ADAM, "no tensors that are weights"),
        ({"model": torch.nn.Linear(2, 2), "epoch": 1}, "state_dict"),
        (WEIGHTS | {"fc.weight": Namespace(codes=torch.ones(2))}, "'fc.weight' is an object"),
        ({"a.b": torch.ones(1), "a": {"b": torch.ones(1)}}, "two tensors are named 'a.b'"),
        (dict.fromkeys("abc", torch.ones(1).expand(2**27)), "expanded"),
        (nested(40), "32 levels of nesting"),
        (nested(30, copies=2), "the limit of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses(reopen, saved, cause):
    with pytest.raises(CheckpointError) as caught:
        reopen(saved)
    assert cause in caught.value.explanation()
