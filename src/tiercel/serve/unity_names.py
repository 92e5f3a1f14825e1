"""The file that names the features and actions of Unity behaviors. See docs/unity.md."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tiercel.encoding.named_spaces import NamedBox, NamedDiscrete
from tiercel.serve.space_parser import check_names, parse_named_box
from tiercel.text import read_text

_MAX_CHARACTERS = 2**20
_BEHAVIOR_KEYS = ("sensors", "continuous_actions", "discrete_actions")
_SENSOR_KEYS = ("name", "features", "flags", "labels", "optional")


@dataclass(frozen=True)
class SensorNames:
    name: str
    space: NamedBox | None = None


@dataclass(frozen=True)
class BehaviorNames:
    """An empty field keeps the default names."""

    sensors: dict[str, SensorNames] = field(default_factory=dict)
    continuous_actions: list[str] = field(default_factory=list)
    discrete_actions: dict[str, NamedDiscrete] = field(default_factory=dict)


def read_names(path: Path) -> dict[str, BehaviorNames]:
    """Return the names for each behavior in the file."""
    text = read_text(path, _MAX_CHARACTERS)
    try:
        return {name: _parse_behavior(name, table) for name, table in tomllib.loads(text).items()}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a valid names file: {error}") from None


def _parse_behavior(name: str, table: Any) -> BehaviorNames:
    _check_table(table, name, _BEHAVIOR_KEYS)
    sensors = _check_table(table.get("sensors", {}), f"{name}.sensors")
    branches = _check_table(table.get("discrete_actions", {}), f"{name}.discrete_actions")
    return BehaviorNames(
        {key: _parse_sensor(key, entry) for key, entry in sensors.items()},
        check_names(table.get("continuous_actions", []), f"{name}.continuous_actions"),
        {key: _parse_branch(key, names) for key, names in branches.items()},
    )


def _parse_sensor(key: str, table: Any) -> SensorNames:
    _check_table(table, key, _SENSOR_KEYS)
    if not isinstance(name := table.get("name", key), str):
        raise ValueError(f"{key}.name is {name!r:.50}; expected a string.")
    if table.keys() <= {"name"}:
        return SensorNames(name)
    features = check_names(table.get("features"), f"{key}.features")
    return SensorNames(name, parse_named_box(features, table))


def _parse_branch(key: str, names: Any) -> NamedDiscrete:
    if not check_names(names, key):
        raise ValueError(f"{key} is empty; expected a name for each action of the branch.")
    return NamedDiscrete(names)


def _check_table(table: Any, name: str, keys: tuple[str, ...] | None = None) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{name} is {table!r:.50}; expected a table.")
    if unknown := keys and sorted(table.keys() - keys):
        raise ValueError(f"{name} has the key {unknown[0]!r}; expected one of {keys}.")
    return table
