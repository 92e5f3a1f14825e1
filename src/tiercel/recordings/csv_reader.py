"""The reader of delimited text files. PyArrow splits the rows into cells."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tiercel.array_types import Bools
from tiercel.recordings.blocks import Block, check_column_count, create_block
from tiercel.recordings.column_parser import is_truncated_cell, trim_cells
from tiercel.recordings.csv_layout import Layout, find_layout, split_lines
from tiercel.recordings.number_formats import infer_decimal_separator
from tiercel.text import MAX_LINE_LENGTH, iterate_lines, open_text

_SAMPLE_LINE_COUNT = 1000  # The lines searched for the header and the decimal separator.
_MAX_SAMPLE_CELLS = 100_000
_PADDING = "\0\x1a"  # What a crash or an old editor leaves at the end of a file.
_TAIL_BYTES = 2**16


def read_csv(path: Path, action_name: str) -> list[Block]:
    """Return one block of text cells, without empty rows, repeated headers or a truncated row."""
    with open_text(path) as file:
        lines = list(itertools.islice(iterate_lines(file, path), _SAMPLE_LINE_COUNT))
        encoding = file.encoding
    layout = find_layout(lines, action_name, path)
    check_column_count(len(layout.names), path)
    if len(lines) == layout.skipped_line_count:
        return []
    block = _read_rows(path, layout, encoding)
    line_count = _MAX_SAMPLE_CELLS // len(layout.names) + 1
    rows = split_lines(lines[layout.skipped_line_count :][:line_count], layout.delimiter)
    cells = [cell for row in rows for cell in row]
    block.decimal_separator = infer_decimal_separator(cells, layout.delimiter)
    is_empty, is_header = _find_filler_rows(block)
    block.filter_rows(~is_empty & ~is_header)
    if (
        len(block.row_numbers)
        and not (block.dropped_count or is_empty[-1] or _ends_with_newline(path))
        and is_truncated_cell([*block.columns.values()][-1])
    ):
        block.filter_rows(block.row_numbers < block.row_numbers[-1])
        block.dropped_count = 1
    return [block]


def _read_rows(path: Path, layout: Layout, encoding: str) -> Block:
    """Return every row. Arrow sets aside those of another width, which are padded or refused."""
    irregular_lines: dict[int, str] = {}

    def set_aside(row: Any) -> str:
        irregular_lines[row.number] = row.text
        return "skip"

    indices = [str(index) for index in range(len(layout.names))]
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False,  # Row numbers are known only to a single thread.
                block_size=4 * MAX_LINE_LENGTH,
                skip_rows=layout.skipped_line_count,
                column_names=indices,
                encoding="utf-8-sig" if encoding == "utf-8" else encoding,  # Python validates it.
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(indices, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except UnicodeError:
        raise ValueError(f"{path} is not Unicode text. Save it again as UTF-8.") from None
    except pa.ArrowException as error:
        raise ValueError(
            f"{path} cannot be split into rows ({str(error)[:200]}). Check the quoting, and that "
            f"no line has over {MAX_LINE_LENGTH:,} characters."
        ) from None
    numbers = layout.skipped_line_count + 1 + np.arange(len(table) + len(irregular_lines))
    row_numbers = np.setdiff1d(numbers, list(irregular_lines), assume_unique=True)
    rows, dropped_count = {}, 0
    for number, line in irregular_lines.items():
        [cells] = split_lines([line.rstrip(_PADDING)], layout.delimiter)
        if not line.strip(f'{_PADDING}{layout.delimiter} \t"\u00a0'):
            continue
        is_cut = number == numbers[-1] and not _ends_with_newline(path)
        if is_cut and "".join(layout.names[len(cells) :]).strip():
            dropped_count = 1
        else:
            rows[number] = _pad_row(cells, layout.names, f"{path}, row {number}")
    if rows:
        padded = [pa.array(cells, pa.string()) for cells in zip(*rows.values(), strict=True)]
        order = (row_numbers := np.append(row_numbers, list(rows))).argsort()
        table = pa.concat_tables([table, pa.table(padded, indices)]).take(order)
        row_numbers = row_numbers[order]
    block = create_block(path, layout.names, table.columns, row_numbers)
    block.dropped_count = dropped_count
    return block


def _pad_row(cells: list[str], names: Sequence[str], location: str) -> list[str | None]:
    """Return one cell for each name. Only empty or unnamed cells may be added or removed."""
    missing_names = [name for name in names[len(cells) :] if name.strip()]
    if missing_names or "".join(cells[len(names) :]).strip():
        column = missing_names[0] if missing_names else len(names) + 1
        raise ValueError(
            f"{location}, column {column}: The row has {len(cells)} cells; "
            f"expected {len(names)}. Correct or delete the row."
        )
    return [cell or None for cell in [*cells, *[""] * len(names)][: len(names)]]


def _find_filler_rows(block: Block) -> tuple[Bools, Bools]:
    """Return masks of the empty rows, and of the rows that repeat the header."""
    is_empty, is_header = np.ones((2, len(block.row_numbers)), bool)
    for key, column in block.columns.items():
        if not (rows := is_empty | is_header).any():
            break
        texts = pc.utf8_lower(trim_cells(column.filter(rows))).fill_null("")
        is_empty[rows] &= np.array(pc.equal(texts, ""))
        is_header[rows] &= np.array(pc.is_in(texts, pa.array([key, block.names[key].lower()])))
    return is_empty, is_header


def _ends_with_newline(path: Path) -> bool:
    """The zero bytes of UTF-16 and UTF-32 are stripped with the padding."""
    with path.open("rb") as file:
        file.seek(-min(_TAIL_BYTES, path.stat().st_size), os.SEEK_END)
        return file.read().rstrip(_PADDING.encode()).endswith((b"\n", b"\r"))
