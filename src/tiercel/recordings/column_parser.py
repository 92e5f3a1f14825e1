"""Parsing of a table column's cells as numbers, Booleans or categorical labels."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tiercel.array_types import Doubles, Floats, Ints
from tiercel.recordings.blocks import Block, Cells
from tiercel.recordings.number_formats import is_number, parse_numbers
from tiercel.text import clean_name, normalize_name

MAX_LABELS = 1024

BOOLEAN_VALUES = {"true": 1, "yes": 1, "y": 1, "on": 1, "false": 0, "no": 0, "n": 0, "off": 0}
_MISSING_TEXTS = {
    *("", "n/a", "#n/a", "null", "nan", "-nan"),
    *("inf", "-inf", "infinity", "-infinity", "\u221e", "-\u221e"),
}
# Among labels, these are labels too.
_MISSING_NUMBERS = {"none", "na", "nil", "undefined", "<null>", "-"}
_MAX_FLOAT32 = 3.4028235e38  # As programs print it, which is above its exact value.
_MAX_FRACTIONAL_LABELS = 2  # A column with more distinct numbers such as 0.5 is numeric.
_PROBE_SIZE = 256
_NO_TEXT = -1

Values = Doubles | Floats


class CellError(ValueError):
    """An invalid cell. `row_index` counts from 0 over all the cells of its column."""

    def __init__(self, message: str, row_index: int | np.integer) -> None:
        super().__init__(message)
        self.row_index = int(row_index)


class TooManyLabelsError(CellError):
    def __init__(self, row_index: int | np.integer) -> None:
        message = f"The column has over {MAX_LABELS} distinct labels. Exclude it (--ignore)."
        super().__init__(message, row_index)


class ParsedColumn(NamedTuple):
    """A column's values, with NaN for missing ones. Those of a categorical one index labels."""

    values: Values
    labels: tuple[str, ...] = ()  # Sorted.
    is_boolean: bool = False  # Written as words. The numbers 0 and 1 may be a count.


def trim_cells(cells: Cells) -> Cells:
    """Return text without surrounding whitespace, padding, or quotes that follow a space."""
    texts = pc.utf8_trim(cells.cast(pa.string()), "\0\x1a")
    if pc.any(pc.starts_with(texts, " ")).as_py():
        texts = pc.replace_substring_regex(texts, r'^ +"(.*)"\s*$', r"\1")
    return pc.utf8_trim_whitespace(texts)


def encode_texts(blocks: Sequence[Block], key: str) -> tuple[Ints, Cells]:
    """Return the index of each cell of a column among its distinct texts, and those texts."""
    return _encode_texts(
        pa.chunked_array(
            [
                chunk
                for block in blocks
                for chunk in pa.chunked_array(trim_cells(block.get_cells(key))).chunks
            ],
            pa.string(),
        )
    )


def is_missing_number(text: str) -> bool:
    """Return whether text stands for a missing value in a numeric column."""
    return normalize_name(text) in _MISSING_TEXTS | _MISSING_NUMBERS


def is_truncated_cell(cells: Cells) -> bool:
    """Return whether the last text is unlike the others, and the beginning of a valid cell."""
    indices, texts = _encode_texts(trim_cells(cells))
    if indices[-1] in indices[:-1]:
        return False
    last = texts[indices[-1]].as_py()
    if not last.strip("+-"):
        return True
    if normalize_name(last) in BOOLEAN_VALUES or is_number(last):
        return False
    others = pc.utf8_lower(texts).filter(np.arange(len(texts)) != indices[-1])
    is_known = pc.any(pc.equal(others, last.lower())).as_py()
    return not is_known and bool(pc.any(pc.starts_with(others, last.lower())).as_py())


def parse_column(blocks: Sequence[Block], key: str) -> ParsedColumn:
    """Infer a column's type from all its cells, and return its values."""
    text_ids: dict[str, int] = {}  # The distinct cells that are no numbers, in file order.
    parts, row_count = [], 0
    for block in blocks:
        try:
            parts.append(_parse_cells(block.get_cells(key), block.decimal_separator, text_ids))
        except CellError as error:
            error.row_index += row_count
            raise
        row_count += len(block.row_numbers)
    values, cell_ids = map(np.concatenate, zip(*parts, strict=True))
    if (is_too_large := np.abs(values) > _MAX_FLOAT32).any():
        if (is_too_large & np.isfinite(values)).any():
            index = (is_too_large & np.isfinite(values)).argmax()
            raise CellError(
                f"{values[index]:g} is too large for float32. Rescale the column.", index
            )
        values[is_too_large] = np.nan
    return _convert_texts(values, cell_ids, list(text_ids)) if text_ids else ParsedColumn(values)


