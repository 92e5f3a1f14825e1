"""The rows of several table files, with columns that are matched by name."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa

from tiercel.array_types import Bools, Ints
from tiercel.recordings.blocks import Block, Cells
from tiercel.recordings.column_parser import (
    BOOLEAN_VALUES,
    MAX_LABELS,
    CellError,
    ParsedColumn,
    TooManyLabelsError,
    encode_texts,
    parse_column,
)
from tiercel.recordings.table_readers import TABLE_READERS
from tiercel.text import find_name, normalize_name

_MAX_LISTED_VALUES = 10


class LogTable:
    """A column's key is its normalized name.

    Attributes:
        names: Each column's name by its key, in order of first appearance.
        dropped_count: The number of truncated rows.
    """

    def __init__(self, paths: Sequence[Path], action_name: str) -> None:
        self.paths, self.names = paths, dict[str, str]()
        self.blocks: list[Block] = []
        self._file_indices: list[int] = []  # Of each block.
        self._file_keys: list[set[str]] = []
        for file_index, path in enumerate(paths):
            blocks = TABLE_READERS[path.suffix.lower()](path, action_name)
            if not any(len(block.row_numbers) for block in blocks):
                raise ValueError(f"{path} contains no complete step; expected at least one row.")
            self.blocks += blocks
            self._file_indices += [file_index] * len(blocks)
            self._file_keys.append({key for block in blocks for key in block.names})
        for block in self.blocks:
            self.names |= {key: name for key, name in block.names.items() if key not in self.names}
        self.dropped_count = sum(block.dropped_count for block in self.blocks)

    def __len__(self) -> int:
        return sum(len(block.row_numbers) for block in self.blocks)

    def find_keys(self, name: str) -> list[str]:
        """Return the key for a name or a column number, or the keys nested under the name."""
        keys, key = list(self.names), normalize_name(name)
        if exact_keys := [one for one in (name, key) if one in self.names]:
            return exact_keys[:1]
        if nested_keys := [one for one in keys if one.startswith((f"{key}[", f"{key}."))]:
            return nested_keys
        if key.isdecimal():
            if not 1 <= int(key) <= len(keys):
                raise ValueError(
                    f"{self.paths[0]} has no column {key}; expected a number from 1 to {len(keys)}."
                )
            return [keys[int(key) - 1]]
        try:
            return [keys[find_name(name, self.names.values(), "column")]]
        except ValueError as error:
            raise ValueError(f"{self.paths[0]}: {error}") from None

    def check_every_file_has(self, key: str) -> None:
        has_key = [key in keys for keys in self._file_keys]
        if not all(has_key):
            raise ValueError(
                f"{self.paths[has_key.index(False)]} has no column {self.names[key]!r}, which "
                f"{self.paths[has_key.index(True)]} has. Add the column, or exclude it (--ignore)."
            )

    def get_file_indices(self) -> Ints:
        return np.repeat(self._file_indices, [len(block.row_numbers) for block in self.blocks])

    def get_first_cells(self, key: str) -> Cells:
        return next(block for block in self.blocks if len(block.row_numbers)).get_cells(key)

    def select_rows(self, key: str, values: Sequence[object]) -> None:
        """Keep the rows in which a column holds one of values."""
        indices, texts = encode_texts(self.blocks, key)
        texts, expected = texts.to_pylist(), {_get_value_key(str(value)) for value in values}
        is_kept: Bools = np.array([_get_value_key(text) in expected for text in texts])[indices]
        if not is_kept.any():
            shown = ", ".join(map(repr, texts[:_MAX_LISTED_VALUES]))
            raise ValueError(
                f"No row of {self.paths[0]} has {self.names[key]} = "
                f"{' or '.join(map(str, values))}. Its values include {shown}."
            )
        offsets = np.cumsum([len(block.row_numbers) for block in self.blocks])[:-1]
        for block, mask in zip(self.blocks, np.split(is_kept, offsets), strict=True):
            block.filter_rows(mask)

    def parse_column(self, key: str) -> ParsedColumn:
        with self.locate_errors(key):
            return parse_column(self.blocks, key)

    def parse_labels(self, key: str, is_missing: Bools) -> ParsedColumn:
        """Return a column with its texts as labels, which keeps every digit of a large id."""
        indices, texts = encode_texts(self.blocks, key)
        used = np.unique(indices[~is_missing])
        if len(used) > MAX_LABELS:
            with self.locate_errors(key):
                raise TooManyLabelsError((indices == used[MAX_LABELS]).argmax())
        labels, ranks = np.unique(texts.take(used).to_pylist(), return_inverse=True)
        values = np.full(len(texts), np.nan)
        values[used] = ranks
        return ParsedColumn(values[indices], tuple(labels.tolist()))

    def release_column(self, key: str) -> None:
        for block in self.blocks:
            block.columns.pop(key, None)
        pa.default_memory_pool().release_unused()

    @contextmanager
    def locate_errors(self, key: str) -> Iterator[None]:
        """Add the file, row and column to the message of a CellError."""
        try:
            yield
        except pa.ArrowException as error:
            raise ValueError(f"{self.paths[0]}, column {self.names[key]}: {error}") from None
        except CellError as error:
            index = error.row_index
            for block in self.blocks:
                if index < len(block.row_numbers):
                    location = f"{block.path}, row {block.row_numbers[index]}"
                    error.args = (f"{location}, column {self.names[key]}: {error}",)
                    raise
                index -= len(block.row_numbers)


def _get_value_key(text: str) -> str | float:
    """Return equal keys for spellings of one value, such as `1`, `1.0` and `True`."""
    key = normalize_name(text)
    try:
        return int(key) if key.isdecimal() else float(key)
    except ValueError:
        return BOOLEAN_VALUES.get(key, key)
