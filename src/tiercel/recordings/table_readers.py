"""The readers of JSON and Parquet tables, and the reader for each table extension."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tiercel.encoding.spaces import MAX_NESTING
from tiercel.recordings.blocks import Block, check_column_count, create_block
from tiercel.recordings.csv_reader import read_csv
from tiercel.text import MAX_LINE_LENGTH, iterate_lines, open_text

MAX_JSON_BYTES = 2**28  # For a file that is parsed in one call.
MAX_PARQUET_CELLS = 2**28

_BLOCK_SIZE = 8192  # Records.
_CONTAINER_TYPES = {dict, list}


def _read_json_lines(path: Path, action_name: str) -> list[Block]:
    dropped_count = 0

    def parse_lines(lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
        nonlocal dropped_count
        for line_number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    yield line_number, json.loads(line)
            except (ValueError, RecursionError) as error:
                if line[-1] in "\r\n":
                    raise ValueError(f"{path}, row {line_number} is not JSON: {error}") from None
                dropped_count = 1

    with open_text(path) as file:
        blocks = _convert_records(parse_lines(iterate_lines(file, path)), path)
    if blocks:
        blocks[-1].dropped_count = dropped_count
    return blocks


def _read_json(path: Path, action_name: str) -> list[Block]:
    with open_text(path) as file:
        is_array = file.read(MAX_LINE_LENGTH).lstrip().startswith("[")
    if not is_array:
        return _read_json_lines(path, action_name)
    return _convert_records(enumerate(load_json(path), 1), path)


def _read_parquet(path: Path, action_name: str) -> list[Block]:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            if file.metadata.num_rows * file.metadata.num_columns > MAX_PARQUET_CELLS:
                raise ValueError(f"{path} has over {MAX_PARQUET_CELLS:,} cells. Split the file.")
            table = file.read(use_threads=False)
        if not any(map(pa.types.is_nested, table.schema.types)):
            return [
                create_block(path, table.column_names, table.columns, np.arange(len(table)) + 1)
            ]
        batches = table.to_batches(_BLOCK_SIZE)
        records = (record for batch in batches for record in batch.to_pylist())
        return _convert_records(enumerate(records, 1), path)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is corrupt or is not Parquet ({error}).") from None


# File extension -> reader. The action column's name identifies the header of a delimited file.
TABLE_READERS: dict[str, Callable[[Path, str], list[Block]]] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), read_csv),
    **dict.fromkeys((".jsonl", ".ndjson"), _read_json_lines),
    ".json": _read_json,
    ".parquet": _read_parquet,
}


def load_json(path: Path) -> Any:
    """Parse a JSON file of at most MAX_JSON_BYTES."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise ValueError(f"{path} is larger than {MAX_JSON_BYTES >> 20} MiB. Split the file.")
    with open_text(path) as file:
        text = file.read()
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is corrupt or is not JSON ({error}).") from None


def _convert_records(records: Iterable[tuple[int, Any]], path: Path) -> list[Block]:
    """Return blocks with a column for each key of any record. An absent key is a null."""
    blocks = []
    for batch in itertools.batched(records, _BLOCK_SIZE, strict=False):
        rows = [_flatten_record(record, path, row_number) for row_number, record in batch]
        names = list(dict.fromkeys(itertools.chain.from_iterable(rows)))
        check_column_count(len(names), path)
        columns = [_convert_values([row.get(name) for row in rows]) for name in names]
        blocks.append(create_block(path, names, columns, np.array([pair[0] for pair in batch])))
    return blocks


def _convert_values(values: list[Any]) -> Any:
    """Return an Arrow array. Values of several types become text, as in a CSV file."""
    try:
        return pa.array(values)
    except pa.ArrowException, OverflowError, UnicodeError:
        texts = (None if value is None else str(value).encode(errors="replace") for value in values)
        return pa.array(texts, pa.string())


def _flatten_record(record: Any, path: Path, row_number: int) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise ValueError(
            f'{path}, row {row_number} must be an object, such as {{"health": 5, ...}}.'
        )
    if _CONTAINER_TYPES.isdisjoint(map(type, record.values())):
        return record
    return dict(_flatten_value(record, "", 0, f"{path}, row {row_number}"))


def _flatten_value(value: Any, name: str, depth: int, location: str) -> Iterator[tuple[str, Any]]:
    """Yield each scalar of a nested value with its column name, such as `enemy.position[0]`."""
    if depth > MAX_NESTING:
        raise ValueError(f"{location} is nested over {MAX_NESTING} levels deep. Flatten it.")
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten_value(item, f"{name}.{key}" if name else key, depth + 1, location)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten_value(item, f"{name}[{index}]", depth + 1, location)
    else:
        yield name, value
