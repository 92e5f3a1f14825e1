import os
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import psutil
import pytest

import tiercel
from tiercel.games.doom.remote import can_create_namespaces
from tiercel.games.shooter import hunter

pytestmark = pytest.mark.skipif(
    not can_create_namespaces() and not os.environ.get("CI"),
    reason="no user namespaces to isolate the engine from the network",
)


def find_engines(parent_pid=None):
    """Return the engines that descend from parent_pid, by default the current process."""
    descendants = psutil.Process(parent_pid).children(recursive=True)
    return [process for process in descendants if process.name() == "vizdoom"]


def wait_for_exit(processes):
    """Return whether all processes exit within 10 seconds."""
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        try:
            if not any(
                process.is_running() and process.status() != psutil.STATUS_ZOMBIE
                for process in processes
            ):
                return True
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.05)
    return False


@pytest.fixture(autouse=True)
def check_no_files_leak(tmp_path, monkeypatch):
    # Each duel has a private /dev/shm, so the duels of parallel tests do not appear in this one.
    monkeypatch.chdir(tmp_path)
    initial_files = set(Path("/dev/shm").glob("ViZDoom*"))
    yield
    assert not list(tmp_path.iterdir()) and set(Path("/dev/shm").glob("ViZDoom*")) <= initial_files


def test_duel_runs_in_separate_network_namespace():
    with gymnasium.make("tiercel/Doom-v0", frags=2, rich_senses=True) as env:
        agent = tiercel.Agent(env.observation_space, env.action_space, strategy="oil")
        matches, engines = agent.learn(env, episodes=2), find_engines()
        namespaces = {Path(f"/proc/{engine.pid}/ns/net").readlink() for engine in engines}
        assert len(engines) == 2 and Path("/proc/self/ns/net").readlink() not in namespaces
    assert [max(match.info["kills"], match.info["deaths"]) for match in matches] == [2, 2]
    assert any(rule.action == "Engage" for rule in agent.rules())
    assert wait_for_exit(engines)


def test_hunter_beats_builtin_bot_with_rendering_enabled():
    with gymnasium.make("tiercel/Doom-v0", opponent="bot", frags=4, render_mode="rgb_array") as env:
        (obs, info), terminated = env.reset(seed=0), False
        while not terminated:
            obs, _, terminated, _, info = env.step(hunter(obs))
        assert info["score_difference"] > 0 and env.render().shape == (240, 320, 3)


def test_fifty_resets_leak_no_processes():
    with gymnasium.make("tiercel/Doom-v0", max_episode_steps=3) as env:
        agent = tiercel.Agent(env.observation_space, env.action_space, strategy="rl")
        assert len(agent.learn(env, episodes=50)) == 50 and len(engines := find_engines()) == 2
    assert wait_for_exit(engines)


def test_unresponsive_engine_raises_connection_error():
    with gymnasium.make("tiercel/Doom-v0", timeout=3) as env:
        env.reset()
        (engines := find_engines())[0].suspend()
        with pytest.raises(ConnectionError, match="no response within the timeout of 3 s"):
            env.step(0)
        assert wait_for_exit(engines)


def test_engines_exit_when_parent_is_killed():
    script = (
        "import gymnasium, tiercel\n"
        "env = gymnasium.make('tiercel/Doom-v0')\n"
        "env.reset()\n"
        "input('\\n')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        parent.stdout.readline()
        engines = find_engines(parent.pid)
        parent.kill()
    assert len(engines) == 2 and wait_for_exit(engines)


def test_unknown_map_is_rejected():
    with pytest.raises(ValueError, match=r"no map 'MAP77'.*MAP01, MAP02"):
        gymnasium.make("tiercel/Doom-v0", map_name="MAP77")


def test_map_without_supported_weapons_is_rejected(run_command):
    assert "no weapon" in run_command(
        "train", "tiercel/Doom-v0", "--setting", "map_name=MAP01", fails=True
    )
