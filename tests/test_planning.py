import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy.sparse.csgraph import shortest_path
from toy_games import Maze, measure_return

import tiercel
from tiercel.storage import agent_file


def train_agent(env, steps):
    agent = tiercel.Agent(env.observation_space, env.action_space)
    agent.learn(env, steps)
    return agent


def takes_shortest_paths(agent, maze):
    states = np.arange(len(maze.next_states))
    adjacency = np.zeros((len(states), len(states)))
    adjacency[states[:, None], maze.next_states] = 1
    distances = shortest_path(adjacency)[:, maze.goal][maze.next_states]
    is_optimal = distances[states, agent.act_batch(states)] == distances.min(axis=1)
    return is_optimal[states != maze.goal].all()


@pytest.mark.parametrize("seed", range(3))
def test_tabular_maze_is_solved_optimally(seed):
    maze = Maze(150, seed)
    assert takes_shortest_paths(train_agent(maze, 3000), maze)


def test_moved_goal_is_detected_and_relearned():
    maze = Maze(60, 0)
    agent = train_agent(maze, 4000)
    assert agent.changes_noticed == 0
    maze.goal = 30
    agent.learn(maze, 2500)
    assert agent.changes_noticed == 1
    assert takes_shortest_paths(agent, maze)


def test_planner_improves_on_suboptimal_teacher():
    maze = Maze(40, 0)
    agent = tiercel.Agent(maze.observation_space, maze.action_space)
    agent.imitate(range(40), [0] * 40)
    agent.learn(maze, 8000)
    assert measure_return(agent, maze) > -5


def test_slippery_frozen_lake_return_is_near_optimal():
    env = gymnasium.make("FrozenLake-v1")
    assert measure_return(train_agent(env, 10_000), env, 500) > 0.65  # The optimum is about 0.74.


def test_save_and_load_do_not_change_later_training(tmp_path):
    agent = tiercel.Agent(Discrete(80), Discrete(3))
    agent.learn(Maze(80, 0), episodes=5)
    agent.save(tmp_path / "npc")
    for name, variant in {"original": agent, "loaded": tiercel.load(tmp_path / "npc")}.items():
        variant.learn(Maze(80, 0), 500)
        variant.save(tmp_path / name)
    assert (tmp_path / "original").read_bytes() == (tmp_path / "loaded").read_bytes()


@pytest.mark.parametrize("name", ["trainer.planner.successors", "trainer.planner.states"])
def test_out_of_range_planner_index_is_rejected_on_load(name, tmp_path):
    train_agent(Maze(20, 0), 200).save(tmp_path / "npc")
    header, arrays = agent_file.read_agent_file(tmp_path / "npc")
    arrays[name] = np.full_like(arrays[name], 9999)
    (tmp_path / "npc").write_bytes(agent_file.serialize_agent_file(header, arrays))
    with pytest.raises(ValueError, match="damaged"):
        tiercel.load(tmp_path / "npc")


def test_nonrecurring_states_are_not_stored(tmp_path):
    agent = tiercel.Agent(Box(0, 1), Discrete(2))
    for obs in np.random.default_rng(0).random((600, 1)):
        agent.observe(obs, 0, 1, obs.copy(), True, False)
    agent.save(tmp_path / "npc")
    assert not agent_file.read_agent_file(tmp_path / "npc")[1]["trainer.planner.states"].size
