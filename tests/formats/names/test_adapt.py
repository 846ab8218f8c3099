"""These run under transformers 4 and 5, whose CLIP text models name their tensors differently."""

import random

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from transformers import CLIPTextConfig, CLIPTextModel

from weightsmith import WeightsMismatchError, adapt_keys, load_weights, open_checkpoint
from weightsmith.tests.tensors import assert_same


@pytest.fixture
def saved(tmp_path):
    def save_and_open(tensors):
        save_file({name: value.clone() for name, value in tensors.items()}, tmp_path / "m")
        return open_checkpoint(tmp_path / "m")

    return save_and_open


def numbered(names):
    """Tensors of one shape, so that only names can tell them apart."""
    return {name: torch.tensor([index]) for index, name in enumerate(names)}


def clip(seed):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    tokens = {"vocab_size": 50, "bos_token_id": 0, "eos_token_id": 2}
    return CLIPTextModel(CLIPTextConfig(num_hidden_layers=2, **sizes, **tokens)).eval()


@pytest.mark.parametrize("level", ["", "text_model.", "cond_stage_model.transformer.text_model."])
def test_clip_loads_whichever_way_it_was_saved(saved, level):
    trained, fresh = clip(0), clip(1)
    tensors = {level + k.removeprefix("text_model."): v for k, v in trained.state_dict().items()}
    position_ids = f"{level}embeddings.position_ids"
    report = load_weights(fresh, saved(tensors | {position_ids: torch.arange(77)[None]}))
    ids = torch.tensor([[0, 7, 9, 2]])
    assert torch.equal(fresh(ids)[0], trained(ids)[0])
    assert (report.tensor_count, report.ignored) == (36, (position_ids,))
    assert position_ids in str(report)


@pytest.mark.parametrize(
    "renames",
    [
        {"text.text_model.fc.weight": "text.fc.weight", "unet.fc.weight": "unet.fc.weight"},
        {"model.weight": "weight", "model.model.weight": "model.weight"},
        {"embedders.0.a.weight": "a.weight", "embedders.0.a.a.weight": "a.a.weight"},
        {"l.0.wrapped.norm.w": "l.0.norm.w", "l.0.wrapped.attn.norm.w": "l.0.attn.norm.w"},
        {"0.0.1.w": "0.0.0.1.w", "0.1.w": "0.0.1.w", "1.w": "1.w", "2.w": "2.w"},
        {"net.q.base_layer.weight": "q.weight", "net.k.weight": "k.weight"},
    ],
)
def test_levels_come_and_go_in_both_directions(saved, renames):
    for old, new in ((renames.keys(), renames.values()), (renames.values(), renames.keys())):
        adapted, _ = adapt_keys(saved(numbered(old)), numbered(new))
        assert_same(adapted, numbered(new))


def test_a_level_put_anywhere_is_taken_out_again(saved):
    rng = random.Random(0)
    for _ in range(100):
        layers = {
            ".".join(rng.choices(["a", "b", "0", "1"], k=rng.randint(1, 4))) for _ in range(9)
        }
        names = [f"{layer}.{leaf}" for layer in sorted(layers) for leaf in ("weight", "bias")]
        levels = rng.choice(names).split(".")
        prefix = "".join(f"{level}." for level in levels[: rng.randrange(len(levels))])
        moved = [
            n.replace(prefix, f"{prefix}new.", 1) if n.startswith(prefix) else n for n in names
        ]
        assert_same(adapt_keys(saved(numbered(moved)), numbered(names))[0], numbered(names))


def test_shapes_decide_between_names(saved):
    tensors = {"x.a.w": torch.zeros(2), "a.y.w": torch.ones(3)}
    adapted, report = adapt_keys(saved(tensors), {"x.a.y.w": (3,), "x.y.a.y.w": (2,)})
    assert_same(adapted, {"x.a.y.w": torch.ones(3), "x.y.a.y.w": torch.zeros(2)})
    assert {"from": "", "to": "x.", "tensors": 1} in report.to_json()["renames"]


@pytest.mark.parametrize(
    ("found", "wanted", "fault"),
    [
        (["p.a.w"], ["a.w", "b.w", "c.w", "d.w", "e.w"], "4 missing (b.w, c.w, d.w and 1 more)"),
        (["p.a.w", "p.b.w"], ["a.w"], "1 unexpected (p.b.w)"),
        (["student.a.w", "teacher.a.w"], ["a.w"], "2 ambiguous (student.a.w could be a.w, "),
        (["a.w"], ["x.a.w", "y.a.w"], "1 ambiguous (a.w could be x.a.w or y.a.w)"),
        (["encoder.w"], ["decoder.w"], "1 missing (decoder.w); 1 unexpected (encoder.w)"),
        (["l.fc.w", "l.norm.w"], ["l.fc.w", "norm.w"], "1 missing (norm.w); 1 unexpected (l.norm"),
        (["fc.b", "old.fc.w"], ["fc.b", "fc.w"], "1 missing (fc.w); 1 unexpected (old.fc.w)"),
    ],
)
def test_is_strict(saved, found, wanted, fault):
    with pytest.raises(WeightsMismatchError) as caught:
        adapt_keys(saved(numbered(found)), numbered(wanted))
    assert fault in str(caught.value)


def test_a_wrong_shape_is_named_and_nothing_is_loaded(saved):
    layer = nn.Linear(2, 3)
    before = layer.bias.clone()
    with pytest.raises(
        WeightsMismatchError, match=r"1 misshapen \(p.weight is \[2, 3\], not \[3, 2"
    ):
        load_weights(layer, saved({"p.weight": torch.zeros(2, 3), "p.bias": torch.zeros(3)}))
    assert torch.equal(layer.bias, before)


def test_quantized_codes_are_not_cast(saved):
    with pytest.raises(WeightsMismatchError, match="needs floats for weight"):
        load_weights(nn.Linear(2, 2, bias=False), saved({"weight": torch.eye(2).char()}))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_tied_weights(saved, device):
    with torch.device(device):
        model = nn.ModuleDict({"embed": nn.Embedding(3, 2), "head": nn.Linear(2, 3, bias=False)})
    model.head.weight = model.embed.weight
    report = load_weights(model, saved({"embed.weight": torch.ones(3, 2).half()}))
    assert report.tied == ("head.weight",)
    assert model.head.weight is model.embed.weight
    assert_same(model.head.state_dict(), {"weight": torch.ones(3, 2)})
    with pytest.raises(WeightsMismatchError, match="ties them"):
        load_weights(
            model, saved({"embed.weight": torch.ones(3, 2), "head.weight": torch.eye(3, 2)})
        )
