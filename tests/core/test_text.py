import pytest

from weightsmith.core.text import format_bytes


@pytest.mark.parametrize(
    ("count", "text"),
    [(1023, "1,023 bytes"), (1536, "1.5 KiB"), (156_000_000, "149 MiB"), (24 << 30, "24 GiB")],
)
def test_sizes_are_in_powers_of_1024(count, text):
    assert format_bytes(count) == text
