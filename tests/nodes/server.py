"""A real, headless ComfyUI with the pack in it."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError, URLError

import pytest

from weightsmith.scripts import run_workflow as client
from weightsmith.tests.hub_server import serve_hub
from weightsmith.tests.support import ROOT, comfyui

START_SECONDS = 180
EXAMPLES = sorted(path.stem for path in (ROOT / "example_workflows/api").glob("*.json"))


def node(class_type, **inputs):
    return {"class_type": class_type, "inputs": inputs}


def example(name):
    return json.loads((ROOT / f"example_workflows/api/{name}.json").read_bytes())


def from_mask():
    """The sample, from its mask file: 1 the photo, 2 the mask, 3 Matte, 4 Save Image."""
    return example("cutout") | {
        "1": node("LoadImage", image="photo.png"),
        "2": node("LoadImageMask", image="mask.png", channel="red"),
        "3": node("WeightsmithMatte", image=["1", 0], mask=["2", 0]),
    }


def with_sdmatte():
    """The same with SDMatte, which node 5 loads."""
    workflow = from_mask() | {"5": example("cutout_sdmatte")["5"]}
    workflow["3"]["inputs"]["model"] = ["5", 0]
    return workflow


@dataclass
class Server:
    url: str
    folder: Path

    def get(self, route):
        return client.call(self.url + route)

    def post(self, route, **body):
        return client.call(self.url + route, json.dumps(body).encode())

    def queue(self, workflow):
        return client.queue(self.url, workflow)

    def wait(self, prompt_id):
        """Return a run's outputs by node, and its status messages by kind."""
        entry = client.wait(self.url, prompt_id)
        return entry["outputs"], dict(entry["status"]["messages"])

    def run(self, workflow):
        outputs, messages = self.wait(self.queue(workflow))
        assert "execution_success" in messages, messages
        return outputs

    def failure(self, workflow):
        """Return what the user is told, whether the workflow is refused or fails."""
        try:
            _, messages = self.wait(self.queue(workflow))
        except HTTPError as error:
            return error.read().decode()
        except SystemExit as error:
            return str(error)
        assert ".core.errors." in messages["execution_error"]["exception_type"], messages
        return messages["execution_error"]["exception_message"]

    def refusal(self, route, **body):
        with pytest.raises(HTTPError) as caught:
            self.post(route, **body)
        assert caught.value.code == 400
        return json.load(caught.value)["error"]

    @contextmanager
    def linking(self, relative, target):
        """Put a file at a path under ComfyUI's folder, for a while."""
        path = self.folder / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)
        yield path
        path.unlink()

    @contextmanager
    def using_hub(self, folder, repository):
        """Serve a folder as the only repository of the hub that this ComfyUI downloads from."""
        with serve_hub(folder, repository) as hub:
            names = ("HF_ENDPOINT", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH", "no_proxy")
            self.post("/test/environment", **{name: os.environ[name] for name in names})
            yield hub

    def saved(self, record):
        return self.folder / "output" / record["subfolder"] / record["filename"]

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")


@contextmanager
def running_comfyui(folder, *options):
    for name in ("custom_nodes", "user", "input", "output", "models"):
        (folder / name).mkdir(exist_ok=True)
    (folder / "custom_nodes/My-Pack.v2").symlink_to(ROOT, target_is_directory=True)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "main.py", "--cpu", "--disable-api-nodes", *options]
    command += ["--listen", "127.0.0.1", "--port", str(port), "--base-directory", folder]
    command += ["--database-url", "sqlite:///:memory:"]
    environment = os.environ | dict.fromkeys(
        ("XDG_CACHE_HOME", "LOCALAPPDATA"), str(folder / "cache")
    )
    environment.pop("PYTHONSAFEPATH", None)  # ComfyUI imports from its own folder
    server = Server(f"http://127.0.0.1:{port}", folder)
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=comfyui(), env=environment, stdout=log, stderr=log)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(server):
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"ComfyUI did not start:\n{server.log}")
            time.sleep(0.3)
        yield server
    finally:
        process.kill()
        process.wait()


def _answers(server):
    try:
        return bool(server.get("/system_stats"))
    except (URLError, ConnectionError):
        return False
