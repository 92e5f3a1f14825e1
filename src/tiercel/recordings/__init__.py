"""Readers of recorded demonstrations. docs/recordings.md describes the formats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Literal

from tiercel.recordings.arrays import is_godot_json, read_arrays, read_minari
from tiercel.recordings.recording import Recording, join
from tiercel.recordings.table_readers import TABLE_READERS
from tiercel.recordings.tables import TableOptions, read_tables
from tiercel.recordings.unity import read_demo

__all__ = ["PAIRINGS", "Recording", "read_recording"]

MAX_FILE_BYTES = 2**31
PAIRINGS = ("auto", "next", "same")

Columns = str | int | Sequence[str | int] | None

_EXTENSIONS = (*TABLE_READERS, ".npz", ".demo")


def read_recording(
    path: str | PathLike[str] | Sequence[str | PathLike[str]],
    action: Columns = None,
    ignore: Columns = (),
    episode: Columns = None,
    agent_id: Columns = None,
    where: Mapping[str, object] | str | Sequence[str] | None = None,
    *,
    keep: Columns = (),
    pairing: str = "auto",
    weight_by_reward: bool = False,
) -> Recording:
    """Read a game log, NumPy arrays, or a recording by Unity, Godot RL Agents or Minari.

    The arguments from action to keep apply to tables. They take column names or numbers from 1.

    Args:
        path: One file, or several from one environment. The extension selects the reader.
        action: The action column or columns. Defaults to "action".
        ignore: Columns to exclude from the features.
        episode: The column that identifies an episode. By default one such as "match_id".
        agent_id: The column that identifies an NPC. By default one such as "npc_id".
        where: Selects rows, as {"role": "guard"}, {"role": ["guard", "medic"]} or "role=guard".
        keep: Columns to use as features although they look like clocks or ids.
        pairing: For a Unity .demo file, the record that holds an observation's action: "next" or
            "same". "auto" is "next" for the new format; for the old format it is inferred from
            the file and reported in `Recording.notices`.
        weight_by_reward: Let `Recording.weights` favor the steps that were followed by reward.
    """
    options = TableOptions(
        action=_list_columns(action),
        ignore=_list_columns(ignore),
        episode=_list_columns(episode),
        agent_id=_list_columns(agent_id),
        keep=_list_columns(keep),
        where=_parse_conditions(where),
    )
    recording = _read_files(path, options, pairing)
    if weight_by_reward and recording.rewards is None:
        raise ValueError(
            "The recording has no rewards. Omit weight_by_reward (--weight-by-reward)."
        )
    return replace(recording, weight_by_reward=weight_by_reward)


def _list_columns(columns: Columns) -> list[str]:
    if isinstance(columns, str | int):
        return [str(columns)]
    return [str(column) for column in (() if columns is None else columns)]


def _parse_conditions(
    where: Mapping[str, object] | str | Sequence[str] | None,
) -> dict[str, Sequence[object]]:
    """Return the accepted values of each column."""
    if isinstance(where, Mapping):
        return {
            str(name): list(value) if isinstance(value, list | tuple | set) else [value]
            for name, value in where.items()
        }
    conditions: dict[str, Sequence[object]] = {}
    for text in _list_columns(where):
        name, separator, value = map(str.strip, text.partition("="))
        if not (name and separator):
            raise ValueError(
                f"where (--where) is {text!r}; expected COLUMN=VALUE, like role=guard."
            )
        conditions[name] = [*conditions.get(name, ()), value]
    return conditions


def _read_files(
    path: str | PathLike[str] | Sequence[str | PathLike[str]], options: TableOptions, pairing: str
) -> Recording:
    if pairing not in PAIRINGS:
        raise ValueError(f"pairing is {pairing!r}; expected 'auto', 'next' or 'same'.")
    paths = [Path(item) for item in ([path] if isinstance(path, str | PathLike) else path)]
    if not paths:
        raise ValueError("path is an empty sequence; expected at least one recording.")
    file_format, *other_formats = map(_detect_format, paths)
    for other_path, other_format in zip(paths[1:], other_formats, strict=True):
        if other_format != file_format:
            raise ValueError(
                f"{paths[0]} has format {file_format!r} and {other_path} has format "
                f"{other_format!r}; expected recordings of one format."
            )
    if pairing != "auto" and file_format != "unity":
        raise ValueError(
            f"pairing is {pairing!r}, but {paths[0]} is not a Unity .demo file. "
            "Omit pairing (--pairing)."
        )
    if file_format == "table":
        return read_tables(paths, options)
    if given := [name for name, value in options._asdict().items() if value]:
        raise ValueError(
            f"{paths[0]} has no columns. Omit {given[0]} (--{given[0].replace('_', '-')}), "
            "which applies only to tables."
        )
    if file_format == "arrays":
        return read_arrays(paths)
    if file_format == "unity":
        return join(paths, [read_demo(demo_path, pairing) for demo_path in paths])
    return join(paths, [read_minari(directory) for directory in paths])


def _detect_format(path: Path) -> Literal["arrays", "minari", "table", "unity"]:
    if path.is_dir():
        return "minari"
    if not path.is_file():
        raise ValueError(f"There is no recording at {path}. Check the path.")
    if (extension := path.suffix.lower()) not in _EXTENSIONS:
        raise ValueError(
            f"{path} has the unsupported extension {extension!r}; "
            f"expected one of {', '.join(_EXTENSIONS)}."
        )
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is larger than {MAX_FILE_BYTES >> 30} GiB. Split the file.")
    if extension == ".demo":
        return "unity"
    if extension == ".npz" or (extension == ".json" and is_godot_json(path)):
        return "arrays"
    return "table"
