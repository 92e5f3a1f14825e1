"""Executing a sweep's runs on local cores or a Dask cluster, with a cache of finished runs."""

import json
import secrets
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import trim_mean

from tiercel.experiments.dependencies import (
    FILE_PREFIX,
    Digests,
    FileTracer,
    hash_json,
    resolve_file_name,
)
from tiercel.experiments.fingerprint import (
    Fingerprint,
    VersionMismatchError,
    check_files_unchanged,
    check_loaded_versions,
    compute_fingerprint,
    format_differences,
    is_first_use,
)
from tiercel.experiments.result_cache import (
    DamagedResultError,
    read_fingerprint,
    read_result,
    write_result,
)
from tiercel.experiments.sweep_plan import RunConfig
from tiercel.extras import import_extra
from tiercel.games.registry import make_env
from tiercel.training.demonstrations import record_builtin_teacher
from tiercel.training.evaluation import evaluate

_BOOTSTRAP_RESAMPLES = 5000
_EVALUATION_SEED_OFFSET = 2**31
_CONNECT_TIMEOUT_SECONDS = 10

# One tracer per environment for the life of a process, as a later run may use what an earlier one
# read and kept in memory.
_tracers: dict[str, FileTracer] = {}


class _RunResult(NamedTuple):
    run_index: int
    mean_return: float
    fingerprint: Fingerprint  # With the files that the run read added.
    worker_address: str | None = None


@dataclass
class CacheUsage:
    """How the cache served a plan.

    Attributes:
        reused_count: Runs with a cached result from the current versions.
        ignored_count: Runs whose cached results are all from other versions.
        differences: What differs in those versions.
    """

    reused_count: int = 0
    ignored_count: int = 0
    differences: set[str] = field(default_factory=set)


class Sweep:
    """A plan's runs and their results. Construction loads the valid results from directory.

    A result's file is RUN-VERSION.json, named by the hashes of its parameters and fingerprint.
    """

    def __init__(self, runs: list[RunConfig], directory: Path) -> None:
        self._runs, self._directory = runs, directory
        env_ids = dict.fromkeys(run.env_id for run in runs)
        self._fingerprints = {env_id: compute_fingerprint(env_id) for env_id in env_ids}
        self._local_digests: Digests = {}
        self._mean_returns: dict[int, float] = {}  # By index in runs.
        self.cache_usage = CacheUsage()
        paths_by_run_hash = defaultdict(list)
        for path in sorted(directory.glob("*.json")):
            paths_by_run_hash[path.stem.partition("-")[0]].append(path)
        for index, run in enumerate(runs):
            self._load_cached_result(index, paths_by_run_hash.get(run.compute_hash(), []))

    def execute(
        self, scheduler_address: str | None = None, on_run: Callable[[], object] = lambda: None
    ) -> list[dict[str, Any]]:
        """Execute the runs that have no result, and return the summary of each case as JSON."""
        tasks = [
            (index, run, self._fingerprints[run.env_id])
            for index, run in enumerate(self._runs)
            if index not in self._mean_returns
        ]
        if scheduler_address and tasks:
            results = _execute_on_dask(tasks, scheduler_address)
        else:
            parallel = Parallel(-1, return_as="generator_unordered")
            results = parallel(delayed(_execute_run)(*task) for task in tasks)
        for result in results:
            self._store_result(result)
            on_run()
        returns_by_case = defaultdict(list)
        for index, run in enumerate(self._runs):
            case = run.env_id, run.strategy, json.dumps(run.settings)
            returns_by_case[case].append(self._mean_returns[index])
        return [
            {"game": env_id, "strategy": strategy, "settings": json.loads(settings)}
            | summarize_returns(returns)
            for (env_id, strategy, settings), returns in returns_by_case.items()
        ]

    def _find_differences(self, run_index: int, fingerprint: Fingerprint) -> list[str]:
        current = self._fingerprints[self._runs[run_index].env_id]
        return current.find_differences(fingerprint, self._local_digests)

    def _load_cached_result(self, run_index: int, paths: list[Path]) -> None:
        candidates = []
        for path in paths:
            if "-" not in path.stem:
                candidates.append(["Tiercel (0.5.0 or earlier)"])
                continue
            mean_return, fingerprint = _read_record(path)
            candidates.append(self._find_differences(run_index, fingerprint))
            if not candidates[-1]:
                self._mean_returns[run_index] = mean_return
                self.cache_usage.reused_count += 1
                return
        if candidates:
            closest = min(candidates, key=len)
            self.cache_usage.ignored_count += 1
            self.cache_usage.differences.update(closest)

    def _store_result(self, result: _RunResult) -> None:
        run = self._runs[result.run_index]
        if differences := self._find_differences(result.run_index, result.fingerprint):
            error = VersionMismatchError(run.env_id, differences)
            raise _describe_worker_error(result.worker_address, error)
        fingerprint = result.fingerprint.to_json()
        path = self._directory / f"{run.compute_hash()}-{hash_json(fingerprint)}.json"
        record = run.to_json() | {"mean_return": result.mean_return, "fingerprint": fingerprint}
        write_result(path, record)
        # A concurrent sweep may have stored this run first.
        self._mean_returns[result.run_index], _ = _read_record(path)


