import zlib

import numpy as np
import pytest

from weightsmith.loaders.containers.pickles.checksums import FAR_BYTES, SLIDE_BYTES, crc32

WHOLE_BLOCKS = FAR_BYTES + 2 * SLIDE_BYTES


@pytest.mark.parametrize(
    "size", [0, 9, SLIDE_BYTES, WHOLE_BLOCKS - 1, WHOLE_BLOCKS, WHOLE_BLOCKS + 1, 9_999_991]
)
def test_equals_zlib(size):
    for data in (np.random.default_rng(size).bytes(size), bytes(size)):
        assert crc32(memoryview(data)) == zlib.crc32(data)
