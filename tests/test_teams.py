from collections import defaultdict
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from game_client import create_run_options
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo import ParallelEnv
from pettingzoo.test.example_envs import generated_agents_parallel_cust_agentid_v0
from test_docs import read_code_blocks

import tiercel
from tiercel.cli.inputs import open_env
from tiercel.cli.train import train
from tiercel.cli.train_team import train_team
from tiercel.games.deathmatch.envs import ParallelDeathmatch
from tiercel.games.fighter.envs import TurnBasedFighter
from tiercel.games.registry import find_parallel_factory, make_parallel_env


class SignalGame(ParallelEnv):
    """Each `same` is rewarded for the sign of its number, and `opposite_0` for the other sign."""

    metadata: ClassVar = {}
    possible_agents = ("same_0", "same_1", "opposite_0")

    def __init__(self):
        self.actions = []

    def observation_space(self, agent):
        return tiercel.NamedBox(["x"] if agent.startswith("same") else ["x", "bias"])

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        points = np.random.default_rng(seed).normal(size=len(self.agents))
        self.observations = {
            agent: np.array([point, 1][: self.observation_space(agent).shape[0]])
            for agent, point in zip(self.agents, points, strict=True)
        }
        return self.observations, {}

    def step(self, actions):
        self.actions.append(actions)
        rewards = {
            agent: float((actions[agent] == (obs[0] > 0)) == agent.startswith("same"))
            for agent, obs in self.observations.items()
        }
        self.agents = []
        return self.observations, rewards, dict.fromkeys(rewards, True), {}, {}


class ScheduledGame(ParallelEnv):
    """Each agent is present for an interval of steps, and observes the clock and its mask."""

    metadata: ClassVar = {}

    def __init__(self, schedule):
        self._schedule = {f"{'ab'[index % 2]}_{index}": row for index, row in enumerate(schedule)}
        self.possible_agents, self.log, self._clock = list(self._schedule), [], 0

    def observation_space(self, agent):
        mask_space = spaces.MultiBinary(3)
        return spaces.Dict(observation=spaces.Box(0, np.inf, (2,)), action_mask=mask_space)

    def action_space(self, agent):
        return spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self._step, self.agents = 0, []
        self._add_agents()
        return self._observe(self.agents), {}

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(action != self._clock % 3 for action in actions.values())
        self._step, self._clock = self._step + 1, self._clock + 1
        flags = {"terminated": {}, "truncated": {}, "removed": {}}
        for agent in actions:
            start, length, end = self._schedule[agent]
            is_last = flags[end][agent] = self._step == start + length
            ends = is_last and end != "truncated", is_last and end == "truncated"
            self.log.append((agent, self._clock - 1, actions[agent], self._clock, *ends))
            if is_last:
                self.agents.remove(agent)
        self._add_agents()
        observed = {*actions, *self.agents} - {
            one for one, flag in flags["removed"].items() if flag
        }
        rewards = dict.fromkeys(actions, self._clock)
        return self._observe(observed), rewards, flags["terminated"], flags["truncated"], {}

    def _add_agents(self):
        self.agents += [agent for agent, row in self._schedule.items() if row[0] == self._step]

    def _observe(self, agents):
        mask = np.arange(3) != self._clock % 3
        return {
            agent: {"observation": [int(agent[2:]), self._clock], "action_mask": mask}
            for agent in agents
        }


class CountingScript:
    """Returns 0 for the first action after a reset, and then 1."""

    def reset(self):
        self.step_count = 0

    def act(self, obs, mask):
        self.step_count += 1
        return int(self.step_count > 1)


