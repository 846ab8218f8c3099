import hashlib
import json

import pytest
import torch
from safetensors.torch import save

from weightsmith import WeightsmithError, download_weights
from weightsmith.cli.main import main
from weightsmith.matting.download import downloaded_segmenter
from weightsmith.tests.hub_server import COMMIT, serve_hub

WEIGHTS = save({"weight": torch.arange(1e6)})
NAME = "SDMatte.safetensors"


@pytest.fixture
def hub(tmp_path):
    (tmp_path / "hub").mkdir()
    (tmp_path / "hub" / NAME).write_bytes(WEIGHTS)
    with serve_hub(tmp_path / "hub", "1038lab/SDMatte", redirects=True) as running:
        yield running


def interrupted(folder):
    def stop_halfway(done):
        if done > 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        download_weights("SDMatte", folder, progress=stop_halfway)
    (part,) = folder.iterdir()
    assert part.suffix == ".part"
    return part.stat().st_size


def test_the_command_fetches_once(hub, tmp_path, capsys):
    command = ["download", "sdmatte", "-o", str(tmp_path / "models"), "--json"]
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["file_bytes"] == len(WEIGHTS)
    assert (tmp_path / "models" / NAME).read_bytes() == WEIGHTS
    assert main(command) == 1
    assert "--force" in capsys.readouterr().err


@pytest.mark.parametrize("is_right", [True, False])
def test_the_hubs_own_hash_is_checked(hub, tmp_path, is_right):
    sha256 = hashlib.sha256(WEIGHTS if is_right else b"other").hexdigest()
    address = f"{hub.storage}/1038lab/SDMatte/resolve/main/{NAME}"
    hub.answers.append((302, {"Location": address, "X-Linked-ETag": f'"{sha256}"'}))
    if is_right:
        report = download_weights("SDMatte", tmp_path / "models")
        assert (report.sha256, report.is_verified) == (sha256, True)
    else:
        with pytest.raises(WeightsmithError, match=f"discarded: its SHA-256 is .*, not {sha256}"):
            download_weights("SDMatte", tmp_path / "models")
        assert not (tmp_path / "models").exists()


def test_a_download_with_no_hash_to_check_says_so(hub, tmp_path):
    assert "none to compare with" in str(download_weights("SDMatte", tmp_path))


def test_a_segmenter_must_have_the_hash_in_our_list(hub, tmp_path):
    hub.repository = "facebook/sam2.1-hiera-tiny"
    (hub.folder / "model.safetensors").write_bytes(WEIGHTS)
    with pytest.raises(WeightsmithError, match="SHA-256"):
        download_weights("sam2.1-tiny", tmp_path / "models")
    assert not (tmp_path / "models").exists()


def test_a_segmenter_goes_where_it_is_found(segmenter_weights, tmp_path, monkeypatch):
    monkeypatch.delenv("WEIGHTSMITH_MODELS")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    with serve_hub(segmenter_weights.parent, "facebook/sam2.1-hiera-tiny"):
        assert main(["download", "sam2.1-tiny", "-o", "."]) == 0
        assert downloaded_segmenter() is None
        assert main(["download", "sam2.1-tiny"]) == 0
    assert downloaded_segmenter() == tmp_path / "cache/weightsmith/models/sam2.1-tiny.safetensors"
    assert (tmp_path / "sam2.1-tiny.safetensors").is_file()


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_an_interrupted_download_goes_on(hub, tmp_path, serves_ranges):
    held_bytes = interrupted(tmp_path / "models")
    hub.serves_ranges, seen = serves_ranges, []
    download_weights("SDMatte", tmp_path / "models", progress=seen.append)
    assert (seen[0] > held_bytes / len(WEIGHTS)) == serves_ranges
    assert seen[-1] == 1
    assert [path.read_bytes() for path in (tmp_path / "models").iterdir()] == [WEIGHTS]


def test_a_part_of_another_release_is_not_used(hub, tmp_path):
    interrupted(tmp_path / "models")
    other = save({"other": -torch.arange(1e6 + 1)})
    (hub.folder / NAME).write_bytes(other)
    assert download_weights("SDMatte", tmp_path / "models").path.read_bytes() == other


def test_a_dropped_connection_is_taken_up_again(hub, tmp_path):
    size = len(WEIGHTS)
    hub.answers += [
        (206, {"Content-Range": f"bytes 0-0/{size}"}, WEIGHTS[:1]),
        (200, {"Content-Length": size, "Connection": "close"}, WEIGHTS[:1000]),
    ]
    assert download_weights("SDMatte", tmp_path).path.read_bytes() == WEIGHTS


def test_a_rate_limit_is_waited_out(hub, tmp_path):
    hub.answers.append((429,))
    assert download_weights("SDMatte", tmp_path).path.read_bytes() == WEIGHTS


def test_a_server_that_stops_leaves_a_part_to_go_on_from(hub, tmp_path):
    size = len(WEIGHTS)
    headers = {"Content-Length": size, "X-Repo-Commit": COMMIT}
    hub.answers += [(200, headers, WEIGHTS[: size // 2])] * 5
    with pytest.raises(WeightsmithError, match=r"server stops at .* A second try goes on"):
        download_weights("SDMatte", tmp_path / "models")
    assert [path.suffix for path in (tmp_path / "models").iterdir()] == [".part"]
    report = download_weights("SDMatte", tmp_path / "models")
    assert report.resumed_bytes > size // 4
    assert report.path.read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("SDMatte", WEIGHTS[:-8], "discarded"),
        ("SDMatte", b"", "discarded"),
        ("SDMatte_plus", WEIGHTS, "no such file"),
        ("../SDMatte", WEIGHTS, "not a released model"),
    ],
    ids=["short", "empty", "absent", "unknown"],
)
def test_refuses_and_leaves_nothing(hub, tmp_path, name, content, cause):
    (hub.folder / NAME).write_bytes(content)
    with pytest.raises(WeightsmithError, match=cause):
        download_weights(name, tmp_path / "models")
    assert not (tmp_path / "models").exists()


def test_a_second_run_and_a_file_that_appears_lose_nothing(hub, tmp_path):
    folder = tmp_path / "models"

    def meanwhile(done):
        if not (folder / NAME).exists():
            with pytest.raises(WeightsmithError, match="another run is writing this"):
                download_weights("SDMatte", folder)
            (folder / NAME).write_text("mine")

    with pytest.raises(WeightsmithError, match="appeared while"):
        download_weights("SDMatte", folder, progress=meanwhile)
    assert (folder / NAME).read_text() == "mine"
