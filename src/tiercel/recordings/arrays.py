"""Readers of arrays without column names: NumPy .npz, Godot RL Agents JSON and Minari data sets."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from tiercel.array_types import Bools, Floats
from tiercel.encoding.vectors import VectorEncoder
from tiercel.extras import import_extra
from tiercel.recordings.action_spaces import infer_action_space
from tiercel.recordings.recording import Recording
from tiercel.recordings.table_readers import load_json
from tiercel.text import open_text

MAX_UNCOMPRESSED_BYTES = 2**31

# Keys of an .npz archive. Of an array's aliases, the first that is present is used.
_ARRAY_ALIASES = {
    "observations": ("observations", "obs", "states"),
    "actions": ("actions", "acts", "action"),
    "rewards": ("rewards", "rews", "reward"),
}
_EPISODE_END_KEYS = (
    "dones",
    "done",
    "terminals",
    "terminations",
    "terminated",
    "truncations",
    "truncated",
    "timeouts",
)
_EPISODE_START_KEY = "episode_starts"  # As Stable-Baselines writes it.


class _Trajectory(NamedTuple):
    """Consecutive steps. `observations` may include the one that follows the last action."""

    observations: NDArray[Any]
    actions: NDArray[Any]
    rewards: NDArray[Any] | None = None
    ends: Bools | None = None


def is_godot_json(path: Path) -> bool:
    """Return whether a JSON file is a list of lists (Godot episodes), not a list of row objects."""
    with open_text(path) as file:
        return bool(re.match(r"\s*\[\s*\[", file.read(1000)))


def read_arrays(paths: Sequence[Path]) -> Recording:
    """Read and concatenate .npz archives and Godot RL Agents JSON files."""
    trajectories: list[_Trajectory] = []
    for path in paths:
        read_trajectories = _read_npz if path.suffix.lower() == ".npz" else _read_godot_json
        for location, trajectory in read_trajectories(path):
            try:
                trajectories.append(_normalize_trajectory(trajectory))
                _check_widths(trajectories[-1], trajectories[0])
            except (ValueError, TypeError, OverflowError) as error:
                raise ValueError(f"{location}: {error}") from None
    if not trajectories:
        raise ValueError(f"{paths[0]} contains no complete step; expected at least one action.")
    observations, actions, rewards, ends = zip(*trajectories, strict=True)
    action_rows = np.concatenate(actions)
    action_space = infer_action_space(action_rows)
    return Recording(
        np.concatenate(observations),
        action_rows.astype(action_space.dtype).reshape(-1, *action_space.shape or ()),
        spaces.Box(-np.inf, np.inf, observations[0].shape[1:]),
        action_space,
        rewards=None if any(array is None for array in rewards) else np.concatenate(rewards),
        ends=np.concatenate(ends),
    )


def read_minari(directory: Path) -> Recording:
    """Read a Minari data set. Elements of a Dict or Tuple space are returned as flat rows."""
    data_directory = directory / "data" if (directory / "data").is_dir() else directory
    if not (data_directory / "metadata.json").is_file():
        raise ValueError(
            f"{directory} is a directory without metadata.json; expected a Minari data set. "
            "For other formats, pass the paths of the files."
        )
    minari = import_extra("minari", "minari")
    trajectories = []
    try:
        dataset = minari.MinariDataset(data_directory)
        observation_encoder = VectorEncoder(dataset.observation_space, "observation", "obs")
        action_encoder = VectorEncoder(dataset.action_space, "action", "action")
        for episode in dataset.iterate_episodes():
            trajectory = _Trajectory(
                observation_encoder.encode_batch(_unbatch_tuple(episode.observations)),
                action_encoder.encode_batch(_unbatch_tuple(episode.actions)),
                episode.rewards,
            )
            trajectories.append(_normalize_trajectory(trajectory))
        observations, actions, rewards, ends = map(np.concatenate, zip(*trajectories, strict=True))
    except (ValueError, LookupError, OSError, AssertionError) as error:
        raise ValueError(f"{directory} cannot be read as a Minari data set: {error}") from None
    if isinstance(dataset.action_space, spaces.Discrete):
        actions = actions[:, 0].astype(np.int64)
    return Recording(
        observations,
        actions,
        dataset.observation_space,
        dataset.action_space,
        rewards=rewards,
        ends=ends,
    )


def _unbatch_tuple(values: Any) -> Any:
    """Convert a tuple of per-step arrays to a list of tuples. Return other values unchanged."""
    return list(zip(*values, strict=True)) if isinstance(values, tuple) else values


def _normalize_trajectory(trajectory: _Trajectory) -> _Trajectory:
    """Validate a trajectory and return it as float32 rows, with one observation per action."""
    step_count = len(trajectory.actions)
    if len(trajectory.observations) not in (step_count, step_count + 1) or not step_count:
        raise ValueError(
            f"Found {len(trajectory.observations)} observations for {step_count} actions; "
            "expected at least one action, and as many observations or one more."
        )
    observations = _encode_rows(trajectory.observations[:step_count], "observation", "obs")
    actions = _encode_rows(trajectory.actions, "action", "action")
    rewards = None
    if trajectory.rewards is not None:
        rewards = np.asarray(trajectory.rewards, np.float32).ravel()
        if rewards.size != step_count:
            raise ValueError(
                f"rewards has {rewards.size} values; expected {step_count}, one per action."
            )
        if (invalid_indices := np.flatnonzero(~np.isfinite(rewards))).size:
            index = invalid_indices[0]
            raise ValueError(f"rewards[{index}] is {rewards[index]}; expected a finite number.")
    ends = np.zeros(step_count, bool) if trajectory.ends is None else trajectory.ends.copy()
    ends[-1] = True
    return _Trajectory(observations, actions, rewards, ends)


def _encode_rows(values: NDArray[Any], role: str, default_name: str) -> Floats:
    space = spaces.Box(-np.inf, np.inf, np.shape(values[0]) or (1,))
    return VectorEncoder(space, role, default_name).encode_batch(values)


def _check_widths(trajectory: _Trajectory, first_trajectory: _Trajectory) -> None:
    for role, rows, first_rows in (
        ("observation", trajectory.observations, first_trajectory.observations),
        ("action", trajectory.actions, first_trajectory.actions),
    ):
        if rows.shape[1] != first_rows.shape[1]:
            raise ValueError(
                f"Each {role} has {rows.shape[1]} values; expected {first_rows.shape[1]}, as in "
                "the first episode. Pass recordings of one environment."
            )


def _read_godot_json(path: Path) -> Iterator[tuple[str, _Trajectory]]:
    """Yield each episode with its location. The plugin records an action after its observation."""
    for episode_number, episode in enumerate(load_json(path), 1):
        location = f"{path}, episode {episode_number}"
        match episode:
            case [list() as observations, list() as actions, *_]:
                if actions:
                    yield location, _Trajectory(observations, actions)  # type: ignore[arg-type]
            case _:
                raise ValueError(f"{location} must be [observations, actions].")


def _read_npz(path: Path) -> Iterator[tuple[str, _Trajectory]]:
    """Yield the archive's one trajectory with its location."""
    try:
        with zipfile.ZipFile(path) as zip_file, np.load(path) as archive:
            if sum(entry.file_size for entry in zip_file.infolist()) > MAX_UNCOMPRESSED_BYTES:
                raise ValueError(
                    f"its uncompressed size exceeds {MAX_UNCOMPRESSED_BYTES >> 30} GiB"
                )
            arrays = {
                name: np.atleast_1d(archive[alias])
                for name, aliases in _ARRAY_ALIASES.items()
                for alias in reversed(aliases)
                if alias in archive
            }
            episode_flags = {
                key: np.ravel(archive[key])
                for key in (*_EPISODE_END_KEYS, _EPISODE_START_KEY)
                if key in archive
            }
            keys = list(archive)
    except (
        ValueError,
        EOFError,
        OSError,
        MemoryError,
        RuntimeError,
        TokenError,
        SyntaxError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"{path} is not an archive of plain NumPy arrays ({error}).") from None
    if not {"observations", "actions"} <= arrays.keys():
        raise ValueError(f"{path} has the keys {keys}; expected 'observations' and 'actions'.")
    ends = _combine_episode_flags(episode_flags, len(arrays["actions"]), path)
    yield str(path), _Trajectory(**arrays, ends=ends)


def _combine_episode_flags(
    episode_flags: dict[str, NDArray[Any]], step_count: int, path: Path
) -> Bools:
    """Return whether each step is the last of an episode according to any of the arrays."""
    ends = np.zeros(step_count, bool)
    for key, flags in episode_flags.items():
        if flags.size != step_count or flags.dtype.kind not in "biuf":
            raise ValueError(
                f"{path}: {key} has {flags.size} values of type {flags.dtype}; "
                f"expected {step_count} Booleans, one per action."
            )
        ends |= (np.roll(flags, -1) if key == _EPISODE_START_KEY else flags) != 0
    return ends
