"""CSV files as programs write them, and as spreadsheets save them again."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ....core.errors import ProfileError
from ....core.text import quoted

MAX_BYTES = 16 << 20  # a profile has a few hundred rows
SEPARATORS = ";\t|,"  # the comma last, because it may be the decimal mark

_SAVE_AGAIN = "Save it as CSV UTF-8."
_SPACING = re.compile(r"[\s'’]")  # between thousands, in French and in Switzerland
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?", re.ASCII)


@dataclass(frozen=True)
class Row:
    line: int
    cells: tuple[str, ...]
    """Stripped, and without the empty ones at the end."""


@dataclass(frozen=True)
class Sheet:
    path: Path
    rows: tuple[Row, ...]
    """Those that are not empty."""
    decimal_mark: str

    def parse(self, cell: str) -> float | None:
        """Read 14316.558, 14316,558, 14,316.558 or 14.316,558, by the file's decimal mark."""
        text = _SPACING.sub("", cell)
        thousands = "," if self.decimal_mark == "." else "."
        whole, mark, fraction = text.partition(self.decimal_mark)
        if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:[{thousands}]\d{{3}})+", whole):
            whole = whole.replace(thousands, "")
        text = whole + "." * len(mark) + fraction
        if thousands in whole or not _NUMBER.fullmatch(text):
            return None
        return float(text) if math.isfinite(float(text)) else None

    def text(self, row: Row, column: int, name: str) -> str:
        if column >= len(row.cells) or not row.cells[column]:
            raise ProfileError(
                self.path, f"line {row.line} has no value for {name}.", "Fill it in."
            )
        return row.cells[column]

    def number(self, row: Row, column: int, name: str) -> float:
        cell = self.text(row, column, name)
        if (value := self.parse(cell)) is None:
            advice = _SAVE_AGAIN if "\N{REPLACEMENT CHARACTER}" in cell else "Give a number."
            raise ProfileError(self.path, f"line {row.line} has {quoted(cell)} for {name}.", advice)
        return value


def read_sheet(path: Path) -> Sheet:
    text = _read_text(path)
    try:
        for separator in SEPARATORS:
            rows = list(_rows(text, separator))
            if sum(len(row.cells) > 1 for row in rows) > 1:  # a title alone may have any mark
                break
    except csv.Error as error:
        raise ProfileError(path, f"this is not a CSV file ({error}).", _SAVE_AGAIN) from error
    if not any(cell.strip(SEPARATORS) for row in rows for cell in row.cells):
        raise ProfileError(path, "the file is empty.", "Copy it again from the profiler's output.")
    return Sheet(path, tuple(rows), _decimal_mark(rows))


def _read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise ProfileError(path, "there is no such file.", "Give the folder that Tinker wrote.")
        if path.stat().st_size > MAX_BYTES:
            problem = f"this is over {MAX_BYTES >> 20} MiB, which is too large for a profile."
            raise ProfileError(path, problem, "Check the path.")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        problem = f"cannot read this ({error.strerror or error})."
        raise ProfileError(path, problem, "Check its permissions.") from error
    if "\0" in text:
        raise ProfileError(path, "this is a workbook, UTF-16 text or a binary file.", _SAVE_AGAIN)
    return text


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for record in reader:
        cells = [cell.strip() for cell in record]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not cells[0].lower().startswith("sep="):  # a hint for Excel
            yield Row(reader.line_num, tuple(cells))


def _decimal_mark(rows: list[Row]) -> str:
    """Tell the mark from the numbers that can be read only one way."""
    numbers = [_SPACING.sub("", cell) for row in rows for cell in row.cells]
    numbers = [text for text in numbers if re.fullmatch(r"[+-]?[\d.,]+(?:[eE][+-]?\d+)?", text)]
    for text in numbers:
        marks = re.findall(r"[.,]", text)
        if marks and not re.fullmatch(r"[+-]?[1-9]\d{0,2}(?:(?:\.\d{3})+|(?:,\d{3})+)", text):
            return str(marks[-1])
    # What is left is like 1,024. Tinker writes three decimals and no mark for thousands.
    return "," if any(text.count(",") == 1 for text in numbers) else "."
