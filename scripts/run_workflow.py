"""Upload images to a running ComfyUI, queue a workflow in API format, and fetch what it saved.

python scripts/run_workflow.py example_workflows/api/cutout.json samples/painted.png
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import time
import uuid
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import Request, urlopen


def call(url: str, body: bytes | None = None, content_type: str = "application/json") -> Any:
    with urlopen(Request(url, body, {"Content-Type": content_type})) as response:
        return json.loads(response.read() or "null")


def upload(server: str, path: Path) -> str:
    """Return the name that ComfyUI stored the file under: a new one if its own was taken."""
    boundary, name = uuid.uuid4().hex, path.name.replace('"', "")
    head = (
        f'--{boundary}\r\nContent-Disposition: form-data; name="image"; filename="{name}"\r\n\r\n'
    )
    body = head.encode() + path.read_bytes() + f"\r\n--{boundary}--\r\n".encode()
    stored = call(f"{server}/upload/image", body, f"multipart/form-data; boundary={boundary}")
    return str(stored["name"])


def queue(server: str, workflow: dict[str, Any]) -> str:
    queued = call(f"{server}/prompt", json.dumps({"prompt": workflow}).encode())
    if queued["node_errors"]:  # ComfyUI runs the other outputs all the same
        sys.exit(f"ComfyUI refused a part of the workflow: {json.dumps(queued['node_errors'])}")
    return str(queued["prompt_id"])


def wait(server: str, prompt_id: str) -> Any:
    """Return the run's entry in /history."""
    while not (history := call(f"{server}/history/{prompt_id}")):
        time.sleep(0.2)
    return history[prompt_id]


def fetch(server: str, record: dict[str, str], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / Path(record["filename"]).name
    with urlopen(f"{server}/view?{urlencode(record)}") as response, path.open("wb") as file:
        shutil.copyfileobj(response, file)
    return path


def run(server: str, workflow: dict[str, Any], images: list[Path], folder: Path) -> None:
    stored = {path.name: upload(server, path) for path in images}
    for node in workflow.values():
        if isinstance(name := node["inputs"].get("image"), str):
            node["inputs"]["image"] = stored.get(name, name)
    entry = wait(server, queue(server, workflow))
    for kind, details in entry["status"]["messages"]:
        if kind in ("execution_error", "execution_interrupted"):
            sys.exit(f"{details['node_type']}: {details.get('exception_message', 'cancelled')}")
    for output in entry["outputs"].values():
        for text in output.get("text", []):
            print(text)
        for record in output.get("images", []) + output.get("files", []):
            print(f"Fetched {fetch(server, record, folder)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workflow", type=Path)
    parser.add_argument("images", type=Path, nargs="*", help="files that the workflow loads")
    parser.add_argument("--server", default="http://127.0.0.1:8188")
    parser.add_argument("-o", "--output", type=Path, default=Path("results"), help="a folder")
    arguments = parser.parse_args()
    try:
        workflow = json.loads(arguments.workflow.read_bytes())
        if "nodes" in workflow:
            sys.exit(f"{arguments.workflow} is for the browser. Export it there with Export (API).")
        run(arguments.server.rstrip("/"), workflow, arguments.images, arguments.output)
    except HTTPError as error:
        sys.exit(f"ComfyUI refused the request: {error.read().decode(errors='replace')}")
    except URLError as error:
        sys.exit(f"Cannot reach {arguments.server} ({error.reason}). Start ComfyUI first.")
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot run {arguments.workflow}: {error}")


if __name__ == "__main__":
    main()
