import json
import os
import shutil
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

import tiercel
from tiercel.experiments.fingerprint import compute_fingerprint
from tiercel.experiments.sweep import Sweep, summarize_returns
from tiercel.experiments.sweep_plan import read_plan

PLAN = """
games = ["CartPole-v1"]
strategies = ["default", "rl"]
seeds = 4
steps = 600
episodes = 2

[settings.rl]
vigilance = [0.8, 0.95]
"""

ENV_ID = "sample_env:Sample-v0"
SAMPLE_PLAN = f'games = ["{ENV_ID}"]\nstrategies = ["ql"]\nseeds = 2\nsteps = 300\nepisodes = 1\n'

# An episode returns 100 * (the sum of the terms below). late.txt is read after the rollout probe's
# last step, and unused_bonus affects no reward.
SAMPLE_FILES = {
    "sample_env.py": """
import os
from pathlib import Path

import gymnasium
import sample_helper
import sample_library

DIRECTORY = Path(__file__).parent
UNUSED_BONUS = 1


class Sample(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, unused_bonus):
        self.reward = int((DIRECTORY / "early.txt").read_text()) + sample_helper.REWARD
        self.reward += int(os.environ.get("SAMPLE_REWARD", 0))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        bonus = int((DIRECTORY / "late.txt").read_text()) if self.step_count == 90 else 0
        return 0, self.reward + 100 * bonus, False, False, {}


kwargs = {"unused_bonus": os.environ.get("SAMPLE_KWARG")}
time_limit = int(os.environ.get("SAMPLE_TIME_LIMIT", 100))
gymnasium.register("Sample-v0", Sample, max_episode_steps=time_limit, kwargs=kwargs)
""",
    "sample_helper.py": "REWARD = 1\n",
    "early.txt": "1",
    "late.txt": "1",
    "site-packages/sample_library.py": "",
    "site-packages/sample_library-1.dist-info/METADATA": "Name: sample_library\nVersion: 1\n",
    "site-packages/sample_library-1.dist-info/RECORD": "sample_library.py,sha256=1,0\n",
    "site-packages/sample_library-1.dist-info/direct_url.json": "{}",
}


@pytest.fixture
def plan_path(tmp_path):
    (tmp_path / "plan.toml").write_text(PLAN)
    return tmp_path / "plan.toml"


@pytest.fixture
def env_directory(tmp_path, monkeypatch):
    """Write the sample environment and its plan, and let child processes import it."""
    directory = tmp_path / "env"
    for name, text in SAMPLE_FILES.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    (tmp_path / "plan.toml").write_text(SAMPLE_PLAN)
    for entry in (directory, directory / "site-packages"):
        monkeypatch.syspath_prepend(entry)
        monkeypatch.setenv("PYTHONPATH", str(entry), prepend=os.pathsep)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    return directory


@pytest.fixture
def run_sweep(start_command):
    """Return a function that runs plan.toml, and returns the first case's returns and stderr."""

    def run_command(*arguments):
        process = start_command("sweep", "plan.toml", "--json", *arguments)
        output, errors = process.communicate(timeout=400)
        assert "Traceback" not in errors
        return None if process.returncode else json.loads(output)[0]["returns"], errors

    return run_command


@contextmanager
def start_cluster(worker_count):
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=worker_count, scheduler_port=0, **options) as cluster,
        Client(cluster) as client,
    ):
        yield cluster.scheduler_address, client


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def read_cache(tmp_path):
    paths = (tmp_path / "results" / "sweep").glob("*.json")
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def test_resumed_sweep_and_dask_with_killed_worker_match_joblib(plan_path, run_command, tmp_path):
    expected = json.loads(run_command("sweep", plan_path, "--json"))
    assert [case["settings"] for case in expected] == [{}, {"vigilance": 0.8}, {"vigilance": 0.95}]

    cache_paths = sorted((tmp_path / "results" / "sweep").iterdir())
    modification_times = [path.stat().st_mtime_ns for path in cache_paths[2:]]
    for path in cache_paths[:2]:
        path.unlink()
    assert json.loads(run_command("sweep", plan_path, "--json")) == expected
    assert [path.stat().st_mtime_ns for path in cache_paths[2:]] == modification_times

    with start_cluster(2) as (address, client):
        pids_to_kill = list(client.run(os.getpid).values())[:1]

        def kill_one_worker():
            while pids_to_kill:
                os.kill(pids_to_kill.pop(), signal.SIGKILL)

        sweep = Sweep(read_plan(plan_path), tmp_path / "dask")
        assert sweep.execute(address, kill_one_worker) == expected


