import numpy as np
from gymnasium.spaces import Box, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

import tiercel
from tiercel.policy.box_rule import BoxRule


@given(st.integers(0, 999), st.sampled_from([1, 63, 64, 200, 5000]), st.sampled_from([3, 1000]))
def test_index_matches_linear_search(seed, rule_count, level_count):
    generator, rules = np.random.default_rng(seed), []
    states = generator.integers(level_count, size=(40, 6)).astype(np.float32)
    expected = []
    for branch in range(2):
        lower = generator.integers(level_count, size=(rule_count, 6)).astype(np.float32)
        upper = lower + np.float32(level_count // 4)
        for bounds, infinity in ((lower, -np.inf), (upper, np.inf)):
            bounds[generator.random(bounds.shape) < 0.1] = bounds[-1] = infinity
        action_indices = generator.integers(50, size=rule_count)
        rules += [
            BoxRule(*row[:2], branch, row[2], 0, 0)
            for row in zip(lower, upper, action_indices, strict=True)
        ]
        is_match = ((lower <= states[:, None]) & (states[:, None] <= upper)).all(axis=2)
        expected.append(action_indices[is_match.argmax(axis=1)].tolist())
    agent = tiercel.Agent(Box(0, level_count, (6,)), MultiDiscrete([50, 50]))
    agent.set_rules(rules, [])
    assert agent.act_batch(states).T.tolist() == expected
    assert agent.act(states[0]).tolist() == [branch_actions[0] for branch_actions in expected]
