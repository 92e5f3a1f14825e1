"""Converts between one Unity behavior's messages and the elements of its spaces."""

import math
from itertools import accumulate
from typing import Any

import numpy as np
from gymnasium import spaces

from tiercel.encoding.actions import MAX_ACTION_COUNT
from tiercel.encoding.spaces import Space
from tiercel.encoding.vectors import MAX_COLUMNS
from tiercel.serve.space_parser import check_size
from tiercel.serve.unity_names import BehaviorNames, SensorNames

_MAX_SENSORS = 256


class Behavior:
    """A single sensor is the observation, and several are a Dict in Unity's order.

    Without names, the action space is that of the behavior's .demo files.

    Args:
        action_spec: Its ActionSpec message.
        first_info: An AgentInfo message, which has the shapes of the sensors.
    """

    def __init__(self, action_spec: Any, first_info: Any, names: BehaviorNames) -> None:
        sensors = first_info.observations
        check_size(len(sensors), _MAX_SENSORS, "The number of sensors")
        shapes = {
            sensor.name or f"obs_{index}": _read_shape(sensor)
            for index, sensor in enumerate(sensors)
        }
        if len(shapes) < len(sensors):
            raise ValueError("Two sensors have the same name. Give each its own.")
        self._sensor_sizes = list(map(math.prod, shapes.values()))
        check_size(sum(self._sensor_sizes), MAX_COLUMNS, "The total size of the sensors")
        self._sensor_spaces = _create_sensor_spaces(shapes, names.sensors)
        self.observation_space = _join_spaces(self._sensor_spaces, keeps_key=False)

        continuous_count, branch_sizes = action_spec.continuous_count, action_spec.branch_sizes
        if not 0 < continuous_count + len(branch_sizes) <= MAX_ACTION_COUNT or continuous_count < 0:
            raise ValueError(
                f"It has {continuous_count} continuous actions and {len(branch_sizes)} discrete "
                f"branches; expected 1 to {MAX_ACTION_COUNT:,} in all, from ML-Agents 1.7 or later."
            )
        sizes = [check_size(size, MAX_ACTION_COUNT, "A branch size") for size in branch_sizes]
        self._mask_size = sum(sizes)
        self._continuous = _create_continuous_spaces(continuous_count, names)
        self._discrete = _create_discrete_spaces(sizes, names)
        if shared := self._continuous.keys() & self._discrete.keys():
            raise ValueError(f"The names file has two actions called {shared.pop()!r}.")
        keeps_key = bool(names.continuous_actions or names.discrete_actions)
        self.action_space = _join_spaces(self._continuous | self._discrete, keeps_key)
        self._mask_offsets = list(accumulate(sizes))[:-1] if names.discrete_actions else []
        sensor_list = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
        self.description = (
            f"sensors {sensor_list}; {continuous_count} continuous actions; branch sizes {sizes}"
        )

    def read_observation(self, info: Any) -> Any:
        values = [sensor.float_data.data for sensor in info.observations]
        if (sizes := list(map(len, values))) != self._sensor_sizes:
            raise ValueError(
                f"An agent's sensors have {sizes!s:.80} values; expected {self._sensor_sizes}."
            )
        parts = {
            key: np.fromiter(part, np.float32, len(part)).reshape(space.shape or ())
            for (key, space), part in zip(self._sensor_spaces.items(), values, strict=True)
        }
        return parts if len(parts) > 1 else parts.popitem()[1]

    def read_mask(self, info: Any) -> Any:
        """Return the mask in Tiercel's convention, in which true means allowed, or None."""
        if not (size := len(info.action_mask)):
            return None
        if size != self._mask_size:
            raise ValueError(f"An action mask has {size} flags; expected {self._mask_size}.")
        is_allowed = ~np.fromiter(info.action_mask, bool, size)
        if not isinstance(self.action_space, spaces.Dict):
            return is_allowed
        return dict(zip(self._discrete, np.split(is_allowed, self._mask_offsets), strict=True))

    def write_action(self, action: Any, message: Any) -> None:
        """Fill an AgentAction message."""
        is_dict = isinstance(self.action_space, spaces.Dict)
        for keys, values in (
            (self._continuous, message.continuous),
            (self._discrete, message.discrete),
        ):
            for key in keys:
                values.extend(np.ravel(action[key] if is_dict else action).tolist())


def _read_shape(sensor: Any) -> tuple[int, ...]:
    if sensor.compression_type or len(sensor.shape) > 2:
        raise ValueError(
            f"The sensor {sensor.name!r:.80} is a camera or another image, and rules over pixels "
            "mean nothing. Replace it by vector observations or a RayPerceptionSensor."
        )
    check_size(len(sensor.shape), 2, f"The number of dimensions of the sensor {sensor.name!r:.80}")
    return tuple(check_size(size, MAX_COLUMNS, "A sensor's size") for size in sensor.shape)


def _create_sensor_spaces(
    shapes: dict[str, tuple[int, ...]], names: dict[str, SensorNames]
) -> dict[str, Space]:
    if unknown := sorted(names.keys() - shapes.keys()):
        raise ValueError(f"The names file has the sensor {unknown[0]!r}; expected {list(shapes)}.")
    parts: dict[str, Space] = {}
    for key, shape in shapes.items():
        entry = names.get(key, SensorNames(key))
        if entry.space is not None and entry.space.shape != shape:
            raise ValueError(
                f"The names file has {len(entry.space.names)} features for {key}, whose shape is "
                f"{list(shape)}; expected a name for each entry of a one-dimensional sensor."
            )
        if entry.name in parts:
            raise ValueError(f"The names file has two sensors called {entry.name!r}.")
        unnamed = spaces.Box(-np.inf, np.inf, shape)
        parts[entry.name] = unnamed if entry.space is None else entry.space
    return parts


def _create_continuous_spaces(count: int, names: BehaviorNames) -> dict[str, Space]:
    if not (keys := names.continuous_actions):
        return {"continuous": spaces.Box(-1, 1, (count,))} if count else {}
    if len(keys) != count:
        raise ValueError(f"The names file has {len(keys)} continuous_actions; expected {count}.")
    return {key: spaces.Box(-1, 1, (1,)) for key in keys}


def _create_discrete_spaces(sizes: list[int], names: BehaviorNames) -> dict[str, Space]:
    if branches := names.discrete_actions:
        if (named_sizes := [int(branch.n) for branch in branches.values()]) != sizes:
            raise ValueError(
                f"The names file has discrete_actions of sizes {named_sizes}; expected {sizes}."
            )
        return dict(branches)
    if len(sizes) > 1:
        return {"discrete": spaces.MultiDiscrete(sizes)}
    return {"discrete": spaces.Discrete(sizes[0])} if sizes else {}


def _join_spaces(parts: dict[str, Space], keeps_key: bool) -> Space:
    if len(parts) > 1 or keeps_key:
        return spaces.Dict(list(parts.items()))
    return next(iter(parts.values()))
