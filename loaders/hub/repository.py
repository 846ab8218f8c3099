"""A repository on the hub as a file system, which holds the headers that it has fetched."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path
from urllib.parse import unquote

from ...core.errors import CheckpointError
from ...core.text import format_bytes
from ..containers.folders import PIPELINE_INDEX, has_weights, is_weights_name
from ..reading.json_files import read_object
from ..reading.source import RefusedError, reading
from .address import Address, is_plain
from .client import HubClient
from .file import HubFile, fetch_header
from .refusals import AbsentError

PARALLEL_REQUESTS = 8  # as many as huggingface_hub downloads at once
MAX_FILES = 5_000  # of one model; the largest have a few hundred shards
MAX_HELD_BYTES = 1_000_000_000  # of all headers together; 92,000 tensors take 20 MB with the index

# What is asked for where the server lists no files. The first weights that are found are taken.
CONFIG_NAMES = (
    "config.json",
    "params.json",
    "quantize_config.json",
    "quant_config.json",
    "hf_quant_config.json",
)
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


class Repository:
    """A `FileSystem` whose paths start with the address's root, hf:/OWNER/NAME."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._client = HubClient(address.repository, unquote(address.revision or "main"))
        names = filter(is_plain, self._client.list_files() or ())
        self._listed = {address.root / name for name in names}
        self._folders = {
            address.root,
            *(parent for path in self._listed for parent in path.parents),
        }
        self._fetched: dict[Path, HubFile | None] = {}
        self._held_bytes = 0

    def is_file(self, path: Path) -> bool:
        if self._listed and path not in self._fetched:
            return path in self._listed
        self.prefetch([path])
        return self._fetched[path] is not None

    def is_folder(self, path: Path) -> bool:
        looks_like_file = is_weights_name(path.name) or path.suffix.lower() == ".json"
        return path in self._folders or not (self._listed or looks_like_file)

    def entries(self, folder: Path) -> list[Path]:
        if self._listed:
            return sorted(path for path in self._listed | self._folders if path.parent == folder)
        components = [] if self._holds_weights(folder) else self._ask_for_weights(folder)
        self.prefetch([folder / name for name in CONFIG_NAMES])
        return sorted([*components, *self._found_in(folder)])

    def source(self, path: Path) -> HubFile:
        self.prefetch([path])
        if (file := self._fetched.get(path)) is None:
            raise CheckpointError(
                path,
                "the server has no such file or folder.",
                "Check the name, the revision and HF_ENDPOINT.",
            )
        return file

    def prefetch(self, paths: Sequence[Path]) -> None:
        """Fetch headers, several at once."""
        if not (wanted := [path for path in paths if path not in self._fetched]):
            return
        if (count := len(self._fetched) + len(wanted)) > MAX_FILES:
            raise RefusedError(
                f"it has {count:,} files to look at and the limit is {MAX_FILES:,}.",
                "Download the model and open that.",
            )
        # An executor would not let Ctrl-C end the process while a thread waits out a rate limit.
        with ThreadPool(min(len(wanted), PARALLEL_REQUESTS)) as pool:
            for path, file in zip(wanted, pool.imap(self._header_of, wanted), strict=True):
                self._fetched[path] = file
                self._held_bytes += len(file.head) if file else 0
                if self._held_bytes > MAX_HELD_BYTES:
                    raise RefusedError(
                        f"its headers take more than the limit of {format_bytes(MAX_HELD_BYTES)}.",
                        "Give one of its files.",
                    )

    def _header_of(self, path: Path) -> HubFile | None:
        name = path.relative_to(self._address.root).as_posix()
        if path in self._listed or (not self._listed and is_plain(name)):
            with reading(path), suppress(AbsentError):
                return fetch_header(self._client, name, path)
        return None

    def _found_in(self, folder: Path) -> list[Path]:
        return [path for path, file in self._fetched.items() if file and path.parent == folder]

    def _holds_weights(self, folder: Path) -> bool:
        return any(is_weights_name(path.name) for path in self._found_in(folder))

    def _ask_for_weights(self, folder: Path) -> list[Path]:
        """Try the standard names. For a pipeline, return the folders of its models instead."""
        if self.is_file(folder / PIPELINE_INDEX):
            kinds = read_object(folder / PIPELINE_INDEX, self)
            if names := [name for name in kinds if has_weights(kinds[name]) and is_plain(name)]:
                return [folder / name for name in names]
        is_found = any(self.is_file(folder / name) for name in WEIGHTS_NAMES)
        if not is_found and folder == self._address.path:
            raise RefusedError(
                "the server lists no files here, and has no weights under a standard name such as "
                "model.safetensors.",
                "Check the name and the revision, or add /FILE.",
            )
        return []