def format_exact_number(number: float) -> str:
    return repr(float(number)).removesuffix(".0")


def _encode_texts(texts: Cells) -> tuple[Ints, Cells]:
    distinct = pc.unique(texts := texts.fill_null(""))
    return np.array(pc.index_in(texts, distinct), np.int64), distinct


def _parse_cells(
    cells: Cells, decimal_separator: str, text_ids: dict[str, int]
) -> tuple[Doubles, NDArray[np.int16]]:
    """Return each cell's number or NaN, and its id in text_ids, to which new texts are added."""
    if decimal_separator == "." and not pa.types.is_boolean(cells.type):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            cells[:_PROBE_SIZE].cast(pa.float64(), safe=False)  # A failing cast is slow.
            numbers = np.array(cells.cast(pa.float64(), safe=False))
            return numbers, np.full(len(cells), _NO_TEXT, np.int16)
    indices, texts = _encode_texts(cells.cast(pa.string()))
    texts = trim_cells(texts)
    numbers = parse_numbers(texts, decimal_separator or ".")
    if not decimal_separator or np.isnan(numbers).any():
        others = parse_numbers(texts, "." if decimal_separator == "," else ",")
        if not decimal_separator and (is_ambiguous := np.abs(numbers - others) > 0).any():
            index = int(is_ambiguous.argmax())
            raise CellError(
                f"{texts[index].as_py()!r} could be {numbers[index]:g} or {others[index]:g}. Write "
                "all numbers with a decimal point and no thousands separator.",
                (indices == index).argmax(),
            )
        numbers = np.where(np.isnan(numbers), others, numbers)
    ids = np.full(len(texts), _NO_TEXT, np.int16)
    for index in np.flatnonzero(np.isnan(numbers)).tolist():
        if normalize_name(text := texts[index].as_py()) not in _MISSING_TEXTS:
            ids[index] = text_ids.setdefault(text, len(text_ids))
            if len(text_ids) > MAX_LABELS:
                raise TooManyLabelsError((indices == index).argmax())
    return numbers[indices], ids[indices]


def _convert_texts(values: Doubles, cell_ids: Ints, texts: list[str]) -> ParsedColumn:
    """Replace the NaN of each text cell, if the texts are Booleans or labels."""
    is_text, keys = cell_ids != _NO_TEXT, list(map(normalize_name, texts))
    numbers, cell_ids = values[is_numeric := ~np.isnan(values)], cell_ids[is_text]
    if len(numbers) and _MISSING_NUMBERS.issuperset(keys):
        return ParsedColumn(values)
    words = set(keys) - _MISSING_NUMBERS
    if words and words <= BOOLEAN_VALUES.keys() and np.isin(numbers, (0, 1)).all():
        values[is_text] = np.array([BOOLEAN_VALUES.get(key, np.nan) for key in keys])[cell_ids]
        return ParsedColumn(values, is_boolean=True)
    distinct_numbers, number_ids = np.unique(numbers, return_inverse=True)
    has_fractions = np.count_nonzero(distinct_numbers % 1) > _MAX_FRACTIONAL_LABELS
    if has_fractions or len(numbers) >= len(cell_ids) or len(distinct_numbers) > len(keys):
        text_id = next(index for index, key in enumerate(keys) if key in words)
        raise CellError(
            f"{texts[text_id][:50]!r} is text in a numeric column; expected a number.",
            np.flatnonzero(is_text)[(cell_ids == text_id).argmax()],
        )
    # Texts with one normalized key are one label, named by the most frequent of them.
    number_keys = list(map(format_exact_number, distinct_numbers))
    labels = {key: key for key in number_keys}
    for text_id in np.argsort(-np.bincount(cell_ids), kind="stable").tolist():
        labels.setdefault(keys[text_id], clean_name(texts[text_id]))
    label_indices = {key: index for index, key in enumerate(sorted(labels))}
    values[is_numeric] = np.array([label_indices[key] for key in number_keys])[number_ids]
    values[is_text] = np.array([label_indices[key] for key in keys])[cell_ids]
    return ParsedColumn(values, tuple(labels[key] for key in label_indices))
