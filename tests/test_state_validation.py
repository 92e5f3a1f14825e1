"""get_state and set_state of the papers' learners, the rule list and the constraints."""

import re
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.vectors import VectorEncoder
from tiercel.learners.base import Transition
from tiercel.learners.network import NetworkLearner
from tiercel.learners.q_table import QTable
from tiercel.learners.td_falcon import TdFalcon
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.constraints import Constraint, ConstraintSet
from tiercel.policy.rule_list import RuleList
from tiercel.rng import create_rng_state
from tiercel.rules.program import RuleProgram, split_rows

FEATURES = VectorEncoder(Box(0, 1, (2,)), "observation", "obs")
ACTIONS = ActionEncoder(Discrete(8))
MIXED_ACTIONS = ActionEncoder(Tuple([Discrete(8), Box(0, 1)]))
LEARNERS = {"network": NetworkLearner, "table": QTable, "falcon": partial(TdFalcon, vigilance=0.9)}
PROGRAM = RuleProgram("""
NEVER action[0] = 2 IF obs[0] > 0.5
PIN IF obs[0] - obs[1] > 0 THEN action[1] = 0.3
IF obs[0] + obs[1] > 1 THEN action[0] = 1
OTHERWISE action[0] = 0 AND action[1] = 0.6""")


def train_learner(learner, seed):
    generator, mask = np.random.default_rng(seed), ACTIONS.full_mask
    for _ in range(30):
        state, next_state = generator.random((2, 2), np.float32)
        action, reward = np.float32([generator.integers(8)]), generator.normal()
        learner.update(Transition(state, action, reward, next_state, False, False, mask, mask))
    return learner


def create_learner(name, seed=0):
    return train_learner(LEARNERS[name](FEATURES, ACTIONS, create_rng_state(seed)), seed)


def copy_state(state):
    return {key: array.copy() for key, array in state.items()}


def replace_value(state, key, index, value):
    state = copy_state(state)
    state[key][index] = value
    return state


@pytest.mark.parametrize("name", LEARNERS)
def test_set_state_replaces_all_state_and_shares_no_arrays(name):
    source, destination = create_learner(name, seed=0), create_learner(name, seed=1)
    state = source.get_state()
    expected = copy_state(state)
    destination.set_state(state)
    np.testing.assert_equal(destination.get_state(), expected)
    train_learner(source, seed=2)
    train_learner(destination, seed=3)
    np.testing.assert_equal(state, expected)


@pytest.mark.parametrize(
    ("name", "key", "index", "value", "message"),
    [
        ("network", "step_count", 0, -1, "step_count contains -1; expected 0 to"),
        ("network", "hidden_weights", 0, np.inf, "hidden_weights contains inf; expected a finite"),
        ("network", "output_weights", 0, -np.inf, "output_weights contains -inf"),
        ("network", "mean_squared_reward", 0, np.inf, "mean_squared_reward contains inf"),
        ("table", "step_count", 0, 2**63 - 1, "step_count contains"),
        ("table", "cells", 0, 8, "cells contains 8; expected 0 to 7"),
        ("table", "cells", ..., 0, "twice for cell [0 0]"),
        ("table", "entries", (0, 0), 12, "(action) contains 12; expected 0 to 7"),
        ("table", "entries", (0, 0), 0.5, "(action) contains 0.5; expected an integer"),
        ("table", "entries", (0, 1), np.inf, "(Q-value) contains inf"),
        ("table", "entries", (0, 2), np.inf, "(visit count) contains inf"),
        ("falcon", "support", 0, -1, "support contains -1"),
        ("falcon", "weights", 0, 2, "weights contains 2; expected 0 to 1"),
        ("falcon", "weights", np.s_[4:12, 1], 0, "weights has 0 actions in code 1; expected 1"),
        ("falcon", "mean_absolute_reward", 0, -1, "mean_absolute_reward contains -1"),
    ],
)
def test_invalid_state_is_rejected_and_leaves_learner_unchanged(name, key, index, value, message):
    learner = create_learner(name)
    expected = learner.get_state()
    state = replace_value(train_learner(create_learner(name), 1).get_state(), key, index, value)
    with pytest.raises(ValueError, match=re.escape(message)):
        learner.set_state(state)
    np.testing.assert_equal(learner.get_state(), expected)


