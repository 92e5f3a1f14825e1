"""Writing files without losing data."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class OutputConflictError(FileExistsError):
    """Another process wrote a command's output file while the command ran."""


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file in one step, so that a failure leaves the old one intact."""
    with _write_draft(path, content) as draft:
        draft.replace(path.resolve())


class OutputFile:
    """A command's output. Create it before any work is done, as that validates the path.

    Args:
        force: Whether an existing file may be replaced.
        inputs: The command's input files and directories, which are never replaced.
        option: The flag that error messages name.
        resume: Whether the existing file is an earlier output of this run, and may be updated.
    """

    def __init__(
        self,
        path: Path,
        force: bool = False,
        inputs: Iterable[Path | None] = (),
        option: str = "--out",
        *,
        resume: bool = False,
    ) -> None:
        self.path, self.option, self._force = path, option, force
        if path.exists() and not path.is_file():
            kind = "a directory" if path.is_dir() else "not a regular file"
            raise ValueError(f"{path} is {kind}. Set {option} to the name of a file.")
        if not os.access(path.resolve().parent, os.W_OK | os.X_OK):
            raise ValueError(
                f"The directory {path.parent} is missing or read-only. Choose another {option}."
            )
        for source in filter(None, inputs):
            is_inside = path.exists() and source.resolve() in path.resolve().parents
            if is_inside or is_same_file(path, source):
                raise ValueError(
                    f"The output {path} would replace the input {source}. Choose another {option}."
                )
        if path.exists() and not (force or resume):
            raise ValueError(
                f"{path} already exists. Choose another {option}, or add --force to replace it."
            )
        self._signature = _get_signature(path)

    def write(self, content: bytes) -> None:
        """Publish content atomically. It can be called repeatedly.

        Raises:
            OutputConflictError: Another process wrote the file meanwhile. That file is kept, and
                the message names the new file that holds content.
        """
        with _write_draft(self.path, content) as draft:
            signature = _get_signature(draft)
            if self._claim_path():
                draft.replace(self.path.resolve())
                self._signature = signature
                return
            rescued = self.path.with_stem(f"{self.path.stem}-{secrets.token_hex(4)}")
            shutil.move(draft, rescued)
        raise OutputConflictError(
            f"Another process wrote {self.path} while this command ran, so it was not replaced. "
            f"This command's output is in {rescued}."
        )

    def append(self, content: bytes) -> None:
        """Add content to the file that `write` published."""
        if _get_signature(self.path) != self._signature:
            raise OutputConflictError(f"Another process changed {self.path}, so it was left alone.")
        with self.path.open("ab") as file:
            file.write(content)
        self._signature = _get_signature(self.path)

    def _claim_path(self) -> bool:
        if self._force or (self._signature and self._signature == _get_signature(self.path)):
            return True
        try:
            self.path.resolve().touch(exist_ok=False)  # Of two racing processes, one succeeds.
        except FileExistsError:
            return False
        return True


def is_same_file(first: Path, second: Path) -> bool:
    """Return whether two paths, which need not exist, lead to one file."""
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _get_signature(path: Path) -> tuple[int, int, int] | None:
    """Return values that change when the file is replaced or edited, or None if it is absent."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def _write_draft(path: Path, content: bytes) -> Iterator[Path]:
    """Yield a flushed temporary file beside path, with the permissions of any file at path."""
    draft = path.resolve().with_name(f".{secrets.token_hex(8)}.tiercel-draft")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        yield draft
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)
