"""The agent file: safetensors arrays with a JSON header. docs/files.md describes it."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from tiercel.array_types import StateDict

FORMAT_VERSION = 5


class DamagedFileError(ValueError):
    """A file that cannot be opened as an agent."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"{path} is damaged or is not a Tiercel agent file ({cause}). "
            "Restore it from a backup, or train it again."
        )

    def __reduce__(self) -> tuple[type[ValueError], tuple[Any, ...]]:
        return ValueError, self.args


class InvalidStateError(ValueError):
    """An agent whose state could not be loaded again, so that it must not be saved."""


def serialize_agent_file(header: dict[str, Any], state: StateDict) -> bytes:
    tensors = {key: np.ascontiguousarray(array) for key, array in state.items()}
    text = json.dumps({"format_version": FORMAT_VERSION, **header})
    # One metadata entry, as safetensors writes several in an order that varies between runs.
    metadata = {"tiercel": f"{_compute_checksum(text, tensors):08x}{text}"}
    return safetensors.numpy.save(tensors, metadata)


def read_agent_file(path: Path) -> tuple[dict[str, Any], StateDict]:
    if not path.is_file():
        raise ValueError(f"There is no agent file at {path}. `tiercel train` makes one.")
    try:
        with safe_open(path, "numpy") as file:
            entry = (file.metadata() or {})["tiercel"]
            state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        checksum, text = entry[:8], entry[8:]
        if checksum != f"{_compute_checksum(text, state):08x}":
            raise ValueError("checksum mismatch")
        header = json.loads(text)
        is_newer = header["format_version"] > FORMAT_VERSION
        if not is_newer and header["format_version"] not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"format_version is {header['format_version']}")
    except (
        SafetensorError,
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise DamagedFileError(path, error) from None
    if is_newer:
        raise ValueError(f"{path} was saved by a newer Tiercel. Upgrade Tiercel to open it.")
    return header, state


def _compute_checksum(text: str, state: StateDict) -> int:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(state.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.data, checksum)
    return checksum