def test_each_role_learns_its_own_policy():
    ended = defaultdict(int)

    def count_episode(role, episode):
        ended[role] += 1

    agents = tiercel.train_agents(SignalGame(), 4500, on_episode=count_episode)
    same, opposite = agents["same_0"], agents["opposite_0"]
    assert agents == {"same_0": same, "same_1": same, "opposite_0": opposite}
    assert (same.steps, opposite.steps) == (ended["same"], ended["opposite"]) == (3000, 1500)
    assert [same.act([x]) for x in (-1, 1)] == [opposite.act([x, 1]) for x in (1, -1)] == [0, 1]
    results = tiercel.evaluate_agents(SignalGame(), agents, episodes=50)
    assert {name: len(episodes) for name, episodes in results.items()} == dict.fromkeys(agents, 50)
    assert np.mean([one.total_reward for episodes in results.values() for one in episodes]) > 0.9
    assert same.steps == 3000
    assert tiercel.train_agents(SignalGame(), 30, agents=agents) == agents and same.steps == 3020


def test_the_seed_decides_the_result():
    first, second, third = (
        tiercel.train_agents(SignalGame(), 90, seed)["same_0"].serialize() for seed in (1, 1, 2)
    )
    assert first == second != third


@pytest.mark.parametrize("key", ["same", "same_1"])
@pytest.mark.parametrize("kind", ["agent", "function", "object"])
def test_a_frozen_policy_plays_and_does_not_learn(key, kind):
    agent = tiercel.compile_rules("SENSE x NUMBER\nACTIONS 2\nOTHERWISE 0")
    policy = {"agent": agent, "function": lambda obs: 0, "object": CountingScript()}[kind]
    env, before = SignalGame(), agent.serialize()
    agents = tiercel.train_agents(env, 60, frozen={key: policy})
    frozen_ids = {name for name in env.possible_agents if name.startswith(key)}
    assert {actions[name] for actions in env.actions for name in frozen_ids} == {0}
    assert len(env.actions) == agents["opposite_0"].steps == 60 // (3 - len(frozen_ids))
    assert agents.get("same_1") is (agent if kind == "agent" else None)
    assert agent.serialize() == before


def test_roles_follow_names_and_spaces_unless_they_are_given():
    class OneNameGame(SignalGame):
        possible_agents = ("player_0", "player_1", "player_2", "player_3")

        def action_space(self, agent):
            return tiercel.NamedDiscrete(["A", "B"] if agent in "player_0 player_2" else ["B", "A"])

    def group_agents(**arguments):
        agents = list(tiercel.train_agents(OneNameGame(), 4, **arguments).values())
        return list(map(agents.index, agents))

    assert group_agents() == [0, 1, 0, 1]
    assert group_agents(roles={"player_2": "boss"}) == [0, 1, 2, 1]
    with pytest.raises(ValueError, match="differ in their features or actions"):
        group_agents(roles={"player_0": "boss", "player_1": "boss"})


INTERVALS = st.tuples(
    st.integers(0, 4), st.integers(1, 4), st.sampled_from(["terminated", "truncated", "removed"])
)


@given(st.lists(INTERVALS, max_size=5), st.integers(1, 40))
def test_transitions_equal_the_games_log_as_agents_join_and_leave(schedule, steps):
    env, actual = ScheduledGame([(0, 3, "truncated"), (0, 1, "removed"), *schedule]), []
    agents = {name: tiercel.Agent(spaces.Box(0, np.inf, (2,)), spaces.Discrete(3)) for name in "ab"}
    for name, agent in agents.items():
        agent.trainer.add_transitions = lambda group, name=name: actual.extend(
            (f"{name}_{one.state[0]:g}", one.state[1], *one.encoded_action, one.reward, *one[4:6])
            for one in group
        )
    tiercel.train_agents(env, steps, agents=agents)
    assert sorted(actual) == sorted(env.log) and steps <= len(actual) < steps + 7


