"""The reader of Unity ML-Agents .demo files."""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.proto import parse_length_prefixed
from gymnasium import spaces

from tiercel.array_types import Floats
from tiercel.encoding.spaces import Space
from tiercel.encoding.vectors import VectorEncoder
from tiercel.recordings.recording import Recording
from tiercel.recordings.unity_pairing import DemoRecords, has_stale_terminal_actions, infer_pairing
from tiercel.recordings.unity_schema import BrainParameters, Metadata, Record

_BRAIN_PARAMETERS_OFFSET = 33  # Bytes.
_API_VERSIONS = (0, 1)
_NO_STEP_MESSAGE = (
    "The file contains no complete step; expected an observation and the action that followed it."
)


class _ActionSpec(NamedTuple):
    continuous_count: int
    branch_sizes: list[int]


class _ParsedRecord(NamedTuple):
    observation: Floats | None  # None in a done record.
    action: list[float]  # Empty if the record has none.
    reward: float
    done: bool
    agent_id: int
    is_old_format: bool


def read_demo(path: Path, pairing: str = "auto") -> Recording:
    """Read a .demo file, concatenating each record's sensors into one observation.

    Args:
        pairing: "next" takes an observation's action from the agent's next record, and "same" from
            the observation's own record. "auto" is "next" for the new format, and is inferred
            from the records for the old format.
    """
    try:
        return _read_demo(path, pairing)
    except DecodeError, OverflowError:
        raise ValueError(f"{path} is corrupt or is not a Unity recording.") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_demo(path: Path, pairing: str) -> Recording:
    file = io.BytesIO(path.read_bytes())
    metadata = _read_message(Metadata, file)
    file.seek(_BRAIN_PARAMETERS_OFFSET)
    brain_parameters = _read_message(BrainParameters, file)
    if metadata is None or brain_parameters is None or metadata.api_version not in _API_VERSIONS:
        raise DecodeError
    action_spec = _parse_action_spec(brain_parameters)
    parsed_records, dropped_count = _read_records(file, metadata.record_count)
    records = _stack_records(parsed_records, action_spec)

    is_old_format = any(record.is_old_format for record in parsed_records)
    notices = []
    if pairing == "auto" and is_old_format:
        pairing, reason = infer_pairing(records)
        alternative = "same" if pairing == "next" else "next"
        notices.append(
            f"{path} has the old .demo format. Each observation is paired with the action of the "
            f"{pairing} record, because {reason}. To override, pass --pairing {alternative} "
            f'(pairing="{alternative}" in Python).'
        )
    action_offset = 0 if pairing == "same" else 1

    # Index t of these arrays describes the step that starts at observation t.
    rewards = np.where(records.has_successor, np.roll(records.rewards, -1), np.float32(0))
    is_example = ~records.dones & np.roll(records.has_action, -action_offset)
    if action_offset:
        is_example &= records.has_successor
        if is_old_format and has_stale_terminal_actions(records):
            is_terminal = records.has_successor & np.roll(records.dones, -1)
            is_example &= ~is_terminal
            precedes_terminal = records.has_successor & np.roll(is_terminal, -1)
            rewards[precedes_terminal] += np.roll(rewards, -1)[precedes_terminal]
            notices.append(
                f"{path} appears to lack the last action of {is_terminal.sum():,} episodes: every "
                "done record repeats the previous action. Those steps are omitted, and their "
                "rewards are added to the preceding steps."
            )
    indices = np.flatnonzero(is_example)
    if not indices.size:
        raise ValueError(_NO_STEP_MESSAGE)
    episode_indices = np.r_[0, np.cumsum(~records.has_successor)][indices]
    action_space, actions = _decode_actions(records.actions[indices + action_offset], action_spec)
    return Recording(
        observations=records.observations[indices],
        actions=actions,
        observation_space=spaces.Box(-np.inf, np.inf, records.observations.shape[1:]),
        action_space=action_space,
        dropped=dropped_count,
        rewards=rewards[indices],
        ends=np.r_[np.diff(episode_indices) > 0, True],
        notices=tuple(notices),
    )


def _read_message(message_class: Any, file: io.BytesIO) -> Any:
    """Return the next length-prefixed message, or None if the file ends before the message does."""
    try:
        return parse_length_prefixed(message_class, file)
    except DecodeError, ValueError:
        if file.read(1):
            raise DecodeError from None
        return None


def _read_records(file: io.BytesIO, expected_count: int) -> tuple[list[_ParsedRecord], int]:
    """Return the complete records, and the number lost to truncation.

    Unused bytes may follow the last record. Unity writes `expected_count` when it closes the file,
    so it is 0 after a crash.
    """
    records: list[_ParsedRecord] = []
    while len(records) < (expected_count or math.inf):
        start_offset = file.tell()
        if (message := _read_message(Record, file)) is None:
            return records, max(expected_count - len(records), int(file.tell() > start_offset))
        if not message.HasField("agent_info"):
            raise DecodeError
        agent_info = message.agent_info
        action = [*message.action.continuous, *message.action.discrete]
        deprecated_action = list(message.action.deprecated_values)
        records.append(
            _ParsedRecord(
                observation=None if agent_info.done else _concatenate_sensors(agent_info),
                action=action or deprecated_action,
                reward=agent_info.reward,
                done=agent_info.done,
                agent_id=agent_info.agent_id,
                is_old_format=bool(deprecated_action and not action),
            )
        )
    return records, 0