@pytest.mark.parametrize(
    ("key", "index", "value", "message"),
    [
        ("encoded_actions", 0, 12, "rules.encoded_actions contains 12; expected 0 to 7"),
        ("encoded_actions", 2, 5, "rules.encoded_actions contains 5; expected 0 to 4"),
        ("encoded_actions", 0, 0.6, "rules.encoded_actions contains 0.6; expected an integer"),
        ("branches", 2, 2, "rules.branches contains 2; expected 0 to 1"),
        ("branches", 0, 1, "rules.branches has the runs [1 0 1]"),
        ("branches", 2, 0, "rules.branches has the runs [0]"),
        ("lower", 0, np.inf, "rules.lower contains inf"),
        ("upper", 0, -np.inf, "rules.upper contains -inf"),
        ("upper", 1, 3, "rules.upper contains 3 in the last rule of a branch; expected inf"),
        ("support", 0, -1, "rules.support contains -1"),
        ("linear_weights", 0, 0, "rules.linear_weights contains a row of zeros"),
        ("linear_weights", 0, np.inf, "rules.linear_weights contains inf"),
    ],
)
def test_invalid_rule_list_state_is_rejected(key, index, value, message):
    rules, _ = split_rows(PROGRAM.parse_lines(FEATURES.columns, MIXED_ACTIONS))
    state = RuleList.from_box_rules(rules, MIXED_ACTIONS).get_state()
    np.testing.assert_equal(RuleList.from_state(state, 2, MIXED_ACTIONS).get_state(), state)
    with pytest.raises(ValueError, match=re.escape(message)):
        RuleList.from_state(replace_value(state, key, index, value), 2, MIXED_ACTIONS)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        ((0, 1), 2, "(branch) contains 2; expected 0 to 1"),
        ((0, 1), 0.5, "(branch) contains 0.5; expected an integer"),
        ((0, 2), 8, "(action) contains 8; expected 0 to 7"),
        ((0, 2), 1.5, "(action) contains 1.5; expected an integer"),
        ((1, 0), -np.inf, "(weight) contains -inf"),
        ((0, 3), np.inf, "constraints.rows contains inf"),
    ],
)
def test_invalid_constraint_state_is_rejected(index, value, message):
    constraints = ConstraintSet(2, MIXED_ACTIONS)
    constraints.add(split_rows(PROGRAM.parse_lines(FEATURES.columns, MIXED_ACTIONS))[1])
    state = constraints.get_state()
    constraints.set_state(state)
    with pytest.raises(ValueError, match=re.escape(message)):
        constraints.set_state(replace_value(state, "constraints.rows", index, value))
    np.testing.assert_equal(constraints.get_state(), state)


def test_constraints_copy_bounds_of_added_rules():
    rule = BoxRule(np.zeros(2, np.float32), np.ones(2, np.float32), 0, 1, 0, 0)
    constraints = ConstraintSet(2, ACTIONS)
    constraints.add([Constraint(rule, np.inf)])
    constraints.add_feedback(np.zeros(2, np.float32), rule, 1)
    expected = constraints.get_state()
    rule.lower[:] = 0.5
    np.testing.assert_equal(constraints.get_state(), expected)


def test_rule_list_shares_no_arrays_with_its_input_or_state():
    table = RuleList.create_initial(2, ACTIONS).table
    rule_list = RuleList([table], ACTIONS)
    for array in (*table, *rule_list.get_state().values()):
        assert not any(np.shares_memory(array, own_array) for own_array in rule_list.table)
