"""Helpers for the named arrays that `get_state` returns and `set_state` takes."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import StateDict

MAX_STATISTIC = 1e150  # Squaring a larger Python float can raise OverflowError.


def read_array(state: StateDict, key: str, dtype: Any, *shape: int | None) -> NDArray[Any]:
    """Return a validated copy of state[key]. None in shape matches any length."""
    array = state[key]
    has_shape = array.ndim == len(shape) and all(
        expected in (None, length) for expected, length in zip(shape, array.shape, strict=True)
    )
    if array.dtype != dtype or not has_shape:
        raise ValueError(
            f"{key} has dtype {array.dtype} and shape {array.shape}; "
            f"expected {np.dtype(dtype)} and {shape}"
        )
    if np.isnan(array).any():
        raise ValueError(f"{key} contains NaN")
    return np.array(array, order="C")


def add_prefix(prefix: str, state: StateDict) -> StateDict:
    return {f"{prefix}.{key}": array for key, array in state.items()}


def select_prefix(prefix: str, state: StateDict) -> StateDict:
    """Return the entries that `add_prefix` made, without the prefix."""
    start = f"{prefix}."
    return {key.removeprefix(start): array for key, array in state.items() if key.startswith(start)}


def declare_counter(key: str, default: float = 0) -> Any:
    """Return a dataclass field that is saved under key, so that it can be renamed."""
    return dataclasses.field(default=default, metadata={"key": key})


def get_counter_state(counters: Any) -> StateDict:
    """Return the numeric fields of a dataclass as arrays."""
    return {
        _get_key(field): np.array([getattr(counters, field.name)], np.float64)
        for field in dataclasses.fields(counters)
    }


def set_counter_state(counters: Any, state: StateDict) -> None:
    """Restore the result of `get_counter_state`. A field annotated as int must not be negative."""
    for field in dataclasses.fields(counters):
        value = read_array(state, _get_key(field), np.float64, 1).item()
        if not abs(value) <= MAX_STATISTIC or (field.type is int and not 0 <= value < 2**53):
            raise ValueError(f"the counter {_get_key(field)} is {value}, which is out of range")
        setattr(counters, field.name, int(value) if field.type is int else value)


def _get_key(field: dataclasses.Field[Any]) -> str:
    return str(field.metadata.get("key", field.name))
