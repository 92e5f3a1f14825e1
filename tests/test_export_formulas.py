"""Exported formulas and multi-branch rules in their real runtimes."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from runtimes import RUNTIMES, compute_actions
from test_export import ALL_RUNTIMES, assert_replay_matches_python

import tiercel
from tiercel.export.state_layout import HAS_PROMOTED_POLICY
from tiercel.policy.box_rule import BoxRule, Formula, LinearCondition
from tiercel.policy.constraints import Constraint

AIM, FIRE = range(2)
LEAD = Formula(((0, 1.0), (1, 0.25)), 0.125)
SWEEP = Formula(((1, -0.5),), 0.5)
STATES = np.random.default_rng(0).normal(0, 1.5, (2000, 3)).astype(np.float32)


def create_rule(branch, encoded_action, min_x=-np.inf, **fields):
    """Return a rule that matches where the third feature is at least min_x."""
    lower = np.float32([-np.inf, -np.inf, min_x])
    return BoxRule(lower, np.full(3, np.inf, np.float32), branch, encoded_action, 0, 0, **fields)


def create_agent(lead=LEAD):
    agent = tiercel.Agent(Box(-9, 9, (3,)), Dict(aim=Box(-1, 2), fire=Discrete(3)))
    rules = [
        create_rule(AIM, 2, min_x=0.5, formula=lead, rule_id=0),
        create_rule(FIRE, 1, min_x=0.5, rule_id=0),
        create_rule(AIM, 0.7, min_x=-1, rule_id=1),
        create_rule(AIM, 1.4, formula=SWEEP, rule_id=2),
        create_rule(FIRE, 0, rule_id=2),
    ]
    condition = LinearCondition(((0, 1.0), (1, -1.0)), np.float32(2), np.float32(np.inf))
    pin = create_rule(AIM, 3, linear_conditions=(condition,), formula=Formula(((2, 0.75),), 0.0))
    agent.set_rules(rules, [Constraint(pin, np.inf)])
    return agent


def compute_agent_actions(agent, states=STATES):
    return agent.actions.vectors.encode_batch(agent.act_batch(states))


def get_formulas(agent):
    return [rule.formula for rule in agent.get_rule_list().box_rules if rule.formula]


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_decisions_match_the_agent(runtime, find_program, tmp_path):
    agent = create_agent()
    actions = compute_actions(runtime, agent, STATES, None, find_program, tmp_path)
    assert (actions[:, AIM].min(), actions[:, AIM].max()) == (-1, 2)
    assert len(np.unique(actions)) > 500
    np.testing.assert_allclose(actions, compute_agent_actions(agent), atol=1e-5)


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_infinite_features_count_as_large_numbers(runtime, find_program, tmp_path):
    agent = create_agent()
    signs = np.stack(np.meshgrid(*[[-1, 0, 1]] * 3), axis=-1).reshape(-1, 3)
    states = np.array([0, np.inf, -np.inf])[signs]
    actions = compute_actions(runtime, agent, states, None, find_program, tmp_path)
    np.testing.assert_allclose(actions, compute_agent_actions(agent, signs * 1e6), atol=1e-5)


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_nan_counts_as_0_in_a_formula(runtime, find_program, tmp_path):
    states = [[np.nan, 1, 1], [1, np.nan, -2]]
    actions = compute_actions(runtime, create_agent(), states, None, find_program, tmp_path)
    assert actions.tolist() == [[0.375, 1], [0.5, 0]]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_learning_and_mistakes_match_python(runtime, find_program, tmp_path):
    calls = [("set_skill", 0.5), ("imitate", [0, 0, 1], [2, 2]), ("imitate", [0, 0, -2], [0.5, 0])]
    for step, state in enumerate(STATES[:600].tolist()):
        calls += [("act", state), ("reward", step % 7 - 2.5)]
        calls += [("end_episode",)] * (step % 60 == 59)
    calls.append(("save_state",))
    assert_replay_matches_python(runtime, create_agent(), calls, find_program, tmp_path)


def test_state_of_another_formula_is_rejected():
    other = tiercel.Shipped(create_agent(LEAD._replace(intercept=0.25)))
    assert not tiercel.Shipped(create_agent()).load_state(other.save_state())


def test_imitating_a_formula_keeps_it():
    agent = create_agent()
    npc, states = tiercel.Shipped(agent), STATES[STATES[:, 0] - STATES[:, 1] < 2][:200]
    expected = list(npc.save_state())
    for state, action in zip(states, compute_agent_actions(agent, states), strict=True):
        npc.imitate(state.tolist(), action.tolist())
    assert npc.save_state() == expected


def test_absorb_replaces_only_the_formula_that_imitation_changed():
    agent = create_agent()
    npc = tiercel.Shipped(agent)
    for _ in range(5):
        npc.imitate([0, 0, -2], [2, 0])
    absorbed = npc.as_agent()
    assert get_formulas(absorbed) == [LEAD]
    assert len(absorbed) == len(agent) == 4
    expected = [list(npc.act(state)) for state in STATES.tolist()]
    np.testing.assert_allclose(compute_agent_actions(absorbed), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("changed_row", "expected_formulas"), [(4, [LEAD, SWEEP]), (2, [LEAD])], ids=["fire", "aim"]
)
def test_absorb_after_a_promotion_keeps_unchanged_rules(
    changed_row, expected_formulas, monkeypatch
):
    monkeypatch.setattr("tiercel.export.absorption._MAX_SYNTHETIC_STATES", 1000)
    npc = tiercel.Shipped(create_agent())
    npc.state[HAS_PROMOTED_POLICY] = 1.0
    npc.state[npc.promoted_offset + changed_row * npc.max_action_count + 2] = 1.0
    absorbed = npc.as_agent()
    assert get_formulas(absorbed)[: len(expected_formulas)] == expected_formulas
    assert [rule.rule_id for rule in absorbed.get_rule_list().box_rules].count(0) == 2
    expected = np.array([list(npc.act(state)) for state in STATES.tolist()])
    is_equal = np.isclose(compute_agent_actions(absorbed), expected, atol=1e-5)
    assert is_equal[STATES[:, 2] >= 0.5].all()
    assert is_equal[:, FIRE].mean() > 0.98
