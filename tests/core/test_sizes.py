import pytest

from weightsmith import WeightsmithError
from weightsmith.core.sizes import parse_size


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("512", 512),
        ("2 GB", 2 << 30),
        ("24G", 24 << 30),
        ("24576m", 24 << 30),
        (" 1.5GiB", 3 << 29),
    ],
)
def test_reads(text, nbytes):
    assert parse_size(text) == nbytes


@pytest.mark.parametrize("text", ["", "G", "-1G", "1e9", "2 gigs"])
def test_refuses(text):
    with pytest.raises(WeightsmithError, match="not a size"):
        parse_size(text)
