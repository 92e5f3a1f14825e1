"""Numbers with a decimal point or a decimal comma, and with thousands separators."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tiercel.array_types import Doubles
from tiercel.recordings.blocks import Cells

# Decimal separator -> the thousands separators that may accompany it.
_THOUSANDS_SEPARATORS = {".": ",' \u00a0\u202f", ",": ".' \u00a0\u202f"}


def parse_numbers(texts: Cells, decimal_separator: str) -> Doubles:
    """Return the value of each trimmed text, or NaN if it is no number in that format."""
    decimal, thousands = f"[{decimal_separator}]", f"[{_THOUSANDS_SEPARATORS[decimal_separator]}]"
    integer = rf"([1-9]\d{{0,2}}({thousands}\d{{3}})+|\d+)"
    pattern = rf"^[-+\x{{2212}}]?({integer}({decimal}\d*)?|{decimal}\d+)([eE][-+]?\d+)?$"
    numbers = pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)
    numbers = pc.replace_substring_regex(numbers, thousands, "")
    numbers = pc.replace_substring(pc.replace_substring(numbers, ",", "."), "\u2212", "-")
    return np.array(numbers.cast(pa.float64()))


def infer_decimal_separator(cells: Sequence[str], delimiter: str) -> str:
    """Return the decimal separator of cells, or "" if they are inconsistent or ambiguous."""
    texts = pa.array([cell.strip() for cell in cells if "," in cell or "." in cell], pa.string())
    is_point, is_comma = (~np.isnan(parse_numbers(texts, separator)) for separator in ".,")
    needs_point, needs_comma = (is_point & ~is_comma).any(), (is_comma & ~is_point).any()
    if needs_point or needs_comma:
        return "" if needs_point and needs_comma else "." if needs_point else ","
    if (is_comma & np.array(pc.match_substring(texts, ","), bool)).any():
        return "," if delimiter == ";" else ""
    return "."


def is_number(text: str) -> bool:
    texts = pa.array([text.strip()])
    return any(not np.isnan(parse_numbers(texts, separator)[0]) for separator in ".,")
