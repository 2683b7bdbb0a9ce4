"""Reads CSV as scripts and spreadsheets write it."""

import csv
import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from nnverify.frontend.files import read_text
from nnverify.ir.errors import InputError
from nnverify.ir.limits import MAX_LINES

# Words by which a header names a column. The first that fits counts.
_HEADINGS = {
    "model": "onnx|model|network|^net$",
    "property": "vnn.?lib|prop|spec",
    "timeout": "time.?out|limit",
    "verdict": "verdict|result|expect|outcome|answer",
    "category": "category|family|benchmark",
}
_COMMENT = re.compile("#(?!,[^,])")  # a lone # heads a column of row numbers
_DATA = re.compile(r".*\.(onnx|vnnlib)\b.*|[\d.,]+", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # by the keys of `_HEADINGS`; none is empty
    delimiter: str


def read_table(path: str, layouts: dict[int, tuple[str, ...]]) -> Iterator[Row]:
    """Where no header names the columns, the widest layout that the first row can fill does, or the narrowest."""
    text = read_text(path)
    if "\0" in text or "(declare-" in text:
        raise InputError(path, "is not a CSV file of instances")
    if text.count("\n") > MAX_LINES:
        raise InputError(path, f"is longer than the limit of {MAX_LINES:,} lines")
    delimiter = max(",;\t", key=text.count)
    header: list[str] = []
    columns: dict[str, int] = {}
    for line, cells in _records(path, text, delimiter):
        if not columns and not any(map(_DATA.fullmatch, cells)):
            header = cells  # or a title, if more such rows follow
            continue
        columns = columns or _named_columns(header) or _placed_columns(cells, layouts)
        if cells != header:
            yield Row(line, {name: cells[i] for name, i in columns.items() if i < len(cells) and cells[i]}, delimiter)


def _records(path: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any("\n" in cell for cell in cells) and any(map(_DATA.search, cells)):
                raise csv.Error("a quotation mark on or before this line is not closed")
            if any(cells) and not _COMMENT.match(",".join(cells)):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(path, str(error), f"line {reader.line_num}") from None


def _named_columns(header: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index, heading in enumerate(header):
        if name := next((name for name, words in _HEADINGS.items() if re.search(words, heading.lower())), None):
            columns.setdefault(name, index)
    if not {"model", "property"} <= columns.keys():
        return {}
    # A third column, by whatever name, is the time limit.
    return columns if (third := columns["property"] + 1) in columns.values() else {"timeout": third} | columns


def _placed_columns(cells: list[str], layouts: dict[int, tuple[str, ...]]) -> dict[str, int]:
    filled = [index for index, cell in enumerate(cells) if cell]
    width = max((width for width in layouts if width <= filled[-1] + 1 - filled[0]), default=min(layouts))
    return {name: filled[0] + index for index, name in enumerate(layouts[width]) if name}