def summarize_returns(returns: list[float]) -> dict[str, Any]:
    """Return the interquartile mean and its 95% percentile bootstrap interval, as JSON."""
    resamples = np.random.default_rng(0).choice(returns, (_BOOTSTRAP_RESAMPLES, len(returns)))
    low, high = np.percentile(trim_mean(resamples, 0.25, axis=1), [2.5, 97.5]).tolist()
    return {"iqm": float(trim_mean(returns, 0.25)), "low": low, "high": high, "returns": returns}


def _read_record(path: Path) -> tuple[float, Fingerprint]:
    match read_result(path):
        case {"mean_return": float(mean_return), "fingerprint": data}:
            return mean_return, read_fingerprint(path, data)
    raise DamagedResultError(path)


def _execute_run(run_index: int, run: RunConfig, fingerprint: Fingerprint) -> _RunResult:
    check_loaded_versions(run.env_id, fingerprint)
    tracer = _tracers.setdefault(run.env_id, FileTracer(fingerprint.output_files))
    with tracer.trace(), make_env(run.env_id) as env:
        agent = run.create_agent(env)
        if demonstrations := record_builtin_teacher(run.strategy, env, run.seed):
            agent.imitate(demonstrations.observations, demonstrations.actions)
        agent.learn(env, run.training_steps)
        episodes = evaluate(agent, env, run.evaluation_episodes, run.seed + _EVALUATION_SEED_OFFSET)
        mean_return = float(np.mean([episode.total_reward for episode in episodes]))
    check_files_unchanged(run.env_id, fingerprint, tracer.output_files)
    tracer.mark_deleted_files_as_outputs()
    digests = fingerprint.digests | tracer.get_file_digests(fingerprint.env_packages)
    return _RunResult(run_index, mean_return, replace(fingerprint, digests=digests))


def _execute_on_dask(
    tasks: list[tuple[int, RunConfig, Fingerprint]], scheduler_address: str
) -> Iterator[_RunResult]:
    distributed = import_extra("distributed", "dask")
    sweep_id = secrets.token_hex(8)
    with distributed.Client(scheduler_address, timeout=_CONNECT_TIMEOUT_SECONDS) as client:
        futures = client.map(
            _execute_run_on_worker, *zip(*tasks, strict=True), sweep_id=sweep_id, pure=False
        )
        for future in distributed.as_completed(futures):
            yield future.result()


def _execute_run_on_worker(
    run_index: int, run: RunConfig, fingerprint: Fingerprint, sweep_id: str
) -> _RunResult:
    worker = import_extra("distributed", "dask").get_worker()
    try:
        local_fingerprint = _compute_worker_fingerprint(run.env_id, sweep_id)
        differences = local_fingerprint.find_differences(fingerprint, {})
        if differences := differences or _find_stale_modules(fingerprint):
            raise VersionMismatchError(run.env_id, differences)
        return _execute_run(run_index, run, fingerprint)._replace(worker_address=worker.address)
    except VersionMismatchError as error:
        raise _describe_worker_error(worker.address, error) from None


@cache
def _compute_worker_fingerprint(env_id: str, sweep_id: str) -> Fingerprint:
    """Return compute_fingerprint(env_id), computed once per sweep_id."""
    return compute_fingerprint(env_id)


def _find_stale_modules(fingerprint: Fingerprint) -> list[str]:
    """Return the modules that other code imported, whose files changed since startup."""
    # On Linux, create_time can be early by up to a second.
    start_time = import_extra("psutil", "dask").Process().create_time() + 1
    names = [name for name in fingerprint.digests if name.startswith(FILE_PREFIX)]
    paths = {name: resolve_file_name(name).resolve() for name in filter(is_first_use, names)}
    modified = [
        name for name, path in paths.items() if path.exists() and path.stat().st_mtime > start_time
    ]
    if not modified:
        return []
    files = [
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    ]
    imported_paths = {Path(file).resolve() for file in files if isinstance(file, str)}
    # Another thread's run may have made the first use meanwhile.
    return [name for name in modified if paths[name] in imported_paths and is_first_use(name)]


def _describe_worker_error(address: str | None, error: VersionMismatchError) -> ValueError:
    if address is None:
        return error
    return ValueError(
        f"The Dask worker {address} has another version of Tiercel or {error.env_id} than this "
        f"command (differences: {format_differences(error.differences)}). Install the same "
        "versions, restart the workers and run the command again."
    )
