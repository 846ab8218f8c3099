"""CSV files as programs write them, and as spreadsheets save them again."""

from __future__ import annotations

import codecs
import csv
import io
import math
import re
from dataclasses import dataclass
from pathlib import Path

from ....core.errors import ProfileError
from ....core.text import quoted

MAX_BYTES = 16 << 20  # a profile has a few hundred rows
SEPARATORS = ";\t|,"  # the comma last, because it may be the decimal mark
MIN_SEPARATORS = 2  # of the smallest table: two rows of two

_SEPARATOR_LINE = re.compile(r'\A"?sep=(.)"?[,;\t]*\r?\n', re.IGNORECASE)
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
            raise ProfileError(
                self.path, f"line {row.line} has {quoted(cell)} for {name}.", "Give a number."
            )
        return value


def read_sheet(path: Path) -> Sheet:
    text = _read_text(path)
    if stated := _SEPARATOR_LINE.match(text):
        separator, text = stated[1], "\n" + text[stated.end() :]
    else:
        separator = next((mark for mark in SEPARATORS if text.count(mark) >= MIN_SEPARATORS), ",")
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = []
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(reader.line_num, tuple(cells)))
    except csv.Error as error:
        raise ProfileError(path, f"this is not a CSV file ({error}).", "Save it as one.") from error
    if not rows:
        raise ProfileError(path, "the file is empty.", "Copy it again from the profiler's output.")
    return Sheet(path, tuple(rows), _decimal_mark(rows))


def _read_text(path: Path) -> str:
    try:
        if not path.is_file():
            raise ProfileError(path, "there is no such file.", "Give the folder that Tinker wrote.")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        problem = f"cannot read this ({error.strerror or error}). Check its permissions."
        raise ProfileError(path, problem) from error
    if len(data) > MAX_BYTES:
        raise ProfileError(path, f"this is over {MAX_BYTES >> 20} MiB, so no profile.", "Check it.")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    if b"\0" in data:
        raise ProfileError(path, "this is a workbook or another binary file.", "Save it as CSV.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")  # Windows' code pages agree on all that a number holds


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
