"""Captions to CLIP's text states. The encoder is in memory only while it runs."""

from __future__ import annotations

import re
from dataclasses import asdict
from pathlib import Path

import torch
from torch import Tensor, nn

from ...core.errors import FileError, MattingError, Option
from ...formats.names.loading import load_weights
from ...loaders.checkpoint import Checkpoint
from .config import TextConfig

START_ID, END_ID = 49406, 49407
PAD_ID, PAD_TOKEN = 0, "!"  # Stable Diffusion 2's padding, where CLIP's own is the end token
CONTEXT_LENGTH = 77
VOCABULARY_SIZE = 49408
REMEMBERED_CAPTIONS = 64  # each takes 300 kB

# The official code's transformers 4 makes each CJK ideograph a word of its own; 5 does not.
_IDEOGRAPH = re.compile("[\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f]")


def empty_text_encoder(config: TextConfig) -> nn.Module:
    """Build the installed transformers' CLIP text model on the meta device."""
    from transformers import CLIPTextConfig, CLIPTextModel

    with torch.device("meta"):
        encoder: nn.Module = CLIPTextModel(CLIPTextConfig(**asdict(config)))
    return encoder.float().eval()


def tokenize(caption: str, vocabulary: Path | None) -> list[int]:
    """Return a caption's 77 token ids. The empty caption needs no vocabulary."""
    ids = _words(caption, vocabulary) if caption.strip() else []
    ids = [START_ID, *ids[: CONTEXT_LENGTH - 2], END_ID]
    return ids + [PAD_ID] * (CONTEXT_LENGTH - len(ids))


def _words(caption: str, vocabulary: Path | None) -> list[int]:
    advice = "a folder with CLIP's vocab.json and merges.txt, such as ComfyUI's comfy/sd1_tokenizer"
    if vocabulary is None:
        raise MattingError(
            "A caption needs a tokenizer.", option=Option("tokenizer", f"Give {{}} {advice}.")
        )
    from transformers import CLIPTokenizer

    # The files are named one by one, so that a wrong path is never taken for a name on the hub.
    files = [str(vocabulary / name) for name in ("vocab.json", "merges.txt")]
    try:
        tokenizer = CLIPTokenizer(*files, pad_token=PAD_TOKEN, clean_up_tokenization_spaces=False)
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise FileError(
            vocabulary, f"cannot read a tokenizer ({error}).", f"Give {advice}."
        ) from error
    if len(tokenizer) != VOCABULARY_SIZE:
        raise FileError(
            vocabulary,
            f"it has {len(tokenizer):,} tokens, not {VOCABULARY_SIZE:,}.",
            f"Give {advice}.",
        )
    caption = _IDEOGRAPH.sub(r" \g<0> ", caption.encode(errors="replace").decode())
    return list(tokenizer(caption, add_special_tokens=False, verbose=False).input_ids)


class CaptionEncoder:
    """Reads the text encoder from its checkpoint for each new caption, and keeps the result."""

    def __init__(self, weights: Checkpoint, config: TextConfig, vocabulary: Path | None) -> None:
        self.weights = weights
        self.config = config
        self.vocabulary = vocabulary
        self._states: dict[str, Tensor] = {}

    def encode(self, caption: str) -> Tensor:
        """Return float32 [1, 77, C] on the CPU."""
        if caption not in self._states:
            if len(self._states) >= REMEMBERED_CAPTIONS:
                del self._states[next(iter(self._states))]
            self._states[caption] = self._run(tokenize(caption, self.vocabulary))
        return self._states[caption]

    @torch.no_grad()
    def _run(self, ids: list[int]) -> Tensor:
        encoder = empty_text_encoder(self.config)
        load_weights(encoder, self.weights)
        # The encoder's own position_ids are in no checkpoint, so they are still on the meta device.
        positions = torch.arange(len(ids))[None]
        return encoder(input_ids=torch.tensor([ids]), position_ids=positions).last_hidden_state
