"""A CSV file of numbers, as scripts and spreadsheets write it."""

import csv
import io
import math
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from nnverify.frontend.files import read_text
from nnverify.ir.errors import InputError
from nnverify.native.arrays import Floats

LABEL_HEADING = re.compile(r"(true|class)?[ _]?(labels?|class|targets?|y|digit)", re.IGNORECASE)

_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_VALUE = re.compile(rf"{_NUMBER.pattern}|#N/?[AVD]|#[A-Z/0]+[!?]|nan|NaN")  # or what stands for a failed one
_MAY_MARK_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_ROW_NAMES = re.compile(r"|#|id|index|row|unnamed: 0|(file|image|sample)?[ _]?name|file|path", re.IGNORECASE)
_COUNTED_HEADINGS = 8  # from this width on, a first row 0,1,2,... is pandas' header and not a sample


class Table(NamedTuple):
    values: Floats  # a row for each line of numbers
    lines: list[int]
    headings: list[str]  # of the columns; empty if there is no header


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_table(path: str) -> Table:
    text = read_text(path)
    if "\0" in text or "(declare-" in text:
        raise InputError(path, "holds no samples; give a .npy, .npz or CSV file, or an image")
    delimiter = _delimiter(text)
    header, rows = _split_header(list(_rows(path, text, delimiter)))
    if not rows:
        raise InputError(path, "has no row of numbers")
    filled = [i for i, column in enumerate(zip_longest(*(row.cells for row in rows))) if any(column)]
    names = dict(enumerate(header))
    columns = [i for i in range(filled[0], filled[-1] + 1) if i in filled or names.get(i)]
    if header and len(columns) > 1 and _ROW_NAMES.fullmatch(names.get(columns[0], "")):
        del columns[0]
    remarks = [i for i in columns if names.get(i) and not LABEL_HEADING.fullmatch(names[i]) and _is_text(rows, i)]
    columns = [i for i in columns if i not in remarks] or columns
    reader = _Numbers(path, rows, columns, delimiter)
    headings = [names.get(i, "") for i in columns] if header else []
    return Table(np.array([reader.of(row) for row in rows]), [row.line for row in rows], headings)


def _delimiter(text: str) -> str:
    """A comma beside another delimiter is a decimal comma. The last line is a row, where the first may be a title."""
    last = next((line for line in reversed(text.splitlines()) if re.match(r"[^#]*\d", line)), "")
    return next((mark for mark in ";\t|," if mark in last.strip()), " " if " " in last.strip() else ",")


def _rows(path: str, text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for record in reader:
            cells = list(map(str.strip, record))
            if any(cells) and not _is_comment(cells, delimiter):
                yield _Row(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(path, str(error), f"line {reader.line_num}") from None


def _is_comment(cells: list[str], delimiter: str) -> bool:
    """A lone # heads a column of row numbers, and #DIV/0! is a spreadsheet's error."""
    if cells[0] == "#":
        return delimiter == " " or not any(cells[1:])
    is_error = re.fullmatch(r"#[^\s\d.-]\S*", cells[0]) and any(map(_VALUE.fullmatch, cells[1:]))
    return cells[0].startswith("#") and not is_error


def _split_header(rows: list[_Row]) -> tuple[list[str], list[_Row]]:
    """Titles go. A row as wide as the last, with some numbers in it, is data: a typing error must not hide it."""
    width, header = _width(rows[-1].cells) if rows else 0, list[str]()
    for position, (_, cells) in enumerate(rows):
        numbers = [cell for cell in cells if _VALUE.fullmatch(cell)]
        has_words, is_wide = len(numbers) < _width(cells), _width(cells) >= width - 1
        is_counted = numbers == list(map(str, range(len(numbers)))) and not header and position + 1 < len(rows)
        if numbers and is_counted and (len(numbers) >= _COUNTED_HEADINGS or (len(numbers) > 1 and not cells[0])):
            header = cells
        elif has_words and (not numbers or not is_wide or (is_counted and len(numbers) > 1)):
            header = cells if is_wide else header
        else:
            return header, [row for row in rows[position:] if row.cells != header]
    return header, []


def _is_text(rows: list[_Row], column: int) -> bool:
    return not any(re.search(r"\d", cell) for row in rows for cell in row.cells[column : column + 1])


def _width(cells: list[str]) -> int:
    return len(cells) - cells.count("")


class _Numbers:
    """Reads cells. A comma is a decimal comma, unless something in the file speaks against that."""

    def __init__(self, path: str, rows: list[_Row], columns: list[int], delimiter: str) -> None:
        self._path, self._columns = path, columns
        cells = [cell for row in rows for cell in row.cells[columns[0] :] if "," in cell]
        has_points = bool(cells) and any("." in cell for row in rows for cell in row.cells[columns[0] :])
        self._is_ambiguous = has_points or (delimiter != ";" and all(map(_MAY_MARK_THOUSANDS.fullmatch, cells)))

    def of(self, row: _Row) -> list[float]:
        if len(row.cells) <= self._columns[-1]:
            cause = f"it has {len(row.cells)} cells, where another row has {self._columns[-1] + 1}"
            raise InputError(self._path, cause, f"line {row.line}")
        return [self._number(row, column) for column in self._columns]

    def _number(self, row: _Row, column: int) -> float:
        cell, cause = row.cells[column], "is not a finite number"
        if "," in cell and self._is_ambiguous:
            cause = "can be read in two ways; write a decimal point, and no thousands mark"
        else:
            try:
                if math.isfinite(value := float(cell.replace(",", ".").replace("−", "-"))) and "_" not in cell:
                    return value
            except ValueError:
                pass
        cause = f"{cell[:40]!r} {cause}" if cell else "the cell is empty"
        raise InputError(self._path, cause, f"line {row.line}, column {column + 1}")
