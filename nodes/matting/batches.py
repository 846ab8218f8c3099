"""IMAGE and MASK tensors in the shapes that other nodes send, as plain batches."""

from __future__ import annotations

from torch import Tensor

from ...core.errors import MattingError

MAX_CHANNELS = 4


def image_batch(images: Tensor, name: str = "image") -> Tensor:
    """Return an IMAGE as [B, H, W, C]. It may lack B, or have several clips of frames."""
    _check_tensor(images, name)
    if not images.numel():
        raise _empty(images, name)
    if images.ndim < 3 or images.shape[-1] > MAX_CHANNELS:
        raise _misshapen(images, name, "[batch, height, width, 1 to 4 channels]")
    return images if images.ndim == 4 else images.reshape(-1, *images.shape[-3:])


def mask_batch(masks: Tensor, name: str = "mask", *, may_be_empty: bool = False) -> Tensor:
    """Return a MASK as [B, H, W]. A detector that finds nothing sends an empty one."""
    _check_tensor(masks, name)
    if not masks.numel():
        if may_be_empty:
            return masks.new_empty(0, 1, 1)
        raise _empty(masks, name)
    has_channels = masks.ndim > 3 and masks.shape[-1] <= MAX_CHANNELS
    if masks.ndim < 2 or (has_channels and masks.shape[-1] > 1):
        raise _misshapen(masks, name, "[batch, height, width]")
    masks = masks[..., 0] if has_channels else masks
    return masks.reshape(-1, *masks.shape[-2:])


def _check_tensor(value: object, name: str) -> None:
    if not isinstance(value, Tensor):
        raise MattingError(
            f"The {name} input is a {type(value).__name__}, and not a tensor.",
            "Connect a node that gives a picture.",
        )


def _empty(tensor: Tensor, name: str) -> MattingError:
    return MattingError(
        f"The {name} input is empty: its shape is {list(tensor.shape)}.",
        "Check the node that it comes from.",
    )


def _misshapen(tensor: Tensor, name: str, expected: str) -> MattingError:
    return MattingError(
        f"The {name} input has the shape {list(tensor.shape)}, and not {expected}.",
        "Check the node that it comes from.",
    )
