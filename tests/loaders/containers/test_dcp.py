import pickle

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, MetadataIndex

from weightsmith.convert.reshard.job import reshard
from weightsmith.core.errors import CheckpointError
from weightsmith.loaders.opening import open_checkpoint
from weightsmith.tests.convert.reshard.models import rank_files, tensors_in
from weightsmith.tests.support import shared
from weightsmith.tests.tensors import assert_same, state_dict

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def saved(folder, content):
    dcp.save(content, checkpoint_id=folder, no_dist=True)
    return folder


def loaded(folder):
    dcp_to_torch_save(folder / "release", folder / "loaded")
    return torch.load(folder / "loaded")


def with_metadata(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    return folder


def in_chunks(folder, whole, boxes):
    """Save a matrix in chunks, as ranks do, each (top, left, height, width)."""
    saved(folder, {str(b): whole[b[0] : b[0] + b[2], b[1] : b[1] + b[3]].clone() for b in boxes})

    def join(metadata):
        entry = metadata.state_dict_metadata[str(boxes[0])]
        entry.size = whole.shape
        entry.chunks = [ChunkStorageMetadata(torch.Size(b[:2]), torch.Size(b[2:])) for b in boxes]
        places = {index.fqn: place for index, place in metadata.storage_data.items()}
        metadata.storage_data = {MetadataIndex("w", b[:2]): places[str(b)] for b in boxes}
        metadata.state_dict_metadata, metadata.planner_data = {"w": entry}, None

    return with_metadata(folder, join)


def test_torch_loads_every_dtype_and_shape_that_is_written(tmp_path):
    tensors = state_dict() | {"empty": torch.ones(0, 3), "名": torch.ones(2, dtype=torch.bool)}
    for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.uint8, torch.uint16, torch.complex128):
        tensors[f"as.{dtype}"] = torch.arange(6.0).to(dtype)
    torch.save(tensors, tmp_path / "source.pt")
    reshard(tmp_path / "source.pt", tmp_path / "dcp", "dcp")
    assert_same(open_checkpoint(tmp_path / "dcp"), tensors)
    content = loaded(tmp_path / "dcp")
    assert content["checkpoint_version"] == 3.0
    assert_same(content["model"], tensors)


def test_a_model_goes_there_and_back_under_either_names(tmp_path):
    source = shared("inspect/reshard/tiny-qwen2.5-vl/hf")
    reshard(source, tmp_path / "one", {"tp_size": 1})
    megatron = rank_files(tmp_path / "one")["mp_rank_00"]["model"]
    for form, expected in (("dcp", tensors_in(source)), ("dcp-megatron", megatron)):
        reshard(source, tmp_path / form, form)
        reshard(tmp_path / form, tmp_path / f"{form}.back", "hf")
        assert_same(tensors_in(tmp_path / f"{form}.back"), tensors_in(source))
        assert_same(loaded(tmp_path / form)["model"], expected)
        theirs = saved(tmp_path / f"{form}.torch", {"model": expected})
        reshard(theirs, tmp_path / f"{form}.cut", {"tp_size": 1}, config=source)
        assert_same(rank_files(tmp_path / f"{form}.cut")["mp_rank_00"]["model"], megatron)


@pytest.mark.parametrize("wrap", [dict, lambda x: {"model": x}, lambda x: {"app": {"model": x}}])
def test_the_weights_are_found_and_keep_their_own_prefix(wrap, tmp_path):
    tensors = {f"model.{name}": tensor for name, tensor in state_dict().items()}
    content = {**wrap(tensors), "optimizer": {"state": {"exp_avg": torch.ones(4)}}, "step": 3}
    folder = saved(tmp_path / "dcp", content)
    for path in (folder, folder / ".metadata", folder / "__0_0.distcp"):
        assert_same(checkpoint := open_checkpoint(path), tensors)
    assert [(s.name, s.nbytes) for s in checkpoint.other_sections] == [("optimizer", 16)]


def test_uneven_chunks_are_put_together(tmp_path):
    whole = torch.randn(5, 7)
    boxes = [(0, 0, 2, 7), (2, 0, 3, 3), (2, 3, 1, 4), (3, 3, 2, 4), (5, 0, 0, 7)]
    assert_same(open_checkpoint(in_chunks(tmp_path, whole, boxes)), {"w": whole})


@pytest.mark.parametrize("boxes", [[(0, 0, 2, 4)], [(0, 0, 2, 4), (1, 0, 2, 4)]])
def test_a_gap_is_refused_even_where_an_overlap_makes_up_for_it(boxes, tmp_path):
    with pytest.raises(CheckpointError, match="leave a gap, or overlap"):
        open_checkpoint(in_chunks(tmp_path, torch.ones(4, 4), boxes))


def leave_the_folder(metadata):
    for place in metadata.storage_data.values():
        place.relative_path = "../dcp/__0_0.distcp"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / ".metadata").unlink(), "hidden file"),
        (lambda folder: (folder / ".metadata").write_bytes(pickle.dumps([1])), "corrupt"),
        (lambda folder: (folder / "__0_0.distcp").unlink(), "__0_0.distcp: there is no such file"),
        (lambda folder: (folder / "__0_0.distcp").write_bytes(b"PK"), "truncated"),
        (lambda folder: with_metadata(folder, leave_the_folder), "no file in this folder"),
    ],
)
def test_damage_is_named(damage, message, tmp_path):
    damage(folder := saved(tmp_path / "dcp", state_dict()))
    with pytest.raises(CheckpointError, match=message):
        open_checkpoint(folder)


def test_the_metadata_runs_no_code(tmp_path):
    class Toucher:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    folder = saved(tmp_path / "dcp", state_dict())
    with_metadata(folder, lambda metadata: setattr(metadata, "storage_meta", Toucher()))
    assert_same(open_checkpoint(folder), state_dict())
    assert not (tmp_path / "ran").exists()
