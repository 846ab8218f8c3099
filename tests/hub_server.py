"""A stand-in for the Hugging Face Hub on loopback."""

import json
import os
import re
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import unquote

from huggingface_hub import constants

COMMIT = "0123456789abcdef0123456789abcdef01234567"
CHUNK_BYTES = 1 << 16


@dataclass(frozen=True)
class Request:
    path: str
    authorization: str | None
    to_storage: bool


@dataclass
class Hub:
    """How the server behaves, which a test may change at any time, and what it has seen."""

    folder: Path
    repository: str = "owner/name"
    revisions: tuple[str, ...] = ("main",)
    lists_files: bool = True
    serves_ranges: bool = True
    redirects: bool = False
    """Send weights from a second port, as the hub does from its storage hosts."""
    token: str | None = None
    """Makes the model gated, and every other token invalid."""
    delay_seconds: float = 0
    answers: list = field(default_factory=list)
    """Each (status, headers, body) here answers one request for a file, in place of the file."""

    endpoint: str = ""
    storage: str = ""
    requests: list[Request] = field(default_factory=list)
    bytes_sent: int = 0
    """Of bodies."""
    active: int = 0
    most_active: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def address(self):
        return f"hf://{self.repository}"


@contextmanager
def serve_hub(folder, repository="owner/name", **behaviour):
    """Serve a folder as a repository. Meanwhile, this process and its children use that hub."""
    hub = Hub(Path(folder), repository, **behaviour)
    with ExitStack() as stack:
        hub.endpoint = stack.enter_context(_listening(hub, is_storage=False))
        hub.storage = stack.enter_context(_listening(hub, is_storage=True))
        variables = {
            "HF_ENDPOINT": hub.endpoint,
            "HF_HUB_OFFLINE": "0",
            "TRANSFORMERS_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "0",
            "HF_TOKEN": "",
            "HF_TOKEN_PATH": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        stack.enter_context(mock.patch.dict(os.environ, variables))
        read_at_import = {
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": False,
            "HF_TOKEN_PATH": os.devnull,
        }
        stack.enter_context(mock.patch.multiple(constants, **read_at_import))
        yield hub


@contextmanager
def _listening(hub, is_storage):
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.hub, server.is_storage = hub, is_storage
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


class _Server(ThreadingHTTPServer):
    daemon_threads = False  # so that closing waits, and the counts are final
    request_queue_size = 64


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        hub = self.hub = self.server.hub
        with hub.lock:
            hub.requests.append(
                Request(self.path, self.headers["Authorization"], self.server.is_storage)
            )
            hub.active += 1
            hub.most_active = max(hub.most_active, hub.active)
        time.sleep(hub.delay_seconds)
        with hub.lock:
            hub.active -= 1
        with suppress(ConnectionError):
            self.route()

    def route(self):
        listing = re.fullmatch(r"/api/models/([^/]+/[^/]+)/revision/([^/]+)", self.path)
        file = re.fullmatch(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", self.path)
        match = file or (self.hub.lists_files and listing)
        sent = self.headers["Authorization"]
        if not match:
            self.answer(404)
        elif sent and self.hub.token and sent != f"Bearer {self.hub.token}":
            self.answer(401, {"X-Error-Message": "Invalid credentials in Authorization header"})
        elif match[1] != self.hub.repository:
            self.answer(404 if sent else 401, {"X-Error-Code": "RepoNotFound"})
        elif unquote(match[2]) not in (*self.hub.revisions, COMMIT):
            self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif file:
            self.resolve(self.hub.folder / unquote(file[3]))
        else:
            files = (path for path in self.hub.folder.rglob("*") if path.is_file())
            names = [{"rfilename": path.relative_to(self.hub.folder).as_posix()} for path in files]
            self.answer(200, body=json.dumps({"sha": COMMIT, "siblings": names}).encode())

    def resolve(self, path):
        hub = self.hub
        if self.server.is_storage:
            self.send_file(path, {})
        elif hub.answers:
            self.answer(*hub.answers.pop(0))
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401, {"X-Error-Code": "GatedRepo"})
        elif not path.is_file():
            self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        elif hub.redirects and path.suffix != ".json":
            self.answer(302, {"Location": hub.storage + self.path, "X-Repo-Commit": COMMIT})
        else:
            self.send_file(path, {"X-Repo-Commit": COMMIT})

    def send_file(self, path, headers):
        size = path.stat().st_size
        status, start, end = 200, 0, size
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if asked and self.hub.serves_ranges:
            status, start, end = 206, int(asked[1]), min(int(asked[2] or size) + 1, size)
            if start >= size:
                self.answer(416)
                return
            headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        self.answer(status, {**headers, "Content-Length": end - start})
        with path.open("rb") as file:
            file.seek(start)
            for position in range(start, end, CHUNK_BYTES):
                self.send_body(file.read(min(CHUNK_BYTES, end - position)))

    def answer(self, status, headers=None, body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.send_body(body)

    def send_body(self, data):
        with self.hub.lock:
            self.hub.bytes_sent += len(data)
        self.wfile.write(data)
