"""How names and values are spelled in rule text."""

import json
import re

import numpy as np

from tiercel.encoding.spaces import Column

# The other words of the language are recognized by their position, so they remain valid names.
KEYWORDS = {"IF", "AND", "OR", "NOT", "THEN", "ELSE", "OTHERWISE", "PIN", "NEVER"}

# The tokenizer reads the start of "inf", "inf.x" or "inf[0]" as a number.
_UNQUOTED_NAME = re.compile(r"(?!inf\b)[a-z_]\w*(\.\w+|\[\d+\])*", re.ASCII | re.IGNORECASE)
_MAX_EXACT_INTEGER = 2**24  # In float32.


def format_name(name: str) -> str:
    """Return name, in double quotes unless it parses as one name token."""
    if _UNQUOTED_NAME.fullmatch(name) and name.upper() not in KEYWORDS:
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())


def format_feature(column: Column) -> str:
    """Return the text that refers to column in a rule."""
    return column.name if column.is_derived else format_name(column.name)


def format_number(value: float | np.float32) -> str:
    """Return the shortest text that parses to the same float32."""
    return str(np.float32(value) + np.float32(0)).removesuffix(".0")  # Adding 0 turns -0 into 0.


def format_value(column: Column, value: float) -> str:
    if column.labels:
        return format_name(column.labels[int(value)])
    is_exact_integer = abs(value) <= _MAX_EXACT_INTEGER and float(value).is_integer()
    return str(int(value)) if column.is_discrete or is_exact_integer else f"{value:.6g}"
