"""Faithfulness of copies: rare actions, buttons, label sets, history and short lists."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tiercel import Agent, NamedBox, NamedDiscrete
from tiercel.induction.dataset import draw_stratified_rows

ROW_COUNT = 1500


def fit_agent(observation_space, action_space, observations, actions, **options):
    agent = Agent(observation_space, action_space, **options)
    agent.imitate(observations, actions)
    return agent


def list_statements(agent):
    return [rule.statement for rule in agent.rules()]


@seed(0)
@settings(max_examples=40)
@given(st.lists(st.integers(1, 3000), min_size=1, max_size=5), st.integers(100, 400))
def test_stratified_rows_keep_every_label_and_its_frequency(counts, max_count):
    labels = np.repeat(np.arange(len(counts)), counts)
    rows, weights = draw_stratified_rows(labels, max_count, np.random.default_rng(0))
    assert len(rows) == min(max_count, len(labels)) and (np.diff(rows) > 0).all()
    assert np.bincount(labels[rows], weights) / len(rows) == pytest.approx(
        np.divide(counts, len(labels)), rel=1e-4
    )


@pytest.mark.parametrize("noise", [0, 0.1])
def test_rare_action_survives_subsampling(noise):
    generator = np.random.default_rng(0)
    states = np.column_stack([generator.integers(100, size=200_000), np.zeros(200_000)])
    actions = ((states[:, 0] < 40) ^ (generator.random(200_000) < noise)).astype(int)
    states[::20_000, 1], actions[::20_000] = 1, 2
    agent = fit_agent(Box(0, 100, (2,)), Discrete(3), states, actions, max_memory=2000)
    assert agent.act_batch([[10, 0], [90, 0], [10, 1], [90, 1]]).tolist() == [1, 0, 2, 2]


def test_action_that_is_never_the_likeliest_is_played_where_it_was_recorded():
    generator = np.random.default_rng(0)
    states = generator.random((ROW_COUNT, 2))
    jumps = (states[:, 0] < 0.2) & (generator.random(ROW_COUNT) < 0.35)
    played = fit_agent(Box(0, 1, (2,)), Discrete(2), states, jumps).act_batch(states)
    assert 0.5 < played.sum() / jumps.sum() < 2
    assert (states[played > 0, 0] < 0.2).mean() > 0.95


def test_unpredictable_held_keys_give_the_commonest_action():
    generator = np.random.default_rng(0)
    actions = generator.choice(3, 60, p=[0.7, 0.2, 0.1]).repeat(10)
    states = generator.random((600, 3))
    assert not fit_agent(Box(0, 1, (3,)), Discrete(3), states, actions).act_batch(states).any()


def test_only_recorded_button_combinations_are_played():
    generator = np.random.default_rng(0)
    combinations = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1]])
    states = generator.random((ROW_COUNT, 3))
    labels = (states + generator.normal(0, 0.4, states.shape)).argmax(axis=1)
    agent = fit_agent(Box(0, 1, (3,)), MultiBinary(3), states, combinations[labels])
    played = agent.act_batch(generator.random((500, 3)))
    assert np.unique(played, axis=0).tolist() == sorted(combinations.tolist())
    assert len(agent) <= 32


@seed(0)
@settings(max_examples=15, deadline=None)
@given(st.integers(0, 2**32), st.integers(2, 200), st.sampled_from([0, 0.3]))
def test_every_rule_plays_an_action_that_its_samples_show(data_seed, row_count, noise):
    generator = np.random.default_rng(data_seed)
    states = generator.integers(6, size=(row_count, 3))
    labels = generator.integers(4, size=(6, 6))[states[:, 0], states[:, 1] // 3]
    labels = np.where(generator.random(row_count) < noise, states[::-1, 2] % 4, labels)
    rules = fit_agent(Box(0, 5, (3,)), Discrete(5), states, labels).rules()
    assert all(rule.support > 0 and rule.value > 0 for rule in rules)
    assert sum(rule.support for rule in rules) == row_count


def test_chain_of_conditions_keeps_one_rule_for_each_branch():
    states = np.random.default_rng(0).integers(10, size=(4000, 6))
    a, b, c, d, e, f = states.T
    conditions = [a < 1, (b < 5) & (c < 3) & (d > 2), e < 2, (f > 4) & (b > 1)]
    labels = np.select(conditions, [1, 2, 3, 4])
    agent = fit_agent(Box(0, 9, (6,)), Discrete(5), states, labels)
    assert len(agent) == 5 and (agent.act_batch(states) == labels).all()


def test_label_sets_are_learned():
    kinds, stances = ["bat", "bear", "cow", "elk", "wolf"], ["Alert", "Stunned", "Walking"]
    space = NamedBox(["kind", "stance"], labels={"kind": kinds, "stance": stances})
    states = np.random.default_rng(0).integers([5, 3], size=(ROW_COUNT, 2))
    flees = np.isin(states[:, 0], [1, 4]) & (states[:, 1] != 1)
    agent = fit_agent(space, NamedDiscrete(["Graze", "Flee"]), states, flees)
    assert list_statements(agent) == [
        "IF kind IN bear, wolf AND stance != Stunned THEN Flee",
        "OTHERWISE Graze",
    ]


def generate_walk(generator):
    """Return two slowly changing features."""
    return (np.abs(generator.normal(0, 9, (ROW_COUNT, 2)).cumsum(axis=0) % 200 - 100)).round()


def test_latch_is_the_only_history_that_is_kept():
    states, actions = generate_walk(np.random.default_rng(0)), [0]
    for health in states[:, 0]:
        actions.append(int(health < (70 if actions[-1] else 30)))
    spaces = NamedBox(["health", "x"]), NamedDiscrete(["Fight", "Flee"])
    agent = fit_agent(*spaces, states, actions[1:], history=True)
    assert [agent.act(state) for state in states] == actions[1:]
    text = " ".join(list_statements(agent))
    assert len(agent) <= 3 and text.count("(") == text.count("PREVIOUS(action)") == 1


def test_copy_of_a_player_who_holds_keys_does_not_repeat_its_last_action():
    generator = np.random.default_rng(0)
    states = generate_walk(generator)
    actions = (states[::10, 0] + generator.normal(0, 25, ROW_COUNT // 10) > 50).repeat(10)
    agent = fit_agent(Box(0, 100, (2,)), Discrete(2), states, actions, history=True)
    played = np.array([agent.act(state) for state in states])
    assert "(action" not in " ".join(list_statements(agent))
    assert (played == (states[:, 0] > 50)).mean() > 0.75


def test_formula_uses_history_that_pays():
    states = generate_walk(np.random.default_rng(0))
    aims = 0.01 * np.diff(states[:, :1], axis=0, prepend=states[:1, :1])
    agent = fit_agent(NamedBox(["x", "y"]), Box(-1, 1), states, aims, history=True)
    assert list_statements(agent) == ["OTHERWISE action = 0.01 * DELTA(x)"]


def test_many_features_are_screened():
    states = np.random.default_rng(0).normal(size=(400, 600))
    agent = fit_agent(Box(-9, 9, (600,)), Discrete(2), states, states[:, 417] > 0)
    assert len(agent) == 2 and "obs[417]" in list_statements(agent)[0]
