import shutil
from pathlib import Path

import pytest

from weightsmith.tests.nodes.server import running_comfyui
from weightsmith.tests.support import ROOT


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comfyui")
    (folder / "custom_nodes").mkdir()
    for pack in ("memory_probe.py", "other_packs.py"):
        shutil.copy(Path(__file__).with_name(pack), folder / "custom_nodes")
    shutil.copytree(ROOT / "samples", folder / "input")
    paths = folder / "extra_model_paths.yaml"
    paths.write_text("other:\n  base_path: elsewhere\n  sdmatte: matting\n  loras: styles\n")
    with running_comfyui(folder, "--extra-model-paths-config", paths) as running:
        yield running


@pytest.fixture
def install(server, tiny_weights):
    """Put the tiny SDMatte at a path under ComfyUI's folder, for one test."""
    links = []

    def link(relative):
        path = server.folder / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        links.extend([path, path.with_suffix("")])
        links[-2].symlink_to(tiny_weights)
        links[-1].symlink_to(tiny_weights.with_suffix(""))

    yield link
    for path in links:
        path.unlink()