def test_killed_sweep_resumes_without_repeating_finished_runs(
    env_directory, start_command, run_sweep, tmp_path
):
    replace_text(tmp_path / "plan.toml", "seeds = 2\nsteps = 300", "seeds = 6\nsteps = 5000")
    process = start_command("sweep", "plan.toml")
    while not read_cache(tmp_path) and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    process.wait()
    finished = read_cache(tmp_path)
    returns, errors = run_sweep()
    assert returns == [300] * 6
    assert f"Reusing {len(finished)} of 6 runs" in errors
    assert finished.items() <= read_cache(tmp_path).items()


def test_larger_plan_executes_only_new_runs(env_directory, run_sweep, tmp_path):
    assert run_sweep() == ([300, 300], "")
    cache = read_cache(tmp_path)
    (env_directory / "unrelated.py").write_text("")
    (env_directory / "sample_env.py").touch()
    replace_text(tmp_path / "plan.toml", "seeds = 2", "seeds = 3")
    returns, errors = run_sweep()
    assert returns == [300] * 3
    assert "Reusing 2 of 3 runs" in errors and "Ignoring" not in errors
    assert len(read_cache(tmp_path).items() - cache.items()) == 1


@pytest.mark.parametrize("file_name", ["sample_helper.py", "late.txt"])
def test_results_of_another_env_version_are_ignored_and_kept(
    env_directory, run_sweep, tmp_path, file_name
):
    assert run_sweep()[0] == [300, 300]
    cache = read_cache(tmp_path)
    replace_text(env_directory / file_name, "1", "11")
    returns, errors = run_sweep()
    assert returns == [1300, 1300]
    assert "Ignoring the cached results of 2 of 2 runs" in errors and file_name in errors
    assert cache.items() < read_cache(tmp_path).items()

    replace_text(env_directory / file_name, "11", "1")
    returns, errors = run_sweep()
    assert returns == [300, 300] and "Reusing 2 of 2 runs" in errors


def test_results_of_another_tiercel_source_are_ignored(
    env_directory, run_sweep, tmp_path, monkeypatch
):
    run_sweep()
    package = shutil.copytree(Path(tiercel.__file__).parent, tmp_path / "copy" / "tiercel")
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    assert "Reusing 2 of 2 runs" in run_sweep()[1]
    with (package / "agent" / "agent.py").open("a") as file:
        file.write("# Edited.\n")
    assert "(differences: Tiercel)" in run_sweep()[1]


def test_results_without_fingerprint_are_ignored_and_kept(env_directory, run_sweep, tmp_path):
    (tmp_path / "results" / "sweep").mkdir(parents=True)
    path = (
        tmp_path / "results" / "sweep" / "39496f4c133182dcff17.json"
    )  # The name of seed 0 in 0.5.0.
    path.write_text('{"mean_return": 7.0}')
    returns, errors = run_sweep()
    assert returns == [300, 300]
    assert "Ignoring the cached results of 1 of 2 runs" in errors
    assert path.read_text() == '{"mean_return": 7.0}'


@pytest.mark.parametrize("content", ["", "[]", '{"mean_return": 1.0, "fingerprint": {}}'])
def test_damaged_result_is_reported(plan_path, tmp_path, content):
    runs = read_plan(plan_path)
    (tmp_path / f"{runs[0].compute_hash()}-0.json").write_text(content)
    with pytest.raises(ValueError, match=r"-0\.json is damaged"):
        Sweep(runs, tmp_path)


def test_env_edited_during_a_run_stores_no_result(env_directory, run_sweep, tmp_path):
    edit = "os.system(f'echo 2 > {DIRECTORY}/early.txt') if self.step_count == 80 else None"
    replace_text(
        env_directory / "sample_env.py", "        bonus =", f"        {edit}\n        bonus ="
    )
    returns, errors = run_sweep()
    assert returns is None
    assert "changed while the command ran (differences: file early.txt)" in errors
    assert not read_cache(tmp_path)


def test_nondeterministic_env_that_writes_a_log_is_cached(env_directory, run_sweep):
    source = env_directory / "sample_env.py"
    replace_text(source, "self.reward + 100", "os.urandom(1)[0] + 100")
    log_reset = "open(DIRECTORY / 'log', 'a').write('reset'); (DIRECTORY / 'log').read_text()"
    replace_text(source, "self.step_count = 0", f"self.step_count = 0; {log_reset}")
    expected, _ = run_sweep()
    returns, errors = run_sweep()
    assert returns == expected and "Reusing 2 of 2 runs" in errors


