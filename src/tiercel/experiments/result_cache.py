"""Finished runs on disk, so that a long experiment resumes after a kill. No file is replaced."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tiercel.agent import Agent
from tiercel.experiments.fingerprint import (
    Fingerprint,
    check_files_unchanged,
    compute_fingerprint,
    format_differences,
)
from tiercel.output_files import write_atomically

_FINGERPRINT_FILE_NAME = "fingerprint.json"


def read_result(path: Path) -> Any:
    """Return the JSON value at path, or None if there is no file."""
    try:
        return json.loads(path.read_bytes()) if path.exists() else None
    except ValueError:
        raise DamagedResultError(path) from None


def write_result(path: Path, result: Any) -> bool:
    """Write result as JSON, unless path exists. Return whether it was written."""
    with _reserve_draft(path) as draft:
        write_atomically(draft, json.dumps(result).encode())
        return _publish_draft(draft, path)


def read_fingerprint(path: Path, data: Any) -> Fingerprint:
    """Return the fingerprint in data, which was read from path."""
    try:
        return Fingerprint.from_json(data)
    except LookupError, TypeError, ValueError:
        raise DamagedResultError(path) from None


class DamagedResultError(ValueError):
    def __init__(self, path: Path | str) -> None:
        super().__init__(path)

    def __str__(self) -> str:
        return f"{self.args[0]} is damaged. Delete it and run the command again."


class SingleVersionCache:
    """A directory of results with fixed names, all from one version of Tiercel and of env_id.

    Raises:
        ValueError: The directory holds results from another version, or from an unknown one.
    """

    def __init__(self, directory: Path, env_id: str) -> None:
        self.directory, self._env_id = directory, env_id
        self._fingerprint = compute_fingerprint(env_id)
        self._check_stored_fingerprint()

    def __contains__(self, name: str) -> bool:
        return (self.directory / f"{name}.json").exists()

    def load(self, name: str) -> Any:
        """Return the result in NAME.json, or None."""
        result = read_result(self.directory / f"{name}.json")
        self._check_stored_fingerprint()  # Another command may have filled the directory since.
        return result

    def store(self, name: str, result: Any, agent: Agent | None = None) -> Any:
        """Write NAME.json and NAME.tiercel. Return result, or that of a command that came first."""
        check_files_unchanged(self._env_id, self._fingerprint)
        self._check_stored_fingerprint()
        write_result(self.directory / _FINGERPRINT_FILE_NAME, self._fingerprint.to_json())
        self._check_stored_fingerprint()
        agent_path = self.directory / f"{name}.tiercel"
        with _reserve_draft(agent_path) as draft:
            if agent:
                agent.save(draft)
            if write_result(self.directory / f"{name}.json", result) and agent:
                _publish_draft(draft, agent_path)
        return self.load(name)

    def _check_stored_fingerprint(self) -> None:
        has_results = any(self.directory.glob("*.json")) or any(self.directory.glob("*.tiercel"))
        if not has_results:
            return
        path = self.directory / _FINGERPRINT_FILE_NAME
        if (data := read_result(path)) is None:
            reason = f"it has no {_FINGERPRINT_FILE_NAME}"
        elif differences := self._fingerprint.find_differences(read_fingerprint(path, data), {}):
            reason = f"differences: {format_differences(differences)}"
        else:
            return
        raise ValueError(
            f"{self.directory} holds results from another version of Tiercel or {self._env_id} "
            f"({reason}). Move that directory, or choose another --out."
        )


@contextmanager
def _reserve_draft(path: Path) -> Iterator[Path]:
    """Yield an unused path beside path, and delete any file there afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(8)}.tiercel-draft")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _publish_draft(draft: Path, path: Path) -> bool:
    """Give draft the name path atomically, unless path exists. Return whether it did."""
    try:
        os.link(draft, path)
    except OSError:  # The path exists, or the file system has no hard links.
        if path.exists():
            return False
        draft.rename(path)
    return True
