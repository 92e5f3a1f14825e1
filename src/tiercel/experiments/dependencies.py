"""Tracing the files that an environment reads, and hashing what a result depends on.

A dependency has a name that is valid on any machine: "Tiercel", "Python", "package NAME" or
"file PATH". PATH is relative to the working directory if it starts with "./". Otherwise it is
absolute, or relative to an entry of sys.path.
"""

import hashlib
import json
import os
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from importlib import metadata
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

type Digests = dict[str, str]  # Dependency name -> content hash or version.

TIERCEL, PYTHON, PACKAGE_PREFIX, FILE_PREFIX = "Tiercel", "Python", "package ", "file "
TIERCEL_DIRECTORY = Path(os.path.normpath(__file__)).parents[1]

MISSING = "missing"  # The digest of a file or package that does not exist.

_SITE_DIRECTORY_NAMES = {"site-packages", "dist-packages"}
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_PSEUDO_FILESYSTEMS = Path("/dev"), Path("/proc"), Path("/sys")
_IGNORED_SUFFIXES = {".nbi", ".nbc", ".dist-info", ".egg-info"}  # Numba's cache; package metadata.
_WRITE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_AUDIT_EVENTS = frozenset({"open", "import", "os.rename", "ctypes.dlopen", "sqlite3.connect"})

_active_tracer: ContextVar[FileTracer | None] = ContextVar("active_tracer", default=None)


def hash_json(value: Any) -> str:
    """Return a short hash of a JSON value that does not depend on the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def compute_digest(name: str) -> str:
    """Return the current content hash or version of a dependency on this machine."""
    if name == TIERCEL:
        sources = {
            path.relative_to(TIERCEL_DIRECTORY).as_posix(): _hash_file(path)
            for path in TIERCEL_DIRECTORY.rglob("*.py")
        }
        return hash_json(sources)
    if name == PYTHON:
        return sysconfig.get_python_version()
    if name.startswith(PACKAGE_PREFIX):
        return _get_package_version(name.removeprefix(PACKAGE_PREFIX))
    return _hash_file(resolve_file_name(name))


def get_file_name(path: Path) -> str:
    """Return the dependency name of a file."""
    if not path.is_absolute():
        return f"{FILE_PREFIX}./{path.as_posix()}"
    if relative_path := _make_relative_to_import_path(path):
        name = FILE_PREFIX + relative_path.as_posix()
        if resolve_file_name(name).resolve() == path.resolve():  # No earlier entry shadows it.
            return name
    return FILE_PREFIX + path.as_posix()


def resolve_file_name(name: str) -> Path:
    """Return the path on this machine of a dependency that get_file_name named."""
    path = name.removeprefix(FILE_PREFIX)
    if path.startswith("./"):
        return Path(path).absolute()
    candidates = [Path(entry, path).absolute() for entry in sys.path]
    return next(filter(os.path.exists, candidates), candidates[0])


class FileTracer:
    """Records the files that Python code opens, imports or loads, through an audit hook (PEP 578).

    Attributes:
        output_files: Names of the files that the traced code writes. They are not dependencies.
    """

    def __init__(self, output_files: Iterable[str] = ()) -> None:
        self.output_files = set(output_files)
        self._digests: Digests = {}  # As of the first read of each file.
        self._installed_files: dict[Path, str] = {}  # Path in site-packages -> top-level module.
        self._top_level_modules: set[str] = set()

    @contextmanager
    def trace(self) -> Iterator[None]:
        """Record the file accesses of the current thread."""
        _install_audit_hook()
        token = _active_tracer.set(self)
        try:
            yield
        finally:
            _active_tracer.reset(token)

    def record_read(self, path: Path) -> None:
        if path.suffix == ".pyc":
            with suppress(ValueError):  # Bytecode without a source file is hashed itself.
                path = Path(source_from_cache(str(path)))
        is_installed = not _SITE_DIRECTORY_NAMES.isdisjoint(path.parts)
        if _is_ignored(path) or (path.is_relative_to(_STANDARD_LIBRARY) and not is_installed):
            return
        relative_path = _make_relative_to_import_path(path)
        module_name = relative_path.parts[0].partition(".")[0] if relative_path else ""
        self._top_level_modules.add(module_name)
        if is_installed:
            self._installed_files[path] = module_name
        elif path.parent.name.lstrip(".") != "matplotlib":  # Its font cache is machine-specific.
            self._digests.setdefault(get_file_name(path), _hash_file(path))

    def mark_modified_files_as_outputs(self) -> None:
        """Detect writes that raise no audit event, such as SQLite's."""
        self.output_files.update(
            name
            for name, digest in self._digests.items()
            if not name.endswith(".py") and compute_digest(name) != digest
        )

    def mark_deleted_files_as_outputs(self) -> None:
        """Detect temporary files that native code or another process created."""
        self.output_files.update(
            name
            for name, digest in self._digests.copy().items()
            if digest != MISSING and compute_digest(name) == MISSING
        )

    def list_unversioned_modules(self) -> set[str]:
        """Return the top-level modules read from site-packages that no distribution owns."""
        return set(self._installed_files.values()) - _find_distributions().keys()

    def get_file_digests(self, env_packages: Collection[str]) -> Digests:
        """Return the hashes of the files read. In site-packages, only env_packages are hashed."""
        installed = {
            get_file_name(path): _hash_file(path)
            for path, module_name in self._installed_files.copy().items()
            if module_name in env_packages
        }
        digests = installed | self._digests
        return {name: digests[name] for name in digests.keys() - self.output_files}

    def get_package_versions(self) -> Digests:
        """Return the versions of the distributions that own the files read."""
        return {
            PACKAGE_PREFIX + name: _get_package_version(name)
            for module_name in self._top_level_modules
            for name in _find_distributions().get(module_name, ())
        }


