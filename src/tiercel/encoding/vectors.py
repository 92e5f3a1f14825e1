"""Encodes the elements of a space as validated float32 vectors."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tiercel.array_types import Floats
from tiercel.encoding.containers import convert_to_mapping
from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
from tiercel.encoding.spaces import Column, Leaf, Space, iterate_leaves, split_value
from tiercel.jit import kernel
from tiercel.text import find_name

MAX_COLUMNS = 4096

_MAX_EXACT_INTEGER = 2**24  # In float32.
_SCALAR_TYPES = {type(None), bool, int, float, np.bool_, np.int64, np.float32, np.float64}
_MAX_FLOAT32 = float(np.finfo(np.float32).max)


class VectorEncoder:
    """Encodes the elements of one space. Containers that carry names are read by name.

    Args:
        role: "observation" or "action", for error messages.
        default_name: The column name where the space gives none.
        columns: Replaces the columns that space declares.

    Attributes:
        columns: One for each number in a vector. A missing optional value is NaN.
    """

    def __init__(
        self, space: Space, role: str, default_name: str, columns: Sequence[Column] = ()
    ) -> None:
        self.space, self.role, self.default_name = space, role, default_name
        self.leaves = list(iterate_leaves(space, default_name))
        for leaf in self.leaves:
            _refuse_image(leaf)
        self.width = sum(leaf.size for leaf in self.leaves)
        if not 0 < self.width <= MAX_COLUMNS:
            raise ValueError(
                f"The {role} space has {self.width} numbers; expected 1 to {MAX_COLUMNS}. "
                "Keep those that a player would use."
            )
        self.columns = list(columns or (one for leaf in self.leaves for one in leaf.columns()))
        for column in self.columns:
            if column.is_discrete and max(-column.low, column.high) > _MAX_EXACT_INTEGER:
                raise ValueError(f"{column.name} has values past {_MAX_EXACT_INTEGER}. Use a Box.")
        self._limits = np.array([_get_limits(column) for column in self.columns], np.float32)
        self._flat_shape = (self.width,)
        self._is_nested = isinstance(space, spaces.Dict | spaces.Tuple)

    def encode(self, value: Any) -> Floats:
        """Return one element as a new vector. value may be a flat vector already."""
        is_array = type(value) is np.ndarray
        if is_array and value.shape == self._flat_shape and value.dtype.kind in "fiub":
            vector: Floats = value.astype(np.float32)
        elif self._is_nested:
            parts = zip(self.leaves, split_value(self.space, value, self.role), strict=True)
            vector = np.concatenate([self._encode_leaf(leaf, part) for leaf, part in parts])
        else:
            vector = self._encode_leaf(self.leaves[0], value)
        if (index := _find_invalid_value(vector, self._limits)) >= 0:
            raise ValueError(self._describe_invalid_value(vector, index))
        return vector

    def encode_batch(self, values: Any) -> Floats:
        """Return a new (row_count, width) array.

        values is a sequence of elements, or one array for each part as Gymnasium batches them.
        """
        if self._is_flat_batch(values):
            return self._check_rows(np.array(values, np.float32, order="C"))
        if self._is_nested and self._is_columnar(values):
            parts: Any = zip(self.leaves, split_value(self.space, values, self.role), strict=True)
        elif not hasattr(values, "__len__") or getattr(values, "ndim", 1) == 0:
            raise ValueError(f"Expected a sequence of {self.role}s, not {values!r}.")
        elif len(values) == 0:
            return np.empty((0, self.width), np.float32)
        elif self._is_nested:
            rows = (split_value(self.space, value, self.role) for value in values)
            parts = zip(self.leaves, map(list, zip(*rows, strict=True)), strict=True)
        else:
            parts = [(self.leaves[0], values)]
        blocks = [self._encode_leaf(leaf, part, is_batch=True) for leaf, part in parts]
        if len({len(block) for block in blocks}) > 1:
            raise ValueError(f"The parts of the {self.role}s differ in their row counts.")
        return self._check_rows(np.hstack(blocks) if len(blocks) > 1 else blocks[0])

    def is_batch(self, value: Any) -> bool:
        """Return whether value holds several elements along a leading axis."""
        if (
            type(value) is np.ndarray
            and value.shape == self._flat_shape
            and self.width > 1
            and value.dtype.kind in "fiub"
        ):
            return False
        if self._is_flat_batch(value):
            return bool(value.shape != self.space.shape)
        if isinstance(value, list) and value and self._is_element(value[0]):
            return True
        if getattr(value, "ndim", 0) == 2 and convert_to_mapping(value) is not None:
            return True  # A data frame.
        leaf, part = self.leaves[0], split_value(self.space, value, self.role)[0]
        if isinstance(leaf.space, NamedBox) and (fields := convert_to_mapping(part)):
            return np.size(next(iter(fields.values()))) > 1 or getattr(part, "ndim", 1) > 1
        return np.ndim(part) > len(leaf.shape)

    def _check_rows(self, vectors: Floats) -> Floats:
        if (index := _find_invalid_value(vectors.ravel(), self._limits)) >= 0:
            row, column = divmod(index, self.width)
            raise ValueError(f"Row {row}: {self._describe_invalid_value(vectors[row], column)}")
        return vectors

    def _is_flat_batch(self, values: Any) -> bool:
        return (
            isinstance(values, np.ndarray)
            and values.shape[1:] == self._flat_shape
            and values.dtype.kind in "fiub"
        )

    def _is_element(self, value: Any) -> bool:
        """Return whether value has the container type of one element of the space."""
        if isinstance(self.space, spaces.Tuple):
            return isinstance(value, tuple)
        return isinstance(self.space, spaces.Dict | NamedBox) and isinstance(value, Mapping | tuple)

    def _is_columnar(self, values: Any) -> bool:
        """Return whether a batch of a nested space holds one array for each leaf."""
        if isinstance(self.space, spaces.Dict):
            return convert_to_mapping(values) is not None
        if not isinstance(values, tuple):
            return False
        try:
            parts = split_value(self.space, values, self.role)
        except ValueError:
            return False
        return all(
            getattr(part, "ndim", 0) > len(leaf.shape)
            for leaf, part in zip(self.leaves, parts, strict=True)
        )

    def _encode_leaf(self, leaf: Leaf, part: Any, is_batch: bool = False) -> Floats:
        space = leaf.space
        if isinstance(space, NamedBox):
            if (fields := convert_to_mapping(part)) is not None:
                part = self._order_fields(space, fields, is_batch)
            elif is_batch and any(map(convert_to_mapping, _get_rows(part))):
                part = [self._encode_leaf(leaf, row) for row in part]
        elif isinstance(space, NamedDiscrete):
            part = _encode_labels(part, space.names, leaf.name)
        array = self._convert_numbers(part, leaf.name)
        shape = array.shape[1:] if is_batch else array.shape
        if shape != leaf.shape and not (math.prod(shape) == leaf.size == 1 and len(shape) < 2):
            raise ValueError(
                f"The {self.role} {leaf.name} has shape {shape}; expected {leaf.shape}. "
                "Check that it comes from the same environment."
            )
        return array.reshape(-1, leaf.size) if is_batch else array.ravel()

    def _order_fields(self, space: NamedBox, fields: Mapping[Any, Any], is_batch: bool) -> Any:
        """Return the values of a NamedBox in the order of its names."""
        if fields.keys() != set(space.names):
            names = [space.names[find_name(str(key), space.names, "feature")] for key in fields]
            if len(set(names)) < len(names):
                raise ValueError(f"The {self.role} has two keys for one name: {list(fields)}.")
            fields = dict(zip(names, fields.values(), strict=True))
        if missing := [name for name in space.names if name not in fields]:
            raise ValueError(f"The {self.role} has no value for {missing}.")
        values = [fields[name] for name in space.names]
        if not is_batch and space.labels:
            values = [
                find_name(value, space.labels[name], name)
                if type(value) is str and name in space.labels
                else value
                for name, value in zip(space.names, values, strict=True)
            ]
        if not is_batch and _SCALAR_TYPES.issuperset(map(type, values)):
            return values
        columns = [
            self._convert_numbers(_encode_labels(value, space.labels.get(name), name), name)
            for name, value in zip(space.names, values, strict=True)
        ]
        row_count = columns[0].size if is_batch else 1
        for name, column in zip(space.names, columns, strict=True):
            if column.size != row_count:
                raise ValueError(f"{name} has {column.size} values; expected {row_count}.")
        rows = np.column_stack([column.ravel() for column in columns])
        return rows if is_batch else rows[0]

    def _convert_numbers(self, values: Any, name: str) -> Floats:
        try:
            return np.asarray(values).astype(np.float32, order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise ValueError(f"The {self.role} {name} must be numbers: {error}") from None

    def _describe_invalid_value(self, vector: Floats, index: int) -> str:
        column, value = self.columns[index], vector[index]
        actual = "NaN" if np.isnan(value) else f"{value:g}"
        expected = "a finite number"
        if column.is_discrete:
            expected = f"an integer from {column.low:g} to {column.high:g}"
        message = f"The {self.role} has {column.name} = {actual}; expected {expected}."
        if np.isnan(value) and self.role == "observation":
            return f"{message} If it may be missing, declare it in NamedBox(optional=...)."
        return message


def _get_rows(batch: Any) -> Sequence[Any]:
    """Return the rows of a batch that might carry names. Rows of numbers cannot."""
    if isinstance(batch, list | tuple) or getattr(batch, "dtype", None) == np.dtype(object):
        return [row for row in batch if type(row) is not list and type(row) is not np.ndarray]
    return []


def _encode_labels(values: Any, labels: Sequence[str] | None, name: str) -> Any:
    """Replace each string in a value or a column by its index in labels."""
    if not labels or isinstance(values, int | float | np.number):
        return values
    if isinstance(values, np.ndarray) and values.dtype.kind in "fiub":
        return values
    array = np.array(values, object)
    texts = {value for value in array.flat if isinstance(value, str)}
    indices = {text: find_name(text, labels, name) for text in texts}
    encoded = [indices[value] if isinstance(value, str) else value for value in array.flat]
    return np.reshape(encoded, array.shape) if texts else values


def _get_limits(column: Column) -> tuple[float, float, bool, bool]:
    # Environments often exceed the bounds of a Box, so only discrete columns are held to theirs.
    if column.is_discrete:
        return column.low, column.high, True, column.is_optional
    return -_MAX_FLOAT32, _MAX_FLOAT32, False, column.is_optional


def _refuse_image(leaf: Leaf) -> None:
    if isinstance(leaf.space, spaces.Box) and len(leaf.shape) >= 2:
        has_pixels = leaf.space.dtype == np.uint8 and leaf.space.high.max() == 255
        has_image_size = sorted(leaf.shape)[-2] >= 32
        if has_image_size or (has_pixels and leaf.size > 128):
            raise ValueError(
                f"{leaf.name}, of shape {leaf.shape}, looks like an image, and rules over pixels "
                "mean nothing. Use numeric features instead (positions, distances, ray casts, "
                "RAM), for example through gymnasium.wrappers.TransformObservation."
            )


@kernel
def _find_invalid_value(values: Floats, limits: Floats) -> int:
    """Return the first invalid index in flattened rows, or -1.

    limits has shape (width, 4): low, high, whether the column is discrete, and whether optional.
    """
    for start in range(0, values.size, len(limits)):
        for column in range(len(limits)):
            value = values[start + column]
            is_inside = limits[column, 0] <= value <= limits[column, 1]
            is_valid = is_inside and not (limits[column, 2] and value != np.floor(value))
            if not (is_valid or (limits[column, 3] and np.isnan(value))):
                return start + column
    return -1