def _parse_action_spec(brain_parameters: Any) -> _ActionSpec:
    continuous_count = brain_parameters.action_spec.continuous_count
    branch_sizes = list(brain_parameters.action_spec.branch_sizes)
    if not continuous_count and not branch_sizes:
        if brain_parameters.deprecated_is_continuous:
            continuous_count = sum(brain_parameters.deprecated_action_sizes)
        else:
            branch_sizes = list(brain_parameters.deprecated_action_sizes)
    if continuous_count < 0 or min(branch_sizes, default=1) < 1:
        raise DecodeError
    return _ActionSpec(continuous_count, branch_sizes)


def _concatenate_sensors(agent_info: Any) -> Floats:
    if any(sensor.compression_type for sensor in agent_info.observations):
        raise ValueError("The file contains camera images; expected vector or ray sensors only.")
    if not agent_info.observations:
        raise ValueError("A record has no sensor data. Record with a current version of ML-Agents.")
    return np.concatenate(
        [np.array(sensor.float_data.data, np.float32) for sensor in agent_info.observations]
    )


def _stack_records(records: list[_ParsedRecord], action_spec: _ActionSpec) -> DemoRecords:
    """Validate the records and group them by agent id, in order of first appearance.

    A writer may receive several agents' records. ML-Agents 0.14 writes no done record, and a new
    id is its only sign of a new episode.
    """
    feature_counts = {len(row.observation) for row in records if row.observation is not None}
    action_widths = {len(record.action) for record in records if record.action}
    if not feature_counts or not action_widths:
        raise ValueError(_NO_STEP_MESSAGE)
    action_width = action_spec.continuous_count + len(action_spec.branch_sizes)
    rewards = np.array([record.reward for record in records], np.float32)
    if len(feature_counts) > 1 or action_widths != {action_width} or not np.isfinite(rewards).all():
        raise DecodeError

    # Validation precedes reordering, so that the row in an error message is the record's index.
    observation_space = spaces.Box(-np.inf, np.inf, (feature_counts.pop(),))
    encoder = VectorEncoder(observation_space, "observation", "obs")
    zeros = np.zeros(observation_space.shape, np.float32)
    observations = encoder.encode_batch(
        [zeros if record.observation is None else record.observation for record in records]
    )
    actions = np.array([record.action or [0] * action_width for record in records], np.float32)
    for _, space, values in _split_actions(actions, action_spec):
        VectorEncoder(space, "action", "action").encode_batch(values)

    first_indices: dict[int, int] = {}
    agent_keys = np.array(
        [first_indices.setdefault(record.agent_id, index) for index, record in enumerate(records)]
    )
    order = np.argsort(agent_keys, kind="stable")
    dones = np.array([record.done for record in records])[order]
    return DemoRecords(
        observations=observations[order],
        actions=actions[order],
        has_action=np.array([bool(record.action) for record in records])[order],
        rewards=rewards[order],
        dones=dones,
        has_successor=np.r_[np.diff(agent_keys[order]) == 0, False] & ~dones,
        continuous_count=action_spec.continuous_count,
    )


def _split_actions(rows: Floats, action_spec: _ActionSpec) -> Iterator[tuple[str, Space, Floats]]:
    """Yield the name, space and values of the continuous part and of the discrete part."""
    continuous_count, branch_sizes = action_spec
    if continuous_count:
        # A keyboard heuristic may exceed the [-1, 1] to which ML-Agents clips its own policies.
        values = rows[:, :continuous_count]
        bounds = np.nan_to_num(np.abs(values).max(axis=0), posinf=1).clip(min=1)
        yield "continuous", spaces.Box(-bounds, bounds), values
    if len(branch_sizes) == 1:
        yield "discrete", spaces.Discrete(branch_sizes[0]), rows[:, continuous_count]
    elif branch_sizes:
        yield "discrete", spaces.MultiDiscrete(branch_sizes), rows[:, continuous_count:]


def _decode_actions(rows: Floats, action_spec: _ActionSpec) -> tuple[Space, Any]:
    """Return the action space, and the rows as elements of it."""
    subspaces, arrays = {}, {}
    for name, space, values in _split_actions(rows, action_spec):
        subspaces[name], arrays[name] = space, values.astype(space.dtype)
    if len(subspaces) == 1:
        [name] = subspaces
        return subspaces[name], arrays[name]
    actions = [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]
    return spaces.Dict(subspaces), actions
