import json

import pytest
import torch
from safetensors.torch import save

from weightsmith import WeightsmithError, download_weights
from weightsmith.cli.main import main
from weightsmith.tests.hub_server import serve_hub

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
