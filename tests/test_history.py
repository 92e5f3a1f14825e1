"""Every entry point keeps a separate history for each NPC."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from rule_interpreter import (
    ACTIONS,
    DECLARATIONS,
    DEFAULT_RULE,
    FEATURES,
    create_episodes,
    play_agent,
    play_text,
)
from test_docs import read_code_blocks

import tiercel
from tiercel.training.demonstrations import record_teacher
from tiercel.training.evaluation import evaluate

EPISODES = create_episodes(seed=1)
TEXT = f"""
IF PREVIOUS(move) = Flee AND health < 1 THEN move = Flee
IF DELTA(distance) < 0 AND STEPS_SINCE(seen) < 3 THEN aim = PREVIOUS(aim) + 1 AND move = Attack
IF health < -1 THEN move = Flee
{DEFAULT_RULE}{DECLARATIONS}"""
HISTORY = ["PREVIOUS(x)", "STEPS_SINCE(x IS MISSING)", "PREVIOUS(action)"]


class RecallEnv(gymnasium.Env):
    """Rewards the action that equals the previous x. It reports an opponent that sees 1 - x.

    Attributes:
        log: For each step, the expected observation and HISTORY before it and after it.
    """

    observation_space = tiercel.NamedBox(["x"], 0, 1, optional=["x"])
    action_space = Discrete(2)

    def __init__(self):
        self.log, self.opponent_log = [], []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.values, self.actions = [self._draw_value()], [np.nan]
        return np.array(self.values[-1:], np.float32), {}

    def step(self, action):
        before, value = _describe(self.values, self.actions[-1]), self.values[-1]
        opponent_action = np.nan if len(self.values) == 1 else 1
        self.opponent_log.append(_describe([1 - one for one in self.values], opponent_action))
        reward = float(action == (before[1] == 1))
        self.values.append(self._draw_value())
        self.actions.append(action)
        self.log.append((before, _describe(self.values, action)))
        info = {"opponent_observation": np.array([1 - value], np.float32), "opponent_action": 1}
        obs = np.array(self.values[-1:], np.float32)
        return obs, reward, bool(self.np_random.random() < 0.1), len(self.values) > 8, info

    def _draw_value(self):
        return self.np_random.choice([0, 1, np.nan], p=[0.4, 0.4, 0.2])


class RecallTeacher:
    def reset(self):
        self.values = []

    def act(self, obs, mask):
        self.values.append(obs[0])
        return int(self.values[-2:][0] == 1)


def _describe(values, action):
    ages = [age for age, value in enumerate(reversed(values)) if np.isnan(value)]
    return [values[-1], values[-2:][0], min(ages, default=1000), action]


def create_agent(**options):
    return tiercel.Agent(RecallEnv.observation_space, RecallEnv.action_space, **options)


def flatten_actions(actions):
    return [[action["aim"], action["move"]] for action in actions]


def run_manual_loop(agent, env, step_count, obs, calls_act=True):
    for _ in range(step_count):
        action = agent.act(obs, explore=True) if calls_act else 1
        next_obs, reward, terminated, truncated, info = env.step(action)
        opponent = info["opponent_observation"], info["opponent_action"]
        agent.observe(obs, action, reward, next_obs, terminated, truncated, opponent=opponent)
        obs = env.reset()[0] if terminated or truncated else next_obs
    return obs


def run_batch_loop(agent, envs, step_count):
    observations = [env.reset(seed=index)[0] for index, env in enumerate(envs)]
    for _ in range(step_count):
        actions = 1 - agent.act_batch(observations, explore=True)  # The game overrides them.
        results = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        next_observations, *outcomes, infos = map(list, zip(*results, strict=True))
        opponents = [tuple(info.values()) for info in infos]
        rewards, terminated, truncated = outcomes
        arguments = observations, actions, rewards, next_observations, terminated, truncated
        agent.observe_batch(*arguments, opponents=opponents)
        rows = zip(envs, next_observations, np.logical_or(terminated, truncated), strict=True)
        observations = [env.reset()[0] if has_ended else obs for env, obs, has_ended in rows]


@pytest.mark.parametrize("entry_point", ["learn", "act", "observe", "batch", *AutoresetMode])
def test_learner_receives_each_npcs_own_history(entry_point, monkeypatch):
    agent, envs, transitions = create_agent(history=HISTORY), [RecallEnv()], []
    monkeypatch.setattr(agent.trainer, "_update", transitions.append)
    if entry_point == "learn":
        for _ in range(3):
            agent.learn(envs[0], 20)
    elif entry_point in ("act", "observe"):
        run_manual_loop(agent, envs[0], 60, envs[0].reset(seed=0)[0], entry_point == "act")
    elif entry_point == "batch":
        run_batch_loop(agent, envs := [RecallEnv() for _ in range(3)], 30)
    else:
        vector_env = SyncVectorEnv([RecallEnv] * 3, autoreset_mode=entry_point)
        agent.learn(vector_env, 90)
        envs = vector_env.envs
    for index, env in enumerate(envs):
        own = [one for one in transitions if one.env_index == index]
        states = np.array([(one.state, one.next_state, one.opponent[0]) for one in own])
        actual = agent.state_encoder.decode_values(states.reshape(3 * len(own), -1))
        expected = [(*pair, other) for pair, other in zip(env.log, env.opponent_log, strict=True)]
        assert len(own) > 20
        np.testing.assert_array_equal(actual, np.reshape(expected, actual.shape))


def test_batches_and_predict_match_the_interpreter():
    agent, npc_count = tiercel.compile_rules(TEXT), 3
    assert len(agent.history_features) == 4
    # Each NPC plays two episodes, and the first ones end at different steps.
    plans = [[EPISODES[npc][: 3 + npc], EPISODES[5 + npc][: 7 - npc]] for npc in range(npc_count)]
    expected = np.stack([play_text(TEXT, plan) for plan in plans], axis=1)
    batch_state, states = None, [None] * npc_count
    for step, expected_actions in enumerate(expected.tolist()):
        observations = [[*plan[0], *plan[1]][step] for plan in plans]
        starts = [step == len(plan[0]) for plan in plans]
        agent.reset(starts if step % 2 else np.flatnonzero(starts))
        assert flatten_actions(agent.act_batch(observations)) == expected_actions
        actions, batch_state = agent.predict(observations, batch_state, starts)
        assert flatten_actions(actions) == expected_actions
        results = map(agent.predict, observations, states, starts, strict=True)
        actions, states = zip(*results, strict=True)
        assert flatten_actions(actions) == expected_actions
    with pytest.raises(ValueError, match="the history is of 3 NPCs"):
        agent.act_batch(observations[:2])
    with pytest.raises(ValueError, match="state has shape"):
        agent.predict(observations[:2], batch_state)


def test_explain_and_rejected_input_leave_the_history_unchanged():
    agent, actions = tiercel.compile_rules(TEXT), []
    for obs in EPISODES[0] + EPISODES[1]:
        before = agent.explain(obs)
        with pytest.raises(ValueError, match="health"):
            agent.act(obs | {"health": None})
        actions.append(agent.act(obs))
        assert str(agent.explain()) == str(before)
        assert before.action.endswith(ACTIONS["move"].names[actions[-1]["move"]])
    assert flatten_actions(actions) == play_text(TEXT, [EPISODES[0] + EPISODES[1]]).tolist()


def test_feedback_applies_to_the_history_of_the_last_decision():
    agent = tiercel.compile_rules(
        "SENSE x NUMBER\nACTIONS 3\nIF DELTA(x) > 1 THEN action = 1\nOTHERWISE action = 0"
    )
    assert [agent.act([0]), agent.act([5])] == [0, 1]
    agent.correct([5], 2)
    assert [agent.act([5]), agent.act([10])] == [0, 2]


def test_imitation_recovers_a_latch_and_summaries_keep_it():
    episodes = create_episodes(seed=2, episode_count=150)
    text = (
        "IF health < -1 THEN move = Flee\nIF PREVIOUS(move) = Flee AND health < 2 THEN move = Flee"
    )
    text += f"\n{DEFAULT_RULE}"
    actions = [{"aim": aim, "move": move} for aim, move in play_text(text, episodes)]
    starts = [not step for episode in episodes for step in range(len(episode))]
    agent = tiercel.Agent(FEATURES, ACTIONS, history=True)
    agent.imitate([obs for episode in episodes for obs in episode], actions, episode_starts=starts)
    compiled = tiercel.compile_rules(agent.rules_text())
    assert len(compiled.history_features) == 1
    for one in (agent, compiled, tiercel.summarise(agent, 5)[0], compiled.add_history()):
        np.testing.assert_array_equal(play_agent(one, EPISODES), play_text(text, EPISODES))
    with pytest.raises(ValueError, match="episode_starts must hold"):
        agent.imitate(episodes[0], actions[:10], episode_starts=starts)


@pytest.mark.parametrize("source", ["recording", "dagger", "rewards"])
def test_agent_learns_to_recall(source):
    agent, env = create_agent(history=True, discount=0), RecallEnv()
    if source == "recording":
        recorded = record_teacher(RecallTeacher(), SyncVectorEnv([RecallEnv] * 3), 0, 300)
        agent.imitate(recorded.observations, recorded.actions, None, recorded.episode_starts)
    elif source == "dagger":
        tiercel.dagger(agent, SyncVectorEnv([RecallEnv] * 3), RecallTeacher(), 300, 2)
    else:
        agent.trainer.observes_opponent = False
        agent.learn(env, 2500)
    assert all(one.total_reward == one.steps for one in evaluate(agent, RecallEnv(), 30, seed=1))


@pytest.mark.parametrize("strategy", ["default", "rl"])
def test_saved_agent_continues_its_episode_only_in_training(strategy, tmp_path):
    agent, env = create_agent(history=True, strategy=strategy), RecallEnv()
    obs = run_manual_loop(agent, env, 45, env.reset(seed=0)[0])
    assert len(env.values) > 1
    agent.save(tmp_path / "agent")
    loaded = tiercel.load(tmp_path / "agent")
    run_manual_loop(loaded, copy.deepcopy(env), 20, obs)
    run_manual_loop(agent, env, 20, obs)
    assert loaded.serialize() == agent.serialize()

    agent = tiercel.compile_rules(TEXT)
    content = agent.serialize()
    play_agent(agent, EPISODES)
    assert agent.serialize() == content


def test_default_features_are_limited_and_others_can_be_added():
    agent = tiercel.Agent(Box(0, 1, (200,)), Discrete(2), history=True)
    assert len(agent.history_features) == 202
    line = "PIN IF PREVIOUS(obs[7]) > 0.5 THEN action = 1"
    with pytest.raises(ValueError, match=r"add_history\(\['PREVIOUS\(obs\[7\]\)'\]\)"):
        agent.order(line)
    agent = agent.add_history(["PREVIOUS(obs[7])"])
    agent.order(line)
    assert [agent.act(np.full(200, value)) for value in (0, 1, 0, 0)] == [0, 0, 1, 0]
    with pytest.raises(ValueError, match="history is 'DELTA"):
        create_agent(history="DELTA(x)")


def test_action_and_feature_may_share_a_name():
    agent = tiercel.compile_rules("""
        SENSE action NUMBER
        ACTIONS 2
        IF PREVIOUS(action) > 0 AND PREVIOUS(action.action) = 0 THEN action = 1
        OTHERWISE action = 0""")
    assert [agent.copy().history_features] == [["PREVIOUS(action)", "PREVIOUS(action.action)"]]
    assert [agent.act([1]) for _ in range(4)] == [0, 1, 0, 1]


def test_extreme_delta_stays_finite():
    agent = tiercel.compile_rules("SENSE x NUMBER\nACTIONS 2\nOTHERWISE action = 0").add_history()
    states, _ = agent.encode_episodes([[3e38], [-3e38], [3e38]], [0, 0, 0])
    assert np.isfinite(states).all()


def test_commands_explain_and_train_with_history(run_command, tmp_path):
    guard = tiercel.compile_rules(read_code_blocks("docs/history.md", "text")[0])
    guard.save(tmp_path / "guard")
    output = run_command("explain", "guard", "health=40", "PREVIOUS(action)=Flee")
    assert output.startswith("Flee\nBecause: IF health < 60 AND PREVIOUS(action) = Flee")

    text = "IF DELTA(obs[2]) + 0.05 * obs[2] > 0 THEN action = 1\nOTHERWISE action = 0"
    tiercel.compile_rules(text, "CartPole-v1").save(tmp_path / "pole")
    run_command("train", "CartPole-v1", "--start", "pole", "--history", "--steps", 50)
    trained = tiercel.load(tmp_path / "npc.tiercel")
    assert len(trained.history_features) == 10
    assert "DELTA(obs[2])" in trained.rules()[0].statement
    assert "PREVIOUS(action)" in (tmp_path / "npc.tiercel.html").read_text("utf-8")
