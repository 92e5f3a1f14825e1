import numpy as np
import pytest
from gymnasium.spaces import Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from tiercel.encoding.actions import ActionEncoder
from tiercel.learners.base import Transition
from tiercel.learners.default import transition_table
from tiercel.learners.default.tabular_planner import TabularPlanner

ACTIONS = ActionEncoder(Discrete(2))


def train_planner(seed, state_count=10, planner=None):
    planner, mask = planner or TabularPlanner(1, ACTIONS, 0.9), ACTIONS.full_mask
    samples = np.random.default_rng(seed).integers([state_count, 2, state_count], size=(600, 3))
    for state, action, successor in np.float32(samples)[..., None]:
        planner.update(
            Transition(state, action, action.item(), successor, False, False, mask, mask)
        )
    return planner


@settings(deadline=None)
@given(st.integers(0, 2**32))
def test_planned_values_solve_empirical_bellman_equation(seed):
    generator, table = np.random.default_rng(seed), transition_table.create_table(5, 2)
    table.action_masks[:] = True
    counts, reward_sums = np.zeros((5, 2, 5)), np.zeros((5, 2))
    for state, action_index in np.tile(np.argwhere(table.action_masks)[2:], (6, 1)):
        reward, next_state = generator.normal(), generator.integers(5)
        transition_table.add_sample(table, state, action_index, reward, next_state)
        counts[state, action_index, next_state] += 1
        reward_sums[state, action_index] += reward
    parameters = transition_table.BackupParameters(0.9, 0.0, 0.0, 0.0)
    transition_table.iterate_values(table, 4, 1, 0, 1000, parameters)
    values = table.values[:, transition_table.EXPECTED]
    assert values == pytest.approx(
        ((reward_sums + 0.9 * counts @ values) / 6).max(axis=1), abs=1e-5
    )


def test_loaded_planner_continues_identically():
    original, loaded = train_planner(0), TabularPlanner(1, ACTIONS, 0.9)
    loaded.set_state(original.get_state())
    np.testing.assert_equal(*(train_planner(1, 12, p).get_state() for p in (original, loaded)))


def test_reset_planner_equals_new_planner():
    planner = train_planner(0)
    planner.reset()
    np.testing.assert_equal(train_planner(1, 10, planner).get_state(), train_planner(1).get_state())


@pytest.mark.parametrize("key", ["successors", "states"])
def test_out_of_range_index_or_duplicate_state_is_rejected(key):
    state = train_planner(0).get_state()
    state[key][:] = 9999
    with pytest.raises(ValueError, match=key):
        TabularPlanner(1, ACTIONS, 0.9).set_state(state)


def test_nonrecurring_states_are_not_stored():
    planner = train_planner(0, 10**6)
    assert not planner.is_reliable and not planner.get_state()["states"].size
