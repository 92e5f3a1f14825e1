"""Annotations and functions of the runtime that the transpiler treats specially."""

from collections.abc import Sized

# Fixed at export, and read only as the whole test of an `if`. The unused branch is not emitted.
type ExportFlag = bool

# Has the type of obs, so that it can be passed in its place. `cast_feature` converts an element.
type FeatureArray = list[float]

# The enumeration of the only action branch, or an integer if that has no labels.
type ActionEnum = int


def cast_feature(value: float) -> float:
    return value


def cast_action(value: float) -> ActionEnum:
    return int(value)


def is_missing(value: float | None) -> bool:
    """Return whether an element of obs is NaN, or the language's null."""
    return value is None or value != value


def count_flags(mask: Sized | None) -> int:
    return 0 if mask is None else len(mask)


def has_wrong_length(obs: Sized, length: int, required_length: int) -> bool:
    """A Lua table that holds nil has no length, so there it may end after required_length."""
    return len(obs) != length


def read_index(index: int) -> int:
    """Return the caller's index, which in Lua counts from 1, as counted from 0."""
    return index
