"""The behavior that agents of every strategy share."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st
from logging_envs import LoggingEnv

import tiercel
from tiercel import Agent, NamedBox, NamedDiscrete

REWARD_STRATEGIES = ["default", "rl", "ql"]

leaf_spaces = st.sampled_from(
    [
        Box(-3, 5, (2,)),
        Box(0, 1, ()),
        Box(-2, 2, (2, 2), np.float64),
        Box(0, 4, (1,), np.int64),
        Discrete(3),
        Discrete(4, start=-2),
        MultiDiscrete([2, 5], start=[1, 0]),
        MultiDiscrete([[2, 3], [4, 1]]),
        MultiBinary(3),
        NamedDiscrete(["run", "hide"]),
        NamedBox(["near", "far"], 0, 9),
    ]
)
nested_spaces = st.recursive(
    leaf_spaces,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=2).map(Tuple)
        | st.dictionaries(st.sampled_from("zab"), parts, min_size=1, max_size=2).map(Dict)
    ),
    max_leaves=4,
)


def train_on_cartpole(strategy, steps=300, seed=0):
    env = gymnasium.make("CartPole-v1")
    agent = Agent(env.observation_space, env.action_space, seed, strategy=strategy)
    agent.learn(env, steps)
    return agent, env


@given(nested_spaces, nested_spaces)
def test_any_spaces_can_be_imitated_trained_and_saved(tmp_path, features, actions):
    features.seed(0), actions.seed(0)
    agent, obs, action = Agent(features, actions), features.sample(), actions.sample()
    assert actions.contains(agent.act(obs))
    agent.imitate([obs], [action])
    flat = [gymnasium.spaces.flatten(actions, one) for one in (agent.act(obs), action)]
    np.testing.assert_allclose(*flat, atol=0.12)
    for _ in range(60):
        action, next_obs = agent.act(obs, explore=True), features.sample()
        assert actions.contains(action)
        agent.observe(
            obs,
            action,
            float(np.sum(gymnasium.spaces.flatten(actions, action))),
            next_obs,
            False,
            False,
        )
        obs = next_obs
    agent.save(tmp_path / "agent")
    loaded = tiercel.load(tmp_path / "agent")
    assert (loaded.observation_space, loaded.action_space) == (features, actions)
    assert loaded.rules() == agent.rules()
    np.testing.assert_equal(loaded.act_batch([obs])[0], agent.act(obs))


@pytest.mark.parametrize("strategy", REWARD_STRATEGIES)
def test_the_same_seed_gives_the_same_file(strategy):
    first, again, other = (
        train_on_cartpole(strategy, seed=seed)[0].serialize() for seed in (1, 1, 2)
    )
    assert first == again != other


@pytest.mark.parametrize("strategy", REWARD_STRATEGIES)
def test_learning_continues_where_it_stopped(strategy):
    divided, env = train_on_cartpole(strategy, 133)
    divided.act(np.zeros(4)), divided.rules()
    divided.learn(env, 467)
    assert divided.serialize() == train_on_cartpole(strategy, 600)[0].serialize()


@pytest.mark.parametrize("strategy", REWARD_STRATEGIES)
def test_a_loaded_agent_learns_as_the_original_would(strategy, tmp_path):
    agent, _ = train_on_cartpole(strategy, 4500)
    agent.save(tmp_path / "before")
    loaded = tiercel.load(tmp_path / "before")
    for one in (agent, loaded):
        one.learn(gymnasium.make("CartPole-v1"), 1500)
    assert agent.serialize() == loaded.serialize()


def test_an_environment_used_between_calls_is_reset():
    agent, env = train_on_cartpole("rl", 3)
    env.reset()
    while not env.step(0)[2]:
        pass
    assert agent.learn(env, episodes=1)[0].steps > 7


@pytest.mark.parametrize("strategy", REWARD_STRATEGIES)
def test_act_batch_predict_and_explain_agree_with_act(strategy):
    agent, _ = train_on_cartpole(strategy, 2000)
    observations = np.random.default_rng(0).normal(0, 0.1, (40, 4))
    actions = [agent.act(obs) for obs in observations]
    assert set(actions) == {0, 1}
    assert (
        agent.act_batch(observations).tolist() == agent.predict(observations)[0].tolist() == actions
    )
    assert agent.predict(observations[0]) == (actions[0], None)
    assert len(agent.rules()) == len(agent)
    for obs, action in zip(observations, actions, strict=True):
        assert all(rule.action == f"action = {action}" for rule in agent.explain(obs))


@pytest.mark.parametrize("strategy", REWARD_STRATEGIES)
@pytest.mark.parametrize("explore", [False, True])
def test_masks_are_obeyed(strategy, explore):
    agent, _ = train_on_cartpole(strategy)
    observations = np.random.default_rng(0).normal(0, 0.1, (100, 4))
    masks = np.eye(2, dtype=bool)[np.arange(100) % 2]
    assert [agent.act(*pair, explore) for pair in zip(observations, masks, strict=True)] == [
        0,
        1,
    ] * 50
    assert agent.act_batch(observations, masks).tolist() == [0, 1] * 50


def test_masks_of_branches_come_flat_or_nested():
    agent = Agent(Discrete(2), Dict(move=MultiDiscrete([2, 3]), aim=Box(0, 1)))
    for mask in ([0, 1, 0, 0, 1], ([0, 1], [0, 0, 1])):
        assert agent.act(0, {"move": mask})["move"].tolist() == [1, 2]


VALID_OBS = np.zeros(4)


@pytest.mark.parametrize("strategy", ["default", "dsl"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: a.act([0, np.nan, 0, 0]), r"obs\[1\] = NaN"),
        (lambda a: a.act([0, 0, 0]), r"shape \(3,\)"),
        (lambda a: a.act("left"), "must be numbers"),
        (lambda a: a.act(VALID_OBS, [False, False], explore=True), "allows no value"),
        (lambda a: a.act(VALID_OBS, [True]), "one flag for each action"),
        (lambda a: a.imitate([VALID_OBS, VALID_OBS + np.inf], [0, 1]), "Row 1.*finite"),
        (lambda a: a.imitate([VALID_OBS, VALID_OBS], [0, 2]), "Row 1.*from 0 to 1"),
        (lambda a: a.imitate([VALID_OBS, VALID_OBS], [0, 0.5]), "expected an integer"),
        (lambda a: a.imitate([VALID_OBS, VALID_OBS], [0]), "one action for each"),
        (lambda a: a.observe(VALID_OBS, 7, 0, VALID_OBS, False, False), "from 0 to 1"),
        (lambda a: a.observe(VALID_OBS, 0, np.nan, VALID_OBS, False, False), "reward is nan"),
        (lambda a: a.observe(VALID_OBS, 0, 0, VALID_OBS + np.nan, False, False), "NaN"),
        (lambda a: a.learn(gymnasium.make("MountainCar-v0"), 5), "observation space"),
        (lambda a: a.learn(gymnasium.make("CartPole-v1"), -5), "from 0 up"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(strategy, call, message):
    agent, _ = train_on_cartpole(strategy, 50)
    before = agent.serialize()
    with pytest.raises(ValueError, match=message):
        call(agent)
    assert agent.serialize() == before


@pytest.mark.parametrize(
    ("features", "actions", "options", "message"),
    [
        (Box(0, 255, (84, 84, 3), np.uint8), Discrete(2), {}, "looks like an image"),
        (Dict(view=Box(0, 1, (3, 64, 64))), Discrete(2), {}, "looks like an image"),
        (Box(0, 1, (10**6,)), Discrete(2), {}, "1 to 4096"),
        (Text(5), Discrete(2), {}, "Use Gymnasium's Box"),
        (Discrete(2), Box(-np.inf, np.inf), {}, "unbounded"),
        (Discrete(2), Discrete(10**6), {}, "limit is 4096"),
        (Discrete(2), Discrete(2), {"strategy": "ppo"}, "no strategy 'ppo'"),
        (Discrete(2), Discrete(2), {"learning_rate": 1}, "no option 'learning_rate'"),
        (Discrete(2), Discrete(2), {"max_rules": 0}, "max_rules"),
    ],
)
def test_unsupported_spaces_and_options_are_refused(features, actions, options, message):
    with pytest.raises(ValueError, match=message):
        Agent(features, actions, **options)


def test_rules_use_the_names_and_units_of_the_game():
    features = Dict(
        health=Box(0, 100), armed=Discrete(2), enemy=NamedDiscrete(["rat", "bat", "ogre"])
    )
    agent = Agent(features, NamedDiscrete(["Fight", "Flee"]))
    observations = [
        {"health": h, "armed": a, "enemy": e}
        for h in (20, 40, 90)
        for a in (0, 1)
        for e in range(3)
    ]
    agent.imitate(
        observations,
        [s["health"] < 30 or (s["enemy"] == 2 and not s["armed"]) for s in observations],
    )
    assert list(map(str, agent.rules())) == [
        "IF health <= 30 THEN Flee  # agreement 1, support 6",
        "IF NOT armed AND enemy = ogre THEN Flee  # agreement 1, support 2",
        "OTHERWISE Fight  # agreement 1, support 10",
    ]


def test_special_names_are_quoted():
    agent = Agent(
        Dict({"a AND\nb": Discrete(2)}), NamedDiscrete(["THEN", 'say "hi"']), strategy="il"
    )
    agent.imitate([{"a AND\nb": 1}], [1])
    assert str(agent.rules()[0]).startswith(r'IF "a AND\nb" THEN "say \"hi\""')


def test_a_copy_with_a_smaller_replay_buffer_keeps_the_newest_steps():
    agent, env = train_on_cartpole("default")
    smaller = agent.copy(max_memory=100)
    states = smaller.get_representative_states()
    assert smaller.steps == 300 and 80 < len(states) < 100
    assert (states == agent.get_representative_states()[-len(states) :]).all()
    smaller.learn(env, 200)
    assert smaller.steps == 500


def test_a_summary_keeps_constraints_and_options():
    agent = Agent(NamedBox(["health"], 0, 100), NamedDiscrete(["Fight", "Flee"]), max_terms=1)
    agent.imitate([[health] for health in range(100)], [health < 30 for health in range(100)])
    agent.order("NEVER Fight IF 50 < health < 50.01\nPIN IF health < 0.01 THEN Fight")
    agent.correct([90], 1)
    summary, agreement = tiercel.summarise(agent, 5)
    assert [summary.act([health]) for health in (0.005, 10, 50.005, 60, 90)] == [0, 1, 1, 0, 1]
    assert [rule.kind for rule in summary.rules()] == ["ban", "pin", "pin", "learned", "learned"]
    assert agreement == 1 and summary.options["max_terms"] == 1


def test_a_constraint_applies_to_the_episode_in_progress():
    env = LoggingEnv(max_length=1000)
    agent = Agent(env.observation_space, env.action_space)
    agent.learn(env, 3)
    allowed = int(np.flatnonzero(env.mask)[-1])
    agent.order(f"PIN OTHERWISE {allowed}")
    agent.learn(env, 1)
    assert env.log[-1].action == allowed and env.log[-1].state == env.log[-2].next_state


def test_a_summary_keeps_the_fallback_of_a_banned_action():
    agent = tiercel.compile_rules(
        "SENSE health FROM 0 TO 100\nSENSE distance FROM 0 TO 100\n"
        "ACTIONS ONE OF Attack, Idle, Flee, Patrol\nNEVER Attack IF health < 50\n"
        "IF distance < 80 THEN Attack\nIF health < 30 THEN Flee\nOTHERWISE Patrol"
    )
    assert tiercel.summarise(agent, 10)[1] > 0.99
