"""Parses the spaces of an env_info message."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from tiercel.encoding.actions import MAX_ACTION_COUNT
from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
from tiercel.encoding.spaces import Space
from tiercel.encoding.vectors import MAX_COLUMNS

_MAX_DIMENSIONS = 8


def parse_observation_space(declaration: Any) -> spaces.Dict:
    return _parse_entries(declaration, _parse_observation_entry)


def parse_action_space(declaration: Any) -> spaces.Dict:
    return _parse_entries(declaration, _parse_action_entry)


def check_size(value: Any, limit: int, name: str) -> int:
    if value not in range(1, limit + 1):
        raise ValueError(f"{name} must be an integer from 1 to {limit:,}, not {value!r:.50}.")
    return int(value)


def check_names(names: Any, key: str) -> list[str]:
    is_valid = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if not is_valid or len(set(names)) < len(names):
        raise ValueError(f"{key} is {names!r:.80}; expected a list of distinct strings.")
    return list(names)


def parse_named_box(names: list[str], entry: dict[str, Any]) -> NamedBox:
    """Return the features called names, with the flags, labels and optional ones of entry."""
    if not isinstance(labels := entry.get("labels", {}), dict) or not all(labels.values()):
        raise ValueError(f"labels is {labels!r:.80}; expected a list of names for each feature.")
    return NamedBox(
        names,
        flags=check_names(entry.get("flags", []), "flags"),
        labels={name: check_names(values, f"labels.{name}") for name, values in labels.items()},
        optional=check_names(entry.get("optional", []), "optional"),
    )


def _parse_entries(declaration: Any, parse_entry: Callable[[Any], Space]) -> spaces.Dict:
    entries, width = [], 0
    for key, entry in declaration.items():
        entries.append((key, parse_entry(entry)))
        width += math.prod(entries[-1][1].shape or ())
        check_size(width, MAX_COLUMNS, "The total size")
    if not entries:
        raise ValueError("The game must declare at least one feature and one action.")
    return spaces.Dict(entries)


def _parse_observation_entry(entry: Any) -> Space:
    if entry["space"] == "discrete":
        return _parse_discrete(entry)
    if entry["space"] != "box":
        raise ValueError(f"space is {entry['space']!r}; expected 'box' or 'discrete'.")
    sizes = entry["size"] if isinstance(entry["size"], list) else [entry["size"]]
    check_size(len(sizes) or 1, _MAX_DIMENSIONS, "The length of size")
    shape = tuple(check_size(size, MAX_COLUMNS, "size") for size in sizes)
    check_size(math.prod(shape), MAX_COLUMNS, "A box's size (send distances or rays, not images)")
    if "names" in entry:
        return parse_named_box(_parse_names(entry, math.prod(shape)), entry)
    if unnamed := entry.keys() & {"flags", "labels", "optional"}:
        raise ValueError(f"{min(unnamed)} lists features by name, and the space has no names.")
    return spaces.Box(-np.inf, np.inf, shape)


def _parse_action_entry(entry: Any) -> Space:
    if entry["action_type"] == "discrete":
        return _parse_discrete(entry)
    if entry["action_type"] != "continuous":
        raise ValueError(
            f"action_type is {entry['action_type']!r}; expected 'discrete' or 'continuous'."
        )
    size = check_size(entry["size"], MAX_COLUMNS, "size")
    return (
        NamedBox(_parse_names(entry, size), -1, 1)
        if "names" in entry
        else spaces.Box(-1, 1, (size,))
    )


def _parse_discrete(entry: Any) -> Space:
    size = check_size(entry["size"], MAX_ACTION_COUNT, "size")
    return NamedDiscrete(_parse_names(entry, size)) if "names" in entry else spaces.Discrete(size)


def _parse_names(entry: Any, size: int) -> list[str]:
    if not isinstance(names := entry["names"], list) or len(names) != size:
        raise ValueError(f"names must be a list of {size} strings for size {size}, or be absent.")
    return names