@pytest.mark.parametrize(
    ("file_name", "old", "new", "expected"),
    [
        ("sample_env.py", "UNUSED_BONUS = 1", "UNUSED_BONUS = 22", "file sample_env.py"),
        ("sample_helper.py", "\n", "  # Edited.\n", "file sample_helper.py"),
        ("early.txt", "1", "01", "file early.txt"),
        ("site-packages/sample_library-1.dist-info/METADATA", "1", "2", "package sample_library"),
        ("site-packages/sample_library-1.dist-info/RECORD", "1", "2", "package sample_library"),
    ],
)
def test_fingerprint_detects_changed_file(env_directory, file_name, old, new, expected):
    original = compute_fingerprint(ENV_ID)
    replace_text(env_directory / file_name, old, new)
    assert compute_fingerprint(ENV_ID).find_differences(original, {}) == [expected]


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        ("SAMPLE_KWARG", "the registration or spaces"),
        ("SAMPLE_TIME_LIMIT", "the registration or spaces"),
        ("SAMPLE_REWARD", "a seeded rollout"),
    ],
)
def test_fingerprint_detects_change_outside_files(env_directory, monkeypatch, variable, expected):
    original = compute_fingerprint(ENV_ID)
    monkeypatch.setenv(variable, "200")
    assert compute_fingerprint(ENV_ID).find_differences(original, {}) == [expected]


def test_fingerprint_does_not_reset_env_registered_as_nondeterministic(env_directory):
    source = env_directory / "sample_env.py"
    replace_text(source, "kwargs=kwargs", "kwargs=kwargs, nondeterministic=True")
    replace_text(source, "self.step_count = 0", "os._exit(1)")
    assert compute_fingerprint(ENV_ID).rollout is None


def test_dask_worker_with_another_env_version_is_rejected(
    env_directory, run_sweep, tmp_path, monkeypatch
):
    with start_cluster(1) as (address, _):
        client_directory = shutil.copytree(env_directory, tmp_path / "client")
        monkeypatch.setenv("PYTHONPATH", str(client_directory), prepend=os.pathsep)
        for file_name in ("sample_helper.py", "late.txt"):
            replace_text(client_directory / file_name, "1", "11")
            returns, errors = run_sweep("--cluster", address)
            assert returns is None and not read_cache(tmp_path)
            assert "Dask worker tcp://127.0.0.1" in errors and file_name in errors
            replace_text(client_directory / file_name, "11", "1")
        assert run_sweep("--cluster", address)[0] == [300, 300]


@pytest.mark.parametrize("is_imported_by_sweep", [True, False])
def test_dask_worker_with_stale_module_in_memory_is_rejected(
    env_directory, run_sweep, is_imported_by_sweep
):
    with start_cluster(1) as (address, client):
        if is_imported_by_sweep:
            assert run_sweep("--cluster", address)[0] == [300, 300]
        else:
            client.run(exec, "import sample_env", {})
            time.sleep(1)  # A process's start time has a resolution of one second.
        replace_text(env_directory / "sample_helper.py", "1", "11")
        returns, errors = run_sweep("--cluster", address)
    assert returns is None
    assert "file sample_helper.py" in errors and "restart the workers" in errors


def test_dask_worker_with_another_tiercel_source_is_rejected(
    env_directory, run_sweep, tmp_path, monkeypatch
):
    with start_cluster(1) as (address, _):
        package = shutil.copytree(Path(tiercel.__file__).parent, tmp_path / "copy" / "tiercel")
        (package / "added.py").write_text("")
        monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
        returns, errors = run_sweep("--cluster", address)
    assert returns is None and "(differences: Tiercel)" in errors


def test_interquartile_mean_ignores_outliers():
    summary = summarize_returns([-1000, 0, 1, 2, 3, 4, 5, 9999])
    assert summary["low"] < summary["iqm"] == 2.5 < summary["high"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "Did you mean 'seeds'"),
        ("CartPole-v1", "Nowhere-v0", "Unknown game"),
        ("vigilance", "vigour", "no option 'vigour'"),
        ("= 4", "= 1_000_000_000", "at most 100,000 runs"),
        ("= 600", "= 6 00", "line 5"),
        ("= 600", "= [600, 700]", r"steps is \[600, 700\]; expected one integer"),
        ("episodes = 2", "episodes = 0", "episodes is 0; expected one integer of at least 1"),
        ("= 4", "= [-1]", "seeds contains -1"),
    ],
)
def test_invalid_plan_is_rejected_before_any_run(plan_path, old, new, message):
    plan_path.write_text(PLAN.replace(old, new))
    with pytest.raises(ValueError, match=f"plan.toml.*{message}"):
        read_plan(plan_path)
