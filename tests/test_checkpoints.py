import shutil
import signal
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import tiercel
from tiercel.storage.agent_file import read_agent_file
from tiercel.training.checkpoints import TrainingRun
from tiercel.training.run_files import RunFiles

ARGUMENTS = "train", "tiercel/Fighter-v0", "--steps", 8000, "--checkpoint", 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_exactly(start_command, run_command, tmp_path, stop):
    training = start_command(*ARGUMENTS)
    while not (tmp_path / "npc.tiercel.csv").exists():
        assert training.poll() is None
        time.sleep(0.01)
    training.send_signal(stop)
    assert training.wait(60) and 0 < tiercel.load(tmp_path / "npc.tiercel").steps < 8000
    run_command(*ARGUMENTS, "--resume")

    env = gymnasium.make("tiercel/Fighter-v0")
    unbroken = TrainingRun(
        tiercel.Agent(env.observation_space, env.action_space), RunFiles(tmp_path / "unbroken")
    )
    unbroken.train(env, 8000)
    unbroken.save()
    assert (tmp_path / "npc.tiercel").read_bytes() == unbroken.files.agent.path.read_bytes()


def test_resuming_is_exact_after_the_replay_buffer_wraps(tmp_path):
    env = gymnasium.make("tiercel/Fighter-v0")
    unbroken, resumed = (
        tiercel.Agent(env.observation_space, env.action_space, max_memory=1000) for _ in range(2)
    )
    for opponent in ("sniper", "brawler", "kicker"):
        for _ in range(30):
            for name, agent in {"unbroken": unbroken, "resumed": resumed}.items():
                agent.learn(gymnasium.make("tiercel/Fighter-v0", opponent=opponent), episodes=1)
                agent.save(tmp_path / name)
            assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()
            resumed = tiercel.load(tmp_path / "resumed")


@pytest.mark.parametrize(("npc_count", "policy"), [(1, "rules"), (5, "rules"), (3, "network")])
def test_resuming_is_exact_at_any_step(tmp_path, npc_count, policy):
    """The resumed agent is reloaded between steps, and between `act_batch` and `observe_batch`."""
    spaces = gymnasium.spaces.Box(0, 1, (2,)), gymnasium.spaces.Discrete(3)
    unbroken, resumed = (tiercel.Agent(*spaces, policy=policy, max_memory=300) for _ in range(2))
    generator, saved_keys = np.random.default_rng(0), set()
    demonstrations = generator.random((50, 2))
    for agent in (unbroken, resumed):
        agent.imitate(demonstrations, (demonstrations[:, 0] > 0.5).astype(int))

    def reload_randomly(agent):
        if generator.random() > 0.04 * npc_count:
            return agent
        agent.save(tmp_path / "npc")
        _, state = read_agent_file(tmp_path / "npc")
        saved_keys.update(key for key, array in state.items() if array.any())
        return tiercel.load(tmp_path / "npc")

    obs, truncated = generator.random((npc_count, 2)), np.zeros(npc_count, bool)
    for _ in range(900 // npc_count):
        actions = unbroken.act_batch(obs, explore=True)
        np.testing.assert_array_equal(resumed.act_batch(obs, explore=True), actions)
        resumed = reload_randomly(resumed)
        next_obs, terminated = generator.random((npc_count, 2)), generator.random(npc_count) < 0.2
        rewards = 1.0 * (actions == 2 * (obs[:, 1] > 0.5))
        for agent in (unbroken, resumed):
            agent.observe_batch(obs, actions, rewards, next_obs, terminated, truncated)
        resumed, obs = reload_randomly(resumed), next_obs
    assert resumed.serialize() == unbroken.serialize()
    assert "trainer.npcs.pending_count" in saved_keys  # A promotion test was running.
    assert policy == "network" or "trainer.fit_delay" in saved_keys  # So was a rule fit.


def test_an_environment_that_fails_leaves_the_agent_saved(tmp_path):
    class FailingEnv(gymnasium.Wrapper):
        def step(self, action):
            if agent.steps == 100:
                raise ConnectionError("The engine stopped.")
            return self.env.step(action)

    env = FailingEnv(gymnasium.make("CartPole-v1"))
    agent = tiercel.Agent(env.observation_space, env.action_space)
    with pytest.raises(ConnectionError):
        TrainingRun(agent, RunFiles(tmp_path / "npc")).train(env, 1000)
    assert tiercel.load(tmp_path / "npc").steps == 100


@pytest.mark.parametrize("step_count", [0, 500])
def test_resuming_in_a_changed_game_is_refused_and_loses_nothing(run_command, tmp_path, step_count):
    game = Path(shutil.copy(Path(__file__).parents[1] / "examples/guard/guard_game.py", tmp_path))
    run_command("train", "guard_game:Guard-v0", "--steps", step_count)
    before = {path: path.read_bytes() for path in tmp_path.glob("npc.*")}
    game.write_text(game.read_text().replace('"Hide", "Flee"]', '"Flee", "Hide"]') + "\n")
    error = run_command("train", "guard_game:Guard-v0", "--steps", 600, "--resume", fails=True)
    assert "cannot be resumed" in error and "--start" in error
    assert {path: path.read_bytes() for path in tmp_path.glob("npc.*")} == before


def test_start_applies_the_seed_and_keeps_the_options(run_command, tmp_path):
    env = gymnasium.make("CartPole-v1")
    options = {"learner": "falcon", "vigilance": 0.7}
    tiercel.Agent(env.observation_space, env.action_space, strategy="off-policy", **options).save(
        tmp_path / "base"
    )
    for seed in (1, 2):
        arguments = "--start", "base", "--strategy", "on-policy", "--seed", seed, "--out", seed
        run_command("train", "CartPole-v1", "--steps", 300, *arguments)
    first, second = (tiercel.load(tmp_path / name) for name in "12")
    assert first.rules() != second.rules()
    assert (first.strategy, first.options) == ("on-policy", options)
