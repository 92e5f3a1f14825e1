"""Traversal and serialization of nested Gymnasium spaces."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tiercel.encoding.containers import convert_to_mapping
from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete

Space = spaces.Space[Any]
LeafSpace = spaces.Box | spaces.Discrete[Any] | spaces.MultiDiscrete | spaces.MultiBinary

MAX_NESTING = 16

# Environments write "no bound" as infinity or as the largest float32.
_UNBOUNDED = 1e30


class Column(NamedTuple):
    """One number in an observation, an action or a state."""

    name: str
    low: float
    high: float
    is_discrete: bool  # Its values are the unordered categories low, low + 1, ..., high.
    labels: tuple[str, ...] = ()
    is_optional: bool = False  # It may be NaN. No column of a state is.
    # The other fields describe a state. See `encoding.states`.
    is_derived: bool = False  # A history feature or a flag `IS MISSING`. name is its rule text.
    missing_flag: int | None = None  # For an optional number: the index of its flag.
    has_missing_category: bool = False  # For an optional discrete feature: high means missing.

    @property
    def is_flag(self) -> bool:
        return self.is_discrete and (self.low, self.high) == (0, 1) and not self.labels

    @property
    def value_count(self) -> int:
        """The number of values of a discrete column."""
        return int(self.high - self.low) + 1


class Leaf(NamedTuple):
    """A space that is not a Dict or Tuple, and the keys that lead to it."""

    path: tuple[Any, ...]
    space: LeafSpace
    shape: tuple[int, ...]
    name: str

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def columns(self) -> list[Column]:
        space = self.space
        if isinstance(space, spaces.Discrete):
            labels = space.names if isinstance(space, NamedDiscrete) else ()
            low = int(space.start)
            return [Column(self.name, low, low + int(space.n) - 1, True, labels)]
        names = [f"{self.name}[{index}]" for index in range(self.size)]
        if self.size == 1:
            names = [self.name]
        if isinstance(space, spaces.MultiBinary):
            return [Column(name, 0, 1, True) for name in names]
        if isinstance(space, spaces.MultiDiscrete):
            ranges = zip(names, space.start.flat, space.nvec.flat, strict=True)
            return [Column(name, int(low), int(low) + int(n) - 1, True) for name, low, n in ranges]
        lows = [float(low) if float(low) > -_UNBOUNDED else -np.inf for low in space.low.flat]
        highs = [float(high) if float(high) < _UNBOUNDED else np.inf for high in space.high.flat]
        label_sets: list[tuple[str, ...] | None] = [() if space.dtype == bool else None] * self.size
        optional = [False] * self.size
        if isinstance(space, NamedBox):
            optional = [name in space.optional for name in space.names]
            prefix = f"{self.name}." if self.path else ""
            names = [prefix + name for name in space.names]
            label_sets = [
                () if name in space.flags else space.labels.get(name) for name in space.names
            ]
        return [
            Column(name, low, high, labels is not None, labels or (), is_optional)
            for name, low, high, labels, is_optional in zip(
                names, lows, highs, label_sets, optional, strict=True
            )
        ]


def iterate_leaves(space: Space, name: str, path: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """Yield the leaves of space. Dict keys name them; name is used where there is no key."""
    if len(path) > MAX_NESTING:
        raise ValueError(f"The space is nested more than {MAX_NESTING} levels deep. Flatten it.")
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from iterate_leaves(part, f"{name}.{key}" if path else str(key), (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from iterate_leaves(part, f"{name}[{index}]", (*path, index))
    elif isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        yield Leaf(path, space, tuple(space.shape or ()), name)
    else:
        raise ValueError(
            f"{name} is {space!r}. Use Gymnasium's Box, Discrete, MultiDiscrete or MultiBinary, "
            "or a Dict or Tuple of them."
        )


def split_value(space: Space, value: Any, name: str) -> list[Any]:
    """Return one part of value for each leaf of space. name is used in error messages."""
    if isinstance(space, spaces.Dict):
        fields = convert_to_mapping(value)
        if fields is None or fields.keys() != space.keys():
            found = value if fields is None else list(fields)
            raise ValueError(f"The {name} must be a dict of {list(space.keys())}, not {found!r}.")
        pairs = [(subspace, fields[key]) for key, subspace in space.items()]
    elif isinstance(space, spaces.Tuple):
        is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
        if not is_sequence or len(value) != len(space):
            raise ValueError(f"The {name} must be a tuple of {len(space)} parts, not {value!r}.")
        pairs = list(zip(space, value, strict=True))
    else:
        return [value]
    return [part for pair in pairs for part in split_value(*pair, name)]


def join_value(space: Space, parts: Iterator[Any]) -> Any:
    """Invert `split_value`."""
    if isinstance(space, spaces.Dict):
        return {key: join_value(part, parts) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(join_value(part, parts) for part in space)
    return next(parts)


def serialize_space(space: Space) -> dict[str, Any]:
    """Return space as JSON data. The keys are part of the file format and the rule language."""
    match space:
        case spaces.Dict():
            return {
                "type": "Dict",
                "parts": [[key, serialize_space(part)] for key, part in space.items()],
            }
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [serialize_space(part) for part in space]}
        case NamedDiscrete():
            return {"type": "NamedDiscrete", "names": space.names}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": space.n}
        case spaces.MultiDiscrete():
            sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": str(space.dtype), **sizes}
    assert isinstance(space, spaces.Box)
    bounds = {"low": space.low.tolist(), "high": space.high.tolist()}
    if isinstance(space, NamedBox):
        naming = {"names": space.names, "flags": sorted(space.flags), "labels": space.labels}
        if space.optional:
            naming["optional"] = sorted(space.optional)
        return {"type": "NamedBox", **naming, **bounds}
    return {"type": "Box", "dtype": str(space.dtype), **bounds}


def deserialize_space(data: dict[str, Any]) -> Space:
    """Invert `serialize_space`."""
    match data["type"]:
        case "Dict":
            return spaces.Dict([(key, deserialize_space(part)) for key, part in data["parts"]])
        case "Tuple":
            return spaces.Tuple(map(deserialize_space, data["parts"]))
        case "Box":
            low, high = (np.array(data[key], data["dtype"]) for key in ("low", "high"))
            return spaces.Box(low, high, dtype=data["dtype"])
        case "NamedBox":
            bounds = data.get("low", -np.inf), data.get("high", np.inf)
            flags, optional = data.get("flags", ()), data.get("optional", ())
            return NamedBox(data["names"], *bounds, flags, data.get("labels"), optional)
        case "NamedDiscrete":
            return NamedDiscrete(data["names"])
        case "Discrete":
            return spaces.Discrete(data["n"], start=data.get("start", 0))
        case "MultiDiscrete":
            dtype = data.get("dtype", "int64")
            return spaces.MultiDiscrete(data["nvec"], dtype, start=data.get("start"))
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
    raise ValueError(f"unknown space type {data['type']!r}")
