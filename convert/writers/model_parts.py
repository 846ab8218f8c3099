"""Which of a folder's files belong to its model, and which may be the user's own."""

from __future__ import annotations

import filecmp
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...core.inputs import separate_reads
from ...loaders.containers import training_folders as training
from ...loaders.containers.folders import SIDE_WEIGHTS

_SHARD = r"(\.(fp16|bf16|fp32))?(-\d+-of-\d+)?"
_WEIGHTS = re.compile(
    rf"(diffusion_pytorch_|adapter_)?model(\.safetensors)?{_SHARD}\.safetensors(\.index\.json)?"
    rf"|(pytorch|diffusion_pytorch|adapter)_model{_SHARD}\.bin(\.index\.json)?"
)
# What transformers, PEFT and the quantizers save beside the weights.
_SETTINGS = re.compile(
    r"((adapter|generation|tokenizer|(video_pre|pre)?processor|quant|quantize|quantization|hf_quant)"
    r"_)?config\.json|(tokenizer|special_tokens_map|added_tokens|vocab|chat_template)\.json"
    r"|(vocab|merges)\.txt|(tokenizer|spiece|sentencepiece\.bpe)\.model|chat_template\.jinja"
)
_RANK_FILES = re.compile(
    rf"{training.RELEASE}/({training.RANK.pattern}/{training.RANK_FILE}"
    rf"|{re.escape(training.DCP_METADATA)}|__\d+_\d+{training.DCP_SUFFIX})"
    rf"|{training.MANIFEST}|{training.TRACKER}|{training.UNTRAINED}"
)
_MADE_BY_FILE_MANAGERS = (".DS_Store", "Thumbs.db")


def is_model_part(name: str) -> bool:
    return bool(_WEIGHTS.fullmatch(name) or _SETTINGS.fullmatch(name)) or name in SIDE_WEIGHTS


def files_under(folder: Path) -> Iterator[Path]:
    """A link to a folder counts as a file."""
    for entry in sorted(folder.iterdir()):
        yield from files_under(entry) if entry.is_dir() and not entry.is_symlink() else [entry]


def foreign_files(folder: Path, copies: Mapping[str, Path]) -> list[str]:
    """Name what would be lost with a folder, other than one model.

    `copies` are the files that its replacement gets, by their names in it.
    """
    names = [file.relative_to(folder).as_posix() for file in files_under(folder)]
    is_resharded = training.MANIFEST in names  # a training run's own files are never replaced
    if not is_resharded and not any(map(_WEIGHTS.fullmatch, names)):
        return names

    def belongs(name: str) -> bool:
        if is_model_part(name) or (is_resharded and _RANK_FILES.fullmatch(name)):
            return True
        is_copy = name in copies and filecmp.cmp(folder / name, copies[name], shallow=False)
        return is_copy or Path(name).name in _MADE_BY_FILE_MANAGERS

    with separate_reads():
        return [name for name in names if not belongs(name)]
