import shutil

import pytest

from weightsmith.tests.nodes.server import running_comfyui
from weightsmith.tests.support import ROOT
from weightsmith.tests.web.browser import RENDERERS, open_comfy, running_chromium


@pytest.fixture(scope="session")
def chromium():
    with running_chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def tab(chromium, tmp_path_factory):
    """The one page that all tests share, on a fresh install: no inputs and no models."""
    folder = tmp_path_factory.mktemp("comfyui")
    (folder / "custom_nodes").mkdir()
    shutil.copy(ROOT / "tests/nodes/other_packs.py", folder / "custom_nodes")
    with running_comfyui(folder) as server:
        yield open_comfy(chromium, server)


def _emptied(tab, renderer):
    tab.load()
    tab.use_renderer(renderer)
    yield tab
    errors, tab.errors = tab.errors, []
    assert not errors


@pytest.fixture(params=RENDERERS)
def comfy(tab, request):
    """An empty graph, once under each node renderer. A console error of ours fails the test."""
    yield from _emptied(tab, request.param)


@pytest.fixture
def classic(tab):
    """The same under the canvas renderer only, for what does not depend on the renderer."""
    yield from _emptied(tab, "canvas")
