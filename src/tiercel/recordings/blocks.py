"""The untyped cells of a table, as every table reader returns them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from tiercel.array_types import Bools, Ints
from tiercel.encoding.vectors import MAX_COLUMNS
from tiercel.text import clean_name, normalize_name

Cells = Any  # An Arrow array or chunked array.


@dataclass
class Block:
    """Consecutive rows of one file.

    Attributes:
        names: Each column's name by its key, which is the normalized name.
        columns: Each column's cells by its key.
        row_numbers: Within the file, counted from 1, for error messages.
        decimal_separator: "" if the file's numbers do not reveal it.
        dropped_count: The number of truncated rows that follow.
    """

    path: Path
    names: dict[str, str]
    columns: dict[str, Cells]
    row_numbers: Ints
    decimal_separator: str = "."
    dropped_count: int = 0

    def get_cells(self, key: str) -> Cells:
        """Return a column, or nulls if the records of this block lack it."""
        return self.columns[key] if key in self.columns else pa.nulls(len(self.row_numbers))

    def filter_rows(self, is_kept: Bools) -> None:
        """Remove rows, one column at a time so that the table is never in memory twice."""
        if not is_kept.all():
            self.row_numbers, mask = self.row_numbers[is_kept], pa.array(is_kept)
            for key, cells in self.columns.items():
                self.columns[key] = cells.filter(mask)


def check_column_count(column_count: int, path: Path) -> None:
    if column_count > 2 * MAX_COLUMNS:
        raise ValueError(f"{path} has {column_count} columns; the maximum is {2 * MAX_COLUMNS}.")


def create_block(
    path: Path, names: Sequence[str], columns: Sequence[Cells], row_numbers: Ints
) -> Block:
    """Return a block without the unnamed columns.

    Two spellings of a name are one column if no row has both, as in JSON records. Otherwise they
    are two, such as the position `y` and the button `Y`, and each spelling is its own key.
    """
    check_column_count(len(names), path)
    groups = defaultdict(list)
    for name, cells in zip(names, columns, strict=True):
        groups[normalize_name(name)].append(cells)
    block = Block(path, {}, {}, row_numbers)
    for name, cells in zip(map(clean_name, names), columns, strict=True):
        if not (key := normalize_name(name)):
            continue
        if len(group := groups[key]) > 1:
            if sum(len(one) - one.null_count for one in group) <= len(cells):
                cells = pc.coalesce(*(one.cast(pa.string()) for one in group))
            elif (key := name) in block.names:
                raise ValueError(f"{path} has two columns named {name!r}. Rename one.")
        block.names.setdefault(key, name)
        block.columns[key] = cells
    return block
