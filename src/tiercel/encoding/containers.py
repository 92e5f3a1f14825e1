"""Ecosystem containers that carry names: records, data frames and structured arrays."""

from collections.abc import Mapping
from typing import Any


def convert_to_mapping(value: Any) -> Mapping[Any, Any] | None:
    """Return the named fields or columns of value, or None if it has no names.

    It accepts mappings, named tuples, NumPy structured arrays, pandas series, and the tables of
    pandas, Polars and PyArrow, without importing those libraries.
    """
    if type(value) is list:
        return None
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple):
        return value._asdict() if hasattr(value, "_asdict") else None
    if hasattr(value, "keys"):
        names = value.keys()
    elif hasattr(value, "dtype"):
        names = getattr(value.dtype, "names", None) or ()
    else:
        names = getattr(value, "column_names", None) or getattr(value, "columns", ())
    if len(names) and all(isinstance(name, str) for name in names):
        return {name: value[name] for name in names}
    return None
