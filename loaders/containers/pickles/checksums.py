"""Zip's CRC-32 of a large buffer, several times as fast as zlib computes it.

The checksum is a remainder, so adding a multiple of its polynomial to the data changes nothing.
x^91639 + x^41678 + 1 is such a multiple, and stays one with x raised to any power of two. So a byte
may be dropped from the front if it is XORed into two later ones, which NumPy does for a whole block
at once. zlib gets only what is left at the end.
"""

from __future__ import annotations

import sys
import zlib

STRETCH = 2  # any power of two; this one keeps the blocks in cache
NEAR_BYTES, FAR_BYTES = STRETCH * (91_639 - 41_678), STRETCH * 91_639  # how much later
BLOCK_BYTES = FAR_BYTES - NEAR_BYTES  # the most whose two copies do not overlap
SLIDE_BYTES = 8 * BLOCK_BYTES


def crc32(data: memoryview) -> int:
    """Return `zlib.crc32(data)`."""
    if data.nbytes < SLIDE_BYTES or "numpy" not in sys.modules:  # listing does not import it
        return zlib.crc32(data)
    import numpy as np

    front, end = np.split(np.frombuffer(data, np.uint8), [-FAR_BYTES])
    # carry[at : at + FAR_BYTES] is what is still to be XORed into the next bytes.
    carry, at = np.zeros(FAR_BYTES + SLIDE_BYTES, np.uint8), 0
    carry[:4] = 0xFF  # the checksum's starting value
    for start in range(0, len(front), BLOCK_BYTES):
        if at == SLIDE_BYTES:
            carry[:FAR_BYTES], at = carry[at:], 0
        block = front[start : start + BLOCK_BYTES]
        here, near, far = (carry[at + gap :][: len(block)] for gap in (0, NEAR_BYTES, FAR_BYTES))
        near ^= np.bitwise_xor(block, here, out=far)
        at += len(block)
    rest = end ^ carry[at : at + FAR_BYTES]
    return zlib.crc32(rest.data, 0xFFFF_FFFF)  # zlib inverts this, and so starts from 0
