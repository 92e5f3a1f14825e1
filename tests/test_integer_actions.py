"""Actions of an integer Box, such as a log's ability ids, are integers wherever they are used."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from runtimes import compute_actions
from test_export import ALL_RUNTIMES

import tiercel

RULES = """
SENSE x NUMBER
ACTIONS {"type": "Box", "dtype": "int64", "low": -1, "high": 3001}
IF x < 0 THEN 1043
"""


@pytest.mark.parametrize("runtime", ALL_RUNTIMES)
def test_export_rounds_constants_and_formulas(runtime, find_program, tmp_path):
    agent = tiercel.compile_rules(f"{RULES}OTHERWISE action = 0.5 * x")
    states = np.float32([[-1], [1.2], [20.6], [5], [7]])
    actions = compute_actions(runtime, agent, states, None, find_program, tmp_path)
    assert actions.ravel().tolist() == [1043, 1, 10, 2, 4]


def test_previous_action_is_the_integer_that_was_played():
    agent = tiercel.compile_rules(f"{RULES}IF PREVIOUS(action) = 11 THEN 7\nOTHERWISE action = x")
    assert [agent.act([x]) for x in (10.8, 50, 50)] == [11, 7, 50]


def test_constants_convert_to_a_discrete_space():
    agent = tiercel.compile_rules(f"{RULES}OTHERWISE 17")
    converted = agent.convert_spaces(Box(-9, 9, (1,)), Discrete(2000))
    assert converted.act_batch([[-1], [1]]).tolist() == [1043, 17]