def test_pettingzoo_game_with_generated_agents():
    env = generated_agents_parallel_cust_agentid_v0.parallel_env(max_cycles=1000)
    agents = tiercel.train_agents(env, 400)
    assert len(agents) > 5 and sum(agent.steps for agent in set(agents.values())) >= 400
    assert all(agent.action_space == env.action_space(name) for name, agent in agents.items())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parallel_env": TurnBasedFighter()}, "AEC environment"),
        ({"parallel_env": "CartPole-v1"}, "expected a PettingZoo parallel environment"),
        ({"steps": -1}, "steps is -1"),
        ({"frozen": {"sam": abs}}, "no role 'sam'"),
        ({"frozen": {"same": 3}}, "expected a function"),
        ({"frozen": {"same": abs, "opposite": abs}}, "nothing would learn"),
        ({"agents": {"same": abs}}, "not an Agent"),
        ({"roles": {"other_0": "same"}}, "not in env.possible_agents"),
        ({"max_rule": 3}, "no option 'max_rule'"),
    ],
)
def test_invalid_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        tiercel.train_agents(**{"parallel_env": SignalGame(), "steps": 1} | arguments)


def test_an_agent_with_other_features_is_refused():
    agent = tiercel.Agent(tiercel.NamedBox(["bias", "x"]), spaces.Discrete(2))
    with pytest.raises(ValueError, match="The agent of opposite does not fit"):
        tiercel.train_agents(SignalGame(), 1, agents={"opposite": agent})
    with pytest.raises(ValueError, match="no policy for 'opposite'"):
        tiercel.evaluate_agents(SignalGame(), {"same": abs})


def test_both_players_of_a_competitive_game_share_an_agent():
    agents = tiercel.train_agents(ParallelDeathmatch(), 100, policy="network")
    assert agents["player_0"] is agents["player_1"] and agents["player_0"].steps == 100
    assert agents["player_0"].options == {"policy": "network"}


def test_scripts_stay_in_the_self_play_pool_and_are_rated():
    script, observations = CountingScript(), []

    def wait(obs):
        observations.append(obs)
        return 0

    league = tiercel.SelfPlay(TurnBasedFighter(), interval=10_000, opponents=[script, wait])
    options = {"strategy": "off-policy", "learner": "table"}  # Random moves beat one who waits.
    league.train(tiercel.Agent(league.observation_space, league.action_space, **options), 3000)
    assert observations and 0 < script.step_count <= 600
    assert league.pool[0].rating == 1000 > league.pool[2].rating
    league = tiercel.SelfPlay(TurnBasedFighter(), interval=1, opponents=[wait])
    league.train(tiercel.Agent(league.observation_space, league.action_space, strategy="ql"), 25)
    assert len(league.pool) == 21 and league.pool[1].script and league.pool[-1].steps == 25


def test_a_pettingzoo_id_names_a_callable_or_a_module():
    env_id = "tiercel.games.deathmatch.envs:ParallelDeathmatch"
    assert find_parallel_factory(env_id) is ParallelDeathmatch
    module = generated_agents_parallel_cust_agentid_v0
    assert find_parallel_factory(module.__name__) is module.parallel_env
    for other_id in ("CartPole", "CartPole-v1", "a.b:C", "tiercel.games.minefield:Minefield"):
        assert find_parallel_factory(other_id) is None
    with pytest.raises(ValueError, match="has no setting map"):
        make_parallel_env(env_id, ParallelDeathmatch, map=1)


def test_a_team_run_saves_resumes_and_protects_its_inputs(tmp_path, monkeypatch, capsys):
    def train_signal_game(total_steps, starts=(), frozen=(), **options):
        run_options = create_run_options(tmp_path, **options)
        paths = list(map(Path, starts)), list(map(Path, frozen))
        train_team(SignalGame(), "Signal", run_options, *paths, total_steps, range(3))
        return {path.name: tiercel.load(path).steps for path in tmp_path.glob("*.tiercel")}

    monkeypatch.chdir(tmp_path)
    assert train_signal_game(30) == {"npc.same.tiercel": 20, "npc.opposite.tiercel": 10}
    assert "same: Over 6 new episodes" in capsys.readouterr().out
    expected = {"npc.same.tiercel": 40, "npc.opposite.tiercel": 20}
    assert train_signal_game(60, resume=True) == expected
    assert len(Path("npc.same.tiercel.csv").read_text().splitlines()) == 1 + 40
    tiercel.compile_rules("SENSES 3\nACTIONS 2\nOTHERWISE 1").save("other")
    for arguments, message in [
        ({}, "npc.same.tiercel already exists"),
        ({"frozen": ["same_0=npc.same.tiercel"], "force": True}, "would replace the input"),
        ({"frozen": ["npc.same.tiercel"]}, "expected ROLE=FILE"),
        ({"starts": ["other"], "output": Path("new")}, "role same: other does not fit"),
        ({"resume": True, "output": Path("new")}, "no agent file at new"),
    ]:
        with pytest.raises(ValueError, match=message):
            train_signal_game(90, **arguments)
    frozen, starts = ["opposite=npc.opposite.tiercel"], ["same=npc.same.tiercel"]
    assert train_signal_game(8, starts, frozen, output=Path("new")) == expected | {
        "new.same.tiercel": 8
    }


