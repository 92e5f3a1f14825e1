"""Finds the delimiter and the header of a delimited text file."""

import csv
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tiercel.recordings.column_parser import is_missing_number
from tiercel.recordings.number_formats import is_number
from tiercel.text import find_name, normalize_name

_DELIMITERS = ";\t,|"  # A comma may be a decimal separator, so it is tried after the semicolon.


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    skipped_line_count: int  # The lines before the first row of data.


def split_lines(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    """Return the cells of each line, or no cells for a line that cannot be split."""
    rows = []
    for line in lines:
        try:
            rows.append(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
        except csv.Error:
            rows.append([])
    return rows


def format_column_name(column_number: int) -> str:
    """Return the name of a column in a file without a header."""
    return f"column_{column_number}"


def find_layout(lines: list[str], action_name: str, path: Path) -> Layout:
    """Return the layout of a file that begins with lines.

    The header is the first line with action_name and another name. If action_name is a column
    number, the table begins at the first line of the commonest width, and may have no header.
    """
    if action_name.isdecimal():
        return _find_numbered_layout(lines, path)
    candidate_names: list[str] = []  # Of the line that most resembles a header, for the error.
    for line_number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            [cells] = split_lines([line], delimiter)
            names = [cell.strip() for cell in cells if cell.strip()]
            if len(names) > 1 and normalize_name(action_name) in map(normalize_name, names):
                return Layout(delimiter, cells, line_number)
            alphabetic_names = [name for name in names if name[0].isalpha()]
            candidate_names = max(candidate_names, alphabetic_names, key=len)
    if len(candidate_names) > 1:
        try:
            find_name(action_name, candidate_names, "column")
        except ValueError as error:
            raise ValueError(f"{path}: {error} Specify the action column (--action).") from None
    raise ValueError(
        f"{path} has no header row that names {action_name!r}. Without a header, give the number "
        "of each action column, counted from 1 (--action 3)."
    )


def _find_numbered_layout(lines: list[str], path: Path) -> Layout:
    for delimiter in _DELIMITERS:
        rows = [_strip_cells(cells) for cells in split_lines(lines, delimiter)]
        widths = Counter(len(cells) for cells in rows if cells)
        if 2 * widths[1] < widths.total():
            break
    else:
        raise ValueError(f"{path} has no rows of delimited cells; expected at least two columns.")
    width = max(widths, key=lambda width: (widths[width], width))
    start = next(index for index, cells in enumerate(rows) if len(cells) == width)
    if _is_header(rows[start], [cells for cells in rows[start + 1 :] if len(cells) == width]):
        return Layout(delimiter, rows[start], start + 1)
    return Layout(delimiter, [format_column_name(index + 1) for index in range(width)], start)


def _strip_cells(cells: list[str]) -> list[str]:
    """Return trimmed cells without the empty ones at the end."""
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_header(cells: list[str], later_rows: list[list[str]]) -> bool:
    """Return whether cells number the columns, as pandas does, or name them."""
    if cells == [str(index) for index in range(len(cells))] and cells not in later_rows:
        return True
    if not later_rows:
        return False
    is_text = [cell[:1].isalpha() and not is_missing_number(cell) for cell in cells]
    if any(text and is_number(cell) for text, cell in zip(is_text, later_rows[0], strict=True)):
        return True
    return all(is_text) and all(
        row[index] != cell for row in later_rows for index, cell in enumerate(cells)
    )
