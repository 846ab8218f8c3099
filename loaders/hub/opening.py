"""`open_from_hub`: a model on the Hugging Face Hub as a checkpoint, from its headers alone.

The repository is laid out in a temporary folder as empty stand-ins, and `open_checkpoint` opens
that. So files are chosen and shards are checked exactly as on disk, while each file that is really
opened comes from the hub.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote

from ...core.errors import CheckpointError
from ...core.text import format_bytes
from ...formats.dialects.settings import SECTION, SETTINGS_FILES, section_in, settings_of
from ..checkpoint import Checkpoint
from ..containers.folders import PIPELINE_INDEX, has_weights, is_weights_name
from ..containers.shards import NUMBERED
from ..opening import open_checkpoint
from ..reading.json_files import parse_object
from ..reading.sniff import HEAD_BYTES, refuse_failed_download
from ..reading.source import RefusedError, reading, sources_from
from .address import Address, is_plain, parse_address
from .client import AbsentError, HubClient
from .file import HubFile, fetch_header

PARALLEL_REQUESTS = 8  # as many as huggingface_hub downloads at once
MAX_FILES = 5_000  # of one model; the largest have a few hundred shards
MAX_HELD_BYTES = 1_000_000_000  # of all headers together; 92,000 tensors take 20 MB with the index

# What is asked for where the server lists no files. The first weights that are found are taken.
CONFIG_NAMES = ("config.json", "params.json", *SETTINGS_FILES)
WEIGHTS_NAMES = (
    "model.safetensors.index.json",
    "model.safetensors",
    "diffusion_pytorch_model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "pytorch_model.bin.index.json",
    "pytorch_model.bin",
    "diffusion_pytorch_model.bin",
    "model.fp16.safetensors",
    "diffusion_pytorch_model.fp16.safetensors",
    "adapter_model.safetensors",
    "consolidated.safetensors.index.json",
    "consolidated.safetensors",
)

_LOCAL_ADVICE = re.compile(r"(?<=\. )(Download (or|it|them|the index)|Run `git lfs)\b.*")
_HUB_ADVICE = "The server has it so. Try another revision, or check HF_ENDPOINT."


def open_from_hub(text: str) -> Checkpoint:
    """Open `hf://OWNER/NAME[@REVISION][/FOLDER or /FILE]`, fetching only headers and configs.

    Reading a tensor fetches that tensor. The result has no `files` and no `side_files`, so its
    `config` also holds the quantization settings from side files. Raises CheckpointError.
    """
    address = parse_address(text)
    with reading(address.path), TemporaryDirectory(prefix="weightsmith-") as root:
        stand_ins = _StandIns(address, Path(root))
        try:
            checkpoint = stand_ins.open()
        except CheckpointError as error:
            problem = _LOCAL_ADVICE.sub(_HUB_ADVICE, error.explanation())
            raise CheckpointError(stand_ins.shown(error.path), problem) from error
    return replace(checkpoint, path=address.path, files=(), side_files=())


def _is_needed(name: str) -> bool:
    base = posixpath.basename(name)
    return is_weights_name(base) or base.lower().endswith(".json")


class _StandIns:
    """An empty file under `root` for each file of the model. Names are those in the repository."""

    def __init__(self, address: Address, root: Path) -> None:
        self._address = address
        self._root = root
        self._client = HubClient(address.repository, unquote(address.revision or "main"))
        self._listing = self._client.list_files()
        self._fetched: dict[str, HubFile] = {}
        self._asked: set[str] = set()
        self._held_bytes = 0

    def open(self) -> Checkpoint:
        if self._listing is None:
            self._lay_out_by_asking()
        else:
            self._lay_out(self._listing)
        with sources_from(self._source_of):
            return _with_settings(open_checkpoint(self._root / self._address.inner))

    def shown(self, path: Path) -> Path:
        """Give a stand-in's place on the hub."""
        if not path.is_relative_to(self._root):
            return path
        return self._address.root / path.relative_to(self._root)

    def _lay_out(self, listing: list[str]) -> None:
        inner = self._address.inner
        is_file = inner in listing
        folder = posixpath.dirname(inner) if is_file else inner
        prefix = posixpath.join(folder, "")
        names = [name for name in listing if name.startswith(prefix) and is_plain(name)]
        if not names:
            raise RefusedError("the repository has no such file or folder.", "Check the name.")
        depth = prefix.count("/") + (prefix + PIPELINE_INDEX in names)
        names = [n for n in names if n == inner or (n.count("/") <= depth and _is_needed(n))]
        _check_count(len(names))
        (self._root / folder).mkdir(parents=True, exist_ok=True)
        for name in names:
            self._place(name)

    def _lay_out_by_asking(self) -> None:
        # Each way starts with a single request, which pins the revision for the others.
        inner = self._address.inner
        if _is_needed(inner):
            self._require(inner)
            self._fetch_beside(inner, CONFIG_NAMES)
        elif self._has(index := posixpath.join(inner, PIPELINE_INDEX)):
            components = self._content_of(index)
            models = [n for n, kind in components.items() if has_weights(kind) and is_plain(n)]
            for name in models:
                self._ask_for_model(posixpath.join(inner, name))
        elif not self._ask_for_model(inner):
            raise RefusedError(
                "the server lists no files here, and has no weights under a standard name such as "
                "model.safetensors.",
                "Check the name and the revision, or add /FILE.",
            )

    def _ask_for_model(self, folder: str) -> bool:
        names = (posixpath.join(folder, name) for name in WEIGHTS_NAMES)
        weights = next(filter(self._has, names), None)
        if weights is not None:
            self._fetch_beside(weights, CONFIG_NAMES)
        return weights is not None

    def _source_of(self, path: Path) -> HubFile:
        """Fetch a file, and with it the shards that will be opened next."""
        name = path.relative_to(self._root).as_posix()
        if name not in self._fetched or name == self._address.inner:
            self._require(name)
            self._fetch_beside(name, self._series_of(name))
        if name.lower().endswith(".json"):
            self._fetch_beside(name, self._shards_listed_in(name))
        return self._fetched[name]

    def _shards_listed_in(self, index: str) -> list[str]:
        """Name an index's shards. What is wrong with it is left for `open_index` to tell."""
        weight_map = self._content_of(index).get("weight_map")
        if not isinstance(weight_map, dict):
            return []
        names = {name for name in weight_map.values() if isinstance(name, str)}
        return sorted(filter(is_plain, (name.removeprefix("./") for name in names)))

    def _series_of(self, shard: str) -> list[str]:
        """Name the files that are opened with NAME-00001-of-00003."""
        base = posixpath.basename(shard)
        match = NUMBERED.search(base)
        if not match or (shard == self._address.inner and not base.lower().endswith(".gguf")):
            return []
        before, after, width = base[: match.start(1)], base[match.end(1) :], len(match[1])
        return [f"{before}{number:0{width}}{after}" for number in range(1, int(match[2]) + 1)]

    def _content_of(self, name: str) -> dict[str, Any]:
        file = self._fetched[name]
        with reading(file.path):
            refuse_failed_download(file.head[:HEAD_BYTES])
            return parse_object(file.head, "content")

    def _has(self, name: str) -> bool:
        self._fetch([name])
        return name in self._fetched

    def _require(self, name: str) -> None:
        if not self._has(name):
            raise CheckpointError(
                self._address.root / name,
                "the server does not have this file.",
                "Check the name, the revision and HF_ENDPOINT.",
            )

    def _fetch_beside(self, neighbour: str, names: Iterable[str]) -> None:
        self._fetch(posixpath.join(posixpath.dirname(neighbour), name) for name in names)

    def _fetch(self, names: Iterable[str]) -> None:
        """Fetch headers, several at once. A file that the server lacks has no stand-in after."""
        wanted = [name for name in names if name not in self._asked]
        self._asked.update(wanted)
        _check_count(len(self._asked))
        pool = ThreadPoolExecutor(PARALLEL_REQUESTS)
        try:
            for name, file in zip(wanted, pool.map(self._header_of, wanted), strict=True):
                if file is None:
                    (self._root / name).unlink(missing_ok=True)
                else:
                    self._keep(file)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _header_of(self, name: str) -> HubFile | None:
        path = self._address.root / name
        with reading(path):
            try:
                return fetch_header(self._client, name, path)
            except AbsentError:
                return None

    def _keep(self, file: HubFile) -> None:
        self._held_bytes += len(file.head)
        if self._held_bytes > MAX_HELD_BYTES:
            raise RefusedError(
                f"its headers take more than the limit of {format_bytes(MAX_HELD_BYTES)}.",
                "Give one of its files.",
            )
        self._fetched[file.name] = file
        self._place(file.name)

    def _place(self, name: str) -> None:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def _check_count(files: int) -> None:
    if files > MAX_FILES:
        raise RefusedError(
            f"it has {files:,} files to look at and the limit is {MAX_FILES:,}.",
            "Download the model and open that.",
        )


def _with_settings(checkpoint: Checkpoint) -> Checkpoint:
    """Move quantization settings from side files into the config."""
    values = settings_of(replace(checkpoint, metadata={})).values
    if values == section_in(checkpoint.config):
        return checkpoint
    return replace(checkpoint, config={**checkpoint.config, SECTION: dict(values)})