def test_the_train_command_takes_a_pettingzoo_game(tmp_path, monkeypatch, capsys):
    env_id = f"{__name__}:SignalGame"
    monkeypatch.chdir(tmp_path)
    train(env_id, total_steps=30)
    assert "opposite: Over 20 new episodes" in capsys.readouterr().out
    train(env_id, total_steps=8, frozen=[Path("opposite=npc.opposite.tiercel")], output=Path("new"))
    steps = {path.name: tiercel.load(path).steps for path in tmp_path.glob("*.tiercel")}
    assert steps == {"npc.same.tiercel": 20, "npc.opposite.tiercel": 10, "new.same.tiercel": 8}
    for game, arguments, message in [
        (env_id, {"settings": ["size=3"]}, "has no setting size"),
        (env_id, {"opponent": "brawler"}, "Use --frozen"),
        (env_id, {"env_count": 2}, "--num-envs does not apply"),
        ("CartPole-v1", {"frozen": [Path("a=b")]}, "CartPole-v1 is not one"),
        ("tiercel.games.fighter.envs:TurnBasedFighter", {}, "expected a PettingZoo ParallelEnv"),
    ]:
        with pytest.raises(ValueError, match=message):
            train(game, **arguments)


def create_counting_agent(env):
    """Return an agent whose action is 1 in the first step of an episode, and 0 in the others."""
    agent = tiercel.Agent(env.observation_space, env.action_space, history=["PREVIOUS(action)"])
    first, second = agent.actions.columns[0].labels[:2]
    agent.order(f"PIN IF PREVIOUS(action) IS MISSING THEN {second}")
    agent.order(f"PIN IF PREVIOUS(action) IS NOT MISSING THEN {first}")
    return agent


@pytest.fixture
def agent_actions(monkeypatch):
    """The results of every call of `Agent.act`."""
    actions, original_act = [], tiercel.Agent.act

    def act(*arguments):
        actions.append(original_act(*arguments))
        return actions[-1]

    monkeypatch.setattr(tiercel.Agent, "act", act)
    return actions


@pytest.mark.parametrize("env_id", ["tiercel/Deathmatch-v0", "tiercel/Fighter-v0"])
def test_a_saved_opponent_forgets_its_history_between_episodes(env_id, tmp_path, agent_actions):
    create_counting_agent(open_env(env_id, None, None)).save(tmp_path / "opponent")
    env = open_env(env_id, str(tmp_path / "opponent"), None)
    for seed in range(2):
        agent_actions.clear()
        env.reset(seed=seed)
        for _ in range(5):
            env.step(0)
        assert agent_actions[:2] == [1, 0]


def test_a_self_play_opponent_forgets_its_history_between_episodes(agent_actions):
    game = TurnBasedFighter()
    opponent = create_counting_agent(tiercel.SelfPlay(game))
    league = tiercel.SelfPlay(game, interval=10_000, opponents=[opponent])
    league.train(tiercel.Agent(league.observation_space, league.action_space, strategy="ql"), 2000)
    assert 1 < agent_actions.count(1) < len(agent_actions) / 20


def test_the_example_in_the_manual_runs(capsys):
    exec("".join(read_code_blocks("docs/teams.md", "python")), {})
    assert "rules. The first rule that matches acts." in capsys.readouterr().out
