import shutil
import time
from urllib.error import HTTPError

import pytest

from weightsmith.tests.nodes.server import example

FILE = "sam2.1-tiny.safetensors"
ROUTE = f"/weightsmith/downloads/{FILE}"


@pytest.fixture
def hub(server, tmp_path, segmenter_weights):
    (tmp_path / "model.safetensors").symlink_to(segmenter_weights)
    with server.using_hub(tmp_path, "facebook/sam2.1-hiera-tiny") as serving:
        yield serving
    shutil.rmtree(server.folder / "models/segmenters", ignore_errors=True)


def ended(server, file=FILE):
    while True:
        (state,) = (s for s in server.get("/weightsmith/downloads") if s["file"] == file)
        if not state["running"]:
            return state
        time.sleep(0.05)


def test_only_the_button_downloads_and_three_presses_fetch_once(server, hub, segmenter_weights):
    assert "Press Download" in server.failure(example("cutout_by_clicking"))
    with pytest.raises(HTTPError):
        server.get(ROUTE)
    assert not hub.requests
    hub.delay_seconds = 0.3
    for _ in range(2):
        assert server.post(ROUTE)[0]["running"]
    state = ended(server)
    assert (state["present"], state["done"], state["error"]) == (True, 1, None)
    assert not server.post(ROUTE)[0]["running"]
    (saved,) = (server.folder / "models/segmenters").iterdir()
    assert (saved.name, saved.stat().st_size) == (FILE, segmenter_weights.stat().st_size)
    assert hub.bytes_sent < 1.01 * saved.stat().st_size


def test_cancel_stops_it_and_the_next_press_finishes(server, hub):
    hub.delay_seconds = 0.3
    server.post(ROUTE)
    server.post(f"{ROUTE}/cancel")
    state = ended(server)
    assert (state["present"], state["error"]) == (False, None)
    server.post(ROUTE)
    assert ended(server)["present"]


def test_other_bytes_than_the_released_ones_are_not_kept(server, hub):
    (hub.folder / "model.safetensors").unlink()
    (hub.folder / "model.safetensors").write_bytes(bytes(1000))
    server.post(ROUTE)
    assert "SHA-256" in ended(server)["error"]
    assert not list(server.folder.glob("models/segmenters/*"))


def test_sdmatte_goes_into_its_own_folder(server, tmp_path, tiny_weights):
    (tmp_path / "SDMatte.pth").symlink_to(tiny_weights)
    with server.using_hub(tmp_path, "LongfeiHuang/SDMatte"):
        server.post("/weightsmith/downloads/SDMatte.pth")
        assert ended(server, "SDMatte.pth")["present"]
    (server.folder / "models/SDMatte/SDMatte.pth").unlink()


@pytest.mark.parametrize("name", ["model.safetensors", "..%2Fsam2.1-tiny.safetensors"])
def test_only_listed_models_are_fetched(server, hub, name):
    assert "cannot be downloaded" in server.refusal(f"/weightsmith/downloads/{name}")
    assert not hub.requests
