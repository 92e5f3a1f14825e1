"""Identifying the versions of Tiercel and of an environment that produced a result.

Run as a module, it writes the fingerprint of the environment argv[1] to the file argv[2].
"""

import hashlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import Wrapper
from gymnasium.spaces import Discrete

from tiercel.experiments.dependencies import (
    FILE_PREFIX,
    MISSING,
    PACKAGE_PREFIX,
    PYTHON,
    TIERCEL,
    Digests,
    FileTracer,
    compute_digest,
    get_file_name,
    hash_json,
)
from tiercel.games.registry import Env, make_env
from tiercel.training.env_adapters import read_mask
from tiercel.training.step_encoder import StepEncoder

_CORE_PACKAGES = ("tiercel", "gymnasium", "numba", "numpy", "scipy")
_PROBE_EPISODES, _PROBE_STEPS_PER_EPISODE = 4, 50
_MAX_DESCRIPTION_DEPTH = 8
_MAX_LISTED_NAMES = 5

# The digest of each dependency when this process first used it. A module stays in memory after its
# file changes, so a long-lived worker cannot rely on the files alone.
_loaded_digests: Digests = {TIERCEL: compute_digest(TIERCEL)}


@dataclass(frozen=True)
class Fingerprint:
    """What the result of a run depends on, apart from the run's own parameters.

    Attributes:
        digests: Of Tiercel's source, Python, the packages used and the files read.
        registration: A hash of the entry point, kwargs, time limit, wrappers and spaces.
        rollout: A hash of a seeded rollout, or None if the environment is not deterministic.
        env_packages: The top-level modules that define the environment and its wrappers.
        output_files: The files that the environment writes, which are not dependencies.
    """

    digests: Digests
    registration: str
    rollout: str | None
    env_packages: list[str]
    output_files: list[str]

    def to_json(self) -> dict[str, Any]:
        return {
            "digests": self.digests,
            "registration": self.registration,
            "rollout": self.rollout,
            "env_packages": self.env_packages,
            "output_files": self.output_files,
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(
            dict(data["digests"]),
            data["registration"],
            data["rollout"],
            data["env_packages"],
            data["output_files"],
        )

    def find_differences(self, other: Fingerprint, local_digests: Digests) -> list[str]:
        """Return the names of what differs in other, given that self describes this machine.

        Args:
            local_digests: A cache of this machine's digests, for the dependencies that only other
                has. Updated in place.
        """
        differences = []
        for name, digest in other.digests.items():
            if name not in self.digests and name not in local_digests:
                local_digests[name] = compute_digest(name)
            if digest != (self.digests.get(name) or local_digests[name]):
                differences.append(name)
        # A new package is no difference: Numba imports more when it compiles than when it loads.
        added = self.digests.keys() - other.digests.keys() - set(other.output_files)
        differences += [
            name for name in added if name.startswith(FILE_PREFIX) and self.digests[name] != MISSING
        ]
        if self.registration != other.registration:
            differences.append("the registration or spaces")
        if self.rollout and other.rollout and self.rollout != other.rollout:
            differences.append("a seeded rollout")
        return sorted(differences)


def compute_fingerprint(env_id: str) -> Fingerprint:
    """Return the fingerprint from a new process, in which every import of env_id is traced."""
    import_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "fingerprint.json")
        process = subprocess.run(
            [sys.executable, "-P", "-m", __name__, env_id, output_path],
            env=os.environ | {"PYTHONPATH": import_path, "PYTHONHASHSEED": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if process.returncode or not output_path.exists():
            reason = process.stderr.strip().rpartition("\n")[2].removeprefix("ValueError: ")
            raise ValueError(
                f"Cannot fingerprint {env_id}: {reason or f'exit status {process.returncode}'}"
            )
        return Fingerprint.from_json(json.loads(output_path.read_bytes()))


def check_loaded_versions(env_id: str, fingerprint: Fingerprint) -> None:
    """Raise ValueError unless this process has loaded, or will load, the fingerprinted versions."""
    loaded = {
        name: _loaded_digests.get(name) or compute_digest(name) for name in fingerprint.digests
    }
    if differences := [name for name in loaded if loaded[name] != fingerprint.digests[name]]:
        raise VersionMismatchError(env_id, differences)
    _loaded_digests.update(loaded)


def check_files_unchanged(
    env_id: str, fingerprint: Fingerprint, output_files: Iterable[str] = ()
) -> None:
    """Raise ValueError if a source or data file has changed since the fingerprint was computed."""
    differences = [
        name
        for name, digest in fingerprint.digests.items()
        if not name.startswith(PACKAGE_PREFIX)
        and name not in output_files
        and compute_digest(name) != digest
    ]
    if differences:
        raise VersionMismatchError(env_id, differences)


def is_first_use(name: str) -> bool:
    """Return whether check_loaded_versions has yet to accept the dependency in this process."""
    return name not in _loaded_digests


def format_differences(names: Iterable[str]) -> str:
    unique_names = sorted(set(names))
    omitted_count = len(unique_names) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(unique_names[:_MAX_LISTED_NAMES]) + suffix


class VersionMismatchError(ValueError):
    """A run would not use, or did not use, the fingerprinted versions."""

    def __init__(self, env_id: str, differences: list[str]) -> None:
        super().__init__(env_id, differences)
        self.env_id, self.differences = env_id, differences

    def __str__(self) -> str:
        return (
            f"Tiercel or {self.env_id} changed while the command ran (differences: "
            f"{format_differences(self.differences)}). The unfinished runs were discarded. "
            "Run the command again."
        )


def _trace_env(env_id: str) -> Fingerprint:
    tracer, rollouts = FileTracer(), []
    with tracer.trace():
        _seed_global_generators()  # The environment's module may draw from them at import.
        with make_env(env_id) as env:
            env_packages = _find_env_packages(env_id, env)
            registration = hash_json(_describe_registration(env, tracer))
            is_deterministic = not (env.spec and env.spec.nondeterministic)
        for _ in range(2 if is_deterministic else 0):
            _seed_global_generators()
            with make_env(env_id) as env:
                rollouts.append(_hash_rollout(env))
    tracer.mark_modified_files_as_outputs()
    env_packages |= tracer.list_unversioned_modules()
    core_names = [PYTHON, *(PACKAGE_PREFIX + name for name in _CORE_PACKAGES)]
    digests = {name: compute_digest(name) for name in core_names} | _loaded_digests
    return Fingerprint(
        tracer.get_file_digests(env_packages) | tracer.get_package_versions() | digests,
        registration,
        rollouts[0] if len(set(rollouts)) == 1 else None,
        sorted(env_packages),
        sorted(tracer.output_files),
    )


def _seed_global_generators() -> None:
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002


def _list_layers(env: Env) -> list[Env]:
    """Return env's wrappers, outermost first, and then the unwrapped environment."""
    return [env, *_list_layers(env.env)] if isinstance(env, Wrapper) else [env]


def _find_env_packages(env_id: str, env: Env) -> set[str]:
    modules = [base.__module__ for layer in _list_layers(env) for base in type(layer).__mro__]
    entry_point = env.spec.entry_point if env.spec else None
    modules += [env_id.rpartition(":")[0], getattr(entry_point, "__module__", str(entry_point))]
    return {re.split("[.:]", module)[0] for module in modules} - {""}


def _describe_registration(env: Env, tracer: FileTracer) -> Any:
    parts: list[Any] = [env.observation_space, env.action_space]
    parts += map(type, _list_layers(env))
    if spec := env.spec:
        parts += [spec.id, spec.entry_point, spec.kwargs, spec.max_episode_steps]
        parts += [wrapper.kwargs for wrapper in spec.additional_wrappers]
    return _describe_value(parts, tracer)


def _describe_value(value: Any, tracer: FileTracer | None = None, depth: int = 0) -> Any:
    """Return JSON that identifies value and contains no memory address or machine-specific path.

    Args:
        tracer: Records each file that value names, as native code may read it untraced.
    """
    if depth > _MAX_DESCRIPTION_DEPTH:
        return None
    if isinstance(value, np.ndarray) and value.dtype != object:
        return [value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if tracer and isinstance(value, str | os.PathLike):
        path = Path(os.path.normpath(value))
        if os.path.isfile(path):  # noqa: PTH113
            tracer.record_read(path)
        if path.is_absolute():
            return get_file_name(path)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        value = list(value.items())
    elif isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    elif hasattr(value, "__qualname__"):
        return f"{getattr(value, '__module__', '')}.{value.__qualname__}"
    elif repr(value) == object.__repr__(value):
        value = [type(value), getattr(value, "__dict__", None)]
    if isinstance(value, list | tuple):
        return [_describe_value(item, tracer, depth + 1) for item in value]
    return re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value))


def _hash_rollout(env: Env) -> str:
    """Return a hash of the observations, rewards and episode ends under seeded random actions."""
    hashes, encoder = [], StepEncoder(env.observation_space, env.action_space)
    env.action_space.seed(0)
    try:
        for seed in range(_PROBE_EPISODES):
            obs, info = env.reset(seed=seed)
            hashes.append(_hash_value(obs))
            for _ in range(_PROBE_STEPS_PER_EPISODE):
                obs, reward, terminated, truncated, info = env.step(
                    _sample_action(env, encoder, obs, info)
                )
                hashes += map(_hash_value, (obs, reward, terminated, truncated))
                if terminated or truncated:
                    break
    except Exception as error:
        # The environment may reject a random action. Any other error recurs in the run itself.
        hashes.append(type(error).__name__)
    return hash_json(hashes)


def _hash_value(value: Any) -> str:
    if isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype == np.float64):
        value = np.float32(value)  # The last bits of a float64 differ between processors.
    return hash_json(_describe_value(value))


def _sample_action(env: Env, encoder: StepEncoder, obs: Any, info: dict[str, Any]) -> Any:
    if not isinstance(env.action_space, Discrete):
        return env.action_space.sample()
    _, mask = encoder.encode_observation(obs, read_mask(env, info))
    return env.action_space.sample(mask.astype(np.int8))


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(_trace_env(sys.argv[1]).to_json()), encoding="utf-8")
