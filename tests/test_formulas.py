"""Formulas and rule ids in rule lists and constraints."""

import numpy as np
import pytest
from gymnasium import spaces

from tiercel.encoding.actions import ActionEncoder
from tiercel.policy.box_rule import BoxRule, Formula
from tiercel.policy.constraints import Constraint, ConstraintSet
from tiercel.policy.rule_list import RuleList

ACTIONS = ActionEncoder(spaces.Tuple([spaces.Discrete(3), spaces.Box(-0.3, 0.7, ())]))
FORMULA = Formula(((0, 1.0), (1, -0.25)), 0.125)


def create_rule(branch, encoded_action, min_x=-np.inf, **fields):
    lower, upper = np.float32([min_x, -np.inf]), np.full(2, np.inf, np.float32)
    return BoxRule(lower, upper, branch, encoded_action, 0, 0, **fields)


def create_rule_list():
    rules = [
        create_rule(0, 1, -5, rule_id=0),
        create_rule(1, 2, -5, rule_id=0, formula=FORMULA),
        create_rule(0, 2),
        create_rule(1, 1),
    ]
    return RuleList.from_box_rules(rules, ACTIONS)


@pytest.mark.parametrize(
    ("state", "expected"),
    [((0.25, 1), 0.125), ((3e38, -3e38), 0.7), ((0, 3e38), -0.3), ((-6, 0), -0.05)],
)
def test_formula_is_evaluated_and_clipped(state, expected):
    rule_list, state = RuleList.from_state(create_rule_list().get_state(), 2, ACTIONS), [state]
    actual = rule_list.select_action(np.float32(state)[0], ACTIONS.full_mask)
    assert ACTIONS.decode(actual)[1] == pytest.approx(expected, abs=1e-7)
    assert (rule_list.select_actions(np.float32(state), ACTIONS.full_mask[None]) == actual).all()
    if expected in (-0.3, 0.7):
        assert np.float32(ACTIONS.decode(actual)[1]) == np.float32(expected)


def test_rows_that_share_an_id_count_once():
    rule_list = create_rule_list()
    assert (len(rule_list), rule_list.row_count) == (3, 4)
    assert [rule.rule_id for rule in rule_list.box_rules] == [0, None, 0, None]
    assert [rule.formula for rule in rule_list.box_rules] == [None, None, FORMULA, None]


def test_state_without_formulas_and_ids_loads():
    state = create_rule_list().get_state()
    del state["formula_weights"], state["formula_intercepts"], state["rule_ids"]
    assert len(RuleList.from_state(state, 2, ACTIONS)) == 4


@pytest.mark.parametrize(
    ("key", "index", "value", "message"),
    [
        ("formula_weights", 0, 1, "discrete branch"),
        ("formula_weights", 2, np.inf, "finite"),
        ("formula_intercepts", 2, np.inf, "finite"),
        ("rule_ids", 1, 0, "increasing ids"),
        ("rule_ids", 1, -2, "expected -1"),
        ("lower", 0, 1, "different conditions"),
    ],
)
def test_invalid_state_is_rejected(key, index, value, message):
    state = create_rule_list().get_state()
    state[key][index] = value
    with pytest.raises(ValueError, match=message):
        RuleList.from_state(state, 2, ACTIONS)


def test_pinned_formula_is_saved_and_applied():
    saved, loaded = ConstraintSet(2, ACTIONS), ConstraintSet(2, ACTIONS)
    saved.add([Constraint(create_rule(1, 2, formula=FORMULA), np.inf)])
    loaded.set_state(saved.get_state())
    actual = loaded.apply_pins(np.float32([0.5, 1]), np.zeros(2, np.float32))
    assert ACTIONS.decode(actual)[1] == pytest.approx(0.375)