@cache
def _find_distributions() -> Mapping[str, list[str]]:
    return metadata.packages_distributions()


@cache
def _install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)  # A hook cannot be removed, so one serves all tracers.


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _AUDIT_EVENTS or not (tracer := _active_tracer.get()):
        return
    target = arguments[1] if event in ("import", "os.rename") else arguments[0]
    if not isinstance(target, str | bytes | os.PathLike):  # A file descriptor, or None.
        return
    path = Path(os.path.normpath(os.fsdecode(target)))
    token = _active_tracer.set(None)  # Hashing a file opens it.
    try:
        if event == "os.rename" or (event == "open" and arguments[2] & _WRITE_FLAGS):
            if not _is_ignored(path) and path.parent.name != "__pycache__":
                tracer.output_files.add(get_file_name(path))
        else:
            tracer.record_read(path)
    finally:
        _active_tracer.reset(token)


def _is_ignored(path: Path) -> bool:
    return not _IGNORED_SUFFIXES.isdisjoint((path.suffix, path.parent.suffix)) or any(
        map(path.is_relative_to, (TIERCEL_DIRECTORY, *_PSEUDO_FILESYSTEMS))
    )


def _make_relative_to_import_path(path: Path) -> Path | None:
    """Return path relative to the deepest entry of sys.path that contains it, if any does."""
    roots = {Path(os.path.normpath(Path(entry).absolute())) for entry in sys.path}
    return next((path.relative_to(parent) for parent in path.parents if parent in roots), None)


def _get_package_version(name: str) -> str:
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return MISSING
    if name == "tiercel" or distribution.read_text("direct_url.json") is None:
        return distribution.version
    # `pip install .` installs new content under the same version. RECORD lists each file's hash.
    records = (distribution.read_text("RECORD") or "").splitlines()
    contents = [
        line
        for line in records
        if "sha256=" in line and not line.startswith("..") and ".dist-info/" not in line
    ]
    return f"{distribution.version} {hash_json(sorted(contents))}"


def _hash_file(path: Path) -> str:
    try:
        if not path.is_file():
            return MISSING
        status = path.stat()
        return _hash_content(
            path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns
        )
    except OSError:
        return MISSING


@lru_cache(maxsize=2**16)
def _hash_content(path: Path, *_cache_key: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]
