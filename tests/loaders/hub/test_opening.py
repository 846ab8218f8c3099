import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.utils import _http
from safetensors.torch import save_file

from weightsmith import CheckpointError, open_checkpoint
from weightsmith.formats.dialects.settings import SETTINGS_FILES, settings_of
from weightsmith.loaders.hub import repository
from weightsmith.loaders.hub.address import is_hub_path
from weightsmith.loaders.hub.opening import open_from_hub
from weightsmith.tests.gguf_files import gguf_writer
from weightsmith.tests.hub_server import COMMIT, serve_hub

INDEX = "model.safetensors.index.json"
SECOND = "model-00002-of-00003.safetensors"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that huggingface_hub would have slept."""
    seconds = []
    monkeypatch.setattr(_http, "time", SimpleNamespace(sleep=seconds.append, time=time.time))
    return seconds


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture(params=[True, False], ids=["listed", "unlisted"])
def hub(model, request):
    with serve_hub(model, lists_files=request.param) as hub:
        yield hub


def write_model(folder, pattern="model-{:05}-of-00003.safetensors"):
    folder.mkdir(parents=True)
    weight_map = {}
    for number in (1, 2, 3):
        tensors = {f"layers.{number}.experts.{n}.weight": torch.randn(64, 64) for n in range(20)}
        save_file(tensors, folder / pattern.format(number), {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, pattern.format(number))
    (folder / INDEX).write_text(json.dumps({"weight_map": weight_map}))
    (folder / "config.json").write_text('{"model_type": "tiny"}')
    return folder


def write_gguf(path, words=0, **options):
    with gguf_writer(path, "test", **options) as writer:
        if words:
            writer.add_token_list([f"word{number}" for number in range(words)])
        for number in range(4):
            writer.add_tensor(f"blk.{number}.weight", np.full((512, 512), number, np.float32))


def described(checkpoint):
    infos = [(name, checkpoint.info(name)) for name in checkpoint]
    return infos, checkpoint.format, checkpoint.metadata, checkpoint.config, checkpoint.notes


def assert_as_on_disk(hub, inner=""):
    remote, local = open_from_hub(f"{hub.address}/{inner}"), open_checkpoint(hub.folder / inner)
    assert described(remote) == described(local)
    assert remote.files == ()
    return remote, local


def refusal(address):
    with pytest.raises(CheckpointError) as caught:
        open_from_hub(address)
    return str(caught.value).replace(os.sep, "/")


def test_only_headers_are_sent(hub, model):
    (model / "tokenizer.json").write_text(json.dumps({"words": "x" * 100_000}))
    remote, _ = assert_as_on_disk(hub)
    assert remote.path.as_posix() == "hf:/owner/name"
    needed = (model / INDEX).stat().st_size + sum(
        int.from_bytes(path.read_bytes()[:8], "little") for path in model.glob("*.safetensors")
    )
    assert needed < hub.bytes_sent < needed + 500


def test_a_tensor_is_one_request(hub):
    remote, local = assert_as_on_disk(hub)
    sent, requests = hub.bytes_sent, len(hub.requests)
    name = "layers.2.experts.7.weight"
    assert torch.equal(remote[name], local[name])
    assert (hub.bytes_sent - sent, len(hub.requests) - requests) == (64 * 64 * 4, 1)


@pytest.mark.parametrize("inner", [INDEX, SECOND, "sub folder", "sub folder/" + INDEX])
def test_files_and_subfolders(hub, model, inner):
    write_model(model / "sub folder", "part{}.safetensors")
    assert_as_on_disk(hub, inner)


def test_files_are_chosen_as_on_disk(model):
    (model / INDEX).unlink()
    torch.save({"w": torch.ones(1)}, model / "pytorch_model.bin")
    with serve_hub(model) as hub:
        assert "pytorch_model.bin" in assert_as_on_disk(hub)[0].notes[0]
    assert not any(request.path.endswith(".bin") for request in hub.requests)


def test_a_pipeline(hub, model):
    write_model(model / "text_encoder")
    (model / "vae").mkdir()
    save_file({"w": torch.ones(2)}, model / "vae/diffusion_pytorch_model.safetensors")
    kinds = {"text_encoder": ["a", "T5"], "vae": ["a", "VAE"], "scheduler": ["a", "Scheduler"]}
    (model / "model_index.json").write_text(json.dumps(kinds))
    assert "vae.w" in assert_as_on_disk(hub)[0]


@pytest.mark.parametrize(("name", "method"), SETTINGS_FILES.items())
def test_settings_from_a_side_file(hub, model, name, method):
    (model / name).write_text('{"bits": 4}')
    assert settings_of(open_from_hub(hub.address)).values == {"quant_method": method, "bits": 4}


@pytest.mark.parametrize("missing_bytes", [0, 1000])
def test_gguf_with_a_long_header(hub, model, missing_bytes):
    path = model / "q.gguf"
    write_gguf(path, words=20_000)
    header_bytes = path.stat().st_size - 4 * 512 * 512 * 4
    os.truncate(path, path.stat().st_size - missing_bytes)
    if missing_bytes:
        assert "q.gguf: the file is truncated" in refusal(f"{hub.address}/q.gguf")
    else:
        assert_as_on_disk(hub, "q.gguf")
    assert header_bytes < hub.bytes_sent < 2 * header_bytes


def test_split_gguf(hub, model):
    write_gguf(model / "q.gguf", split_max_tensors=2)
    remote, _ = assert_as_on_disk(hub, "q-00001-of-00002.gguf")
    assert remote["blk.3.weight"].eq(3).all()
    (model / "q-00002-of-00002.gguf").unlink()
    assert "missing: q-00002" in refusal(f"{hub.address}/q-00001-of-00002.gguf")


def test_shards_are_fetched_together(hub):
    hub.delay_seconds = 0.1
    (hub.folder / "config.json").unlink()
    open_from_hub(hub.address)
    assert hub.most_active >= 3


@pytest.mark.parametrize("written", ["v1.0", "refs/pr/7", "a%2Fb"])
def test_the_revision_is_pinned(hub, written):
    hub.revisions = ("v1.0", "refs/pr/7", "a/b")
    open_from_hub(f"{hub.address}@{written}")
    later = hub.requests[1 if hub.lists_files else 2 :]
    assert all(f"/resolve/{COMMIT}/" in request.path for request in later)


@pytest.mark.parametrize(("from_file", "host"), [(False, "127.0.0.1"), (True, "localhost")])
def test_the_token_stays_with_the_hub(hub, tmp_path, from_file, host):
    os.environ["no_proxy"] += ",localhost"
    hub.storage = hub.storage.replace("127.0.0.1", host)
    hub.token, hub.redirects = "hf_secret", True
    assert "gated. Accept its terms" in refusal(hub.address)
    hub.requests.clear()
    (tmp_path / "token").write_text("hf_secret\n")
    if from_file:
        constants.HF_TOKEN_PATH = str(tmp_path / "token")
    else:
        os.environ["HF_TOKEN"] = "hf_secret"
    assert_as_on_disk(hub)
    seen = {(request.to_storage, request.authorization) for request in hub.requests}
    assert seen == {(False, "Bearer hf_secret"), (True, None)}


def test_a_stale_token_is_named(hub):
    hub.token, os.environ["HF_TOKEN"] = "hf_new", "hf_secret"
    message = refusal(hub.address)
    assert "token, which is wrong or has expired" in message
    assert "secret" not in message


def test_a_good_token_is_not_blamed_for_a_wrong_name(hub):
    hub.token = os.environ["HF_TOKEN"] = "hf_secret"
    assert "no such repository" in refusal("hf://owner/other")


def test_a_server_that_ignores_ranges(tmp_path):
    size = 256 << 20
    entry = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    header = json.dumps({"w": entry}).encode().ljust(2000)
    path = tmp_path / "model.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + size)
    with serve_hub(tmp_path, serves_ranges=False) as hub:
        remote, _ = assert_as_on_disk(hub)
        with pytest.raises(CheckpointError, match="ignores range requests"):
            remote["w"]
    assert hub.bytes_sent < size / 8  # what the sockets' buffers took before each was closed


def test_passing_failures_are_retried(hub):
    hub.answers = [(503,), (200, {"Content-Length": 100}, b"{")]
    assert_as_on_disk(hub)


def test_a_rate_limit_is_waited_out(hub, pauses):
    hub.answers = [(429,)] * 5
    assert_as_on_disk(hub)
    assert sum(pauses) > 20


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((429,), "busy or down (HTTP 429)"),
        ((403,), "refuses access"),
        ((418,), "HTTP 418"),
        ((200, {"Content-Type": "text/html"}, b"Sign in"), "web page"),
        ((200, {}, b"<!DOCTYPE html>"), "web page"),
        ((200, {"Content-Length": 10**9}), "the limit is 100,000,000"),
        ((200, {"Content-Length": 100}, b""), "stops at 0 of 100 bytes"),
        ((302, {"Location": "ftp://127.0.0.1/x"}), "Check the network"),
        ((302, {"Location": "again"}), "redirects"),
    ],
)
def test_bad_answers(hub, answer, message):
    hub.answers = [answer] * 40
    assert message in refusal(hub.address)


def test_another_range_than_was_asked(hub):
    hub.answers = [(206, {"Content-Range": "bytes 5-6/7"}, b"ab")]
    assert "another range" in refusal(f"{hub.address}/{SECOND}")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://owner/other", "no such repository"),
        ("hf://owner/name@nope", "no revision 'nope'"),
        ("hf://owner/name/nope", "Check the name"),
        ("hf://owner/name/nope.gguf", "Check the name"),
        ("hf://owner/na--me", "Check the name"),
        ("hf://owner", "Write hf://OWNER/NAME"),
        ("hf://owner/name@", "Write hf://OWNER/NAME"),
        ("hf://owner/name/../other", "Write hf://OWNER/NAME"),
    ],
)
def test_wrong_addresses(hub, address, message):
    assert is_hub_path(address)
    assert message in refusal(address)


def test_local_paths_are_not_hub_paths():
    assert not any(map(is_hub_path, ["hf", "hf/owner/name", "./hf://a/b", "C:/hf"]))


def test_a_missing_shard(hub, model):
    (model / SECOND).unlink()
    assert f"1 of 3 shards missing: {SECOND}. The server's copy is at fault" in refusal(hub.address)


@pytest.mark.parametrize(("size", "cause"), [(0, "empty"), (600, "truncated"), (9000, "truncated")])
def test_a_truncated_shard(hub, model, size, cause):
    os.truncate(model / SECOND, size)
    message = refusal(hub.address)
    assert message.startswith(f"hf:/owner/name/{SECOND}: the file is {cause}")
    assert "Try another revision" in message


def test_an_index_that_points_outside(hub, model):
    (model / INDEX).write_text('{"weight_map": {"w": "../w.safetensors"}}')
    assert "outside its own folder" in refusal(hub.address)
    assert not any(".." in request.path for request in hub.requests)


def test_a_pickle_is_refused(hub, model):
    (model / "old").mkdir()
    torch.save({"w": torch.ones(100_000)}, model / "old/pytorch_model.bin")
    assert "pytorch_model.bin: this is a PyTorch pickle" in refusal(f"{hub.address}/old")
    assert hub.bytes_sent < 2000


def test_a_file_that_changes_after_opening(hub, model):
    remote = open_from_hub(hub.address)
    os.truncate(model / SECOND, 100_000)
    with pytest.raises(CheckpointError, match="has changed"):
        remote["layers.2.experts.1.weight"]


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_HELD_BYTES"])
def test_limits(hub, monkeypatch, limit):
    monkeypatch.setattr(repository, limit, 2)
    assert "limit" in refusal(hub.address)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HF_HUB_OFFLINE", "1"),
        ("TRANSFORMERS_OFFLINE", "true"),
        ("HF_ENDPOINT", "127.0.0.1"),
        ("HF_TOKEN", "hf_se\tcret"),
    ],
)
def test_variables_that_stop_every_request(hub, variable, value):
    os.environ[variable] = value
    message = refusal(hub.address)
    assert variable in message
    assert "cret" not in message
    assert not hub.requests


def test_a_silent_server(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.02)
    hub.delay_seconds = 0.3
    message = refusal(hub.address)
    assert "timed out" in message
    assert "Check the network" in message


def test_no_torch_and_nothing_left_on_disk(model, tmp_path):
    script = (
        "import sys; from weightsmith.loaders.hub.opening import open_from_hub; "
        "assert len(open_from_hub('hf://owner/name')) == 60; sys.exit('torch' in sys.modules)"
    )
    (scratch := tmp_path / "scratch").mkdir()
    with serve_hub(model):
        os.environ["TMPDIR"] = os.environ["HF_HOME"] = str(scratch)
        subprocess.run([sys.executable, "-c", script], check=True, cwd=scratch)
    assert not list(scratch.iterdir())
