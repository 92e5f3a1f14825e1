import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.spaces import Column
from tiercel.learners.default.advantage_model import AdvantageConfig, AdvantageModel
from tiercel.learners.default.incremental_task import IncrementalTask
from tiercel.learners.default.linear_td import compute_td_errors
from tiercel.learners.default.replay_buffer import ReplayBuffer
from tiercel.rng import create_rng_state

ACTIONS, CONFIG = ActionEncoder(Discrete(2)), AdvantageConfig()
STATES, TEACHER_ACTIONS = np.float32([[0], [1]]), np.zeros((2, 1), np.float32)


def create_model(actions=ACTIONS):
    """Return a model with the condition feature == 0."""
    features = [Column("flag", 0, 1, True)]
    return AdvantageModel.create(features, actions, STATES, TEACHER_ACTIONS, CONFIG)


def create_replay_buffer(features, actions, rewards, npc_count=1):
    """Return a full buffer in which the teacher's action is 0 and the NPCs' rows alternate."""
    replay_buffer = ReplayBuffer(len(features), 1, ACTIONS)
    arrays, replay_buffer.stop = replay_buffer.arrays, len(features)
    arrays.states[:, 0], arrays.encoded_actions[:, 0] = features, actions
    arrays.rewards[:], arrays.action_masks[:] = rewards, True
    arrays.next_offsets[:-npc_count] = npc_count
    return replay_buffer


def generate_samples(advantages, scale=1):
    generator = np.random.default_rng(0)
    features, actions = generator.integers(2, size=(2, 800)).repeat(5, axis=1)
    return features, actions, scale * generator.normal(actions * np.take(advantages, features))


def fit_scores(model, replay_buffer):
    """Run one refit. Return the scores of action 1 where the feature is 0 and 1."""
    for step_count in range(128):
        model.update(replay_buffer, step_count)
    return model.compute_scores(STATES, TEACHER_ACTIONS)[:, 1]


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize("advantages", [(0, 0), (0.5, 0.5), (0.5, -0.5), (-0.5, 0.5)])
def test_action_is_preferred_only_where_advantage_is_positive(advantages, scale):
    scores = fit_scores(create_model(), create_replay_buffer(*generate_samples(advantages, scale)))
    assert (scores > 0).tolist() == [advantage > 0 for advantage in advantages]


def test_advantage_estimate_outlasts_its_replay_data():
    generator, model = np.random.default_rng(0), create_model()
    actions = generator.integers(2, size=4000)
    fit_scores(model, create_replay_buffer(0 * actions, actions, generator.normal(actions)))
    for _ in range(5):
        rewards = generator.normal(1, size=4000)
        scores = fit_scores(model, create_replay_buffer(0 * actions, 1, rewards))
    assert (scores > 0).all()


def test_delayed_unobserved_cost_is_credited_to_its_cause():
    firing = np.random.default_rng(0).integers(2, size=4000).repeat(2)
    # Each shot costs 1 in total, distributed over steps 10 to 40 after it.
    rewards = -np.convolve(firing, np.r_[np.zeros(10), np.full(30, 1 / 30)])[: len(firing)]
    conditions = np.column_stack([firing >= 0, firing == 1])
    has_action, is_terminal = np.arange(len(firing)) < len(firing) - 1, firing < 0
    sequence = conditions, conditions[:, :1], np.float32(rewards), has_action, is_terminal
    task = IncrementalTask(compute_td_errors(*sequence, CONFIG.discount, CONFIG.average_rate))
    td_errors = task.finish()[0] * np.sqrt(np.mean(rewards**2))
    firing_errors, idle_errors = (
        td_errors[:-1][(firing[:-1] == 0) & (firing[1:] == next_action)] for next_action in (1, 0)
    )
    assert firing_errors.mean() - idle_errors.mean() < -1


def test_interleaved_npcs_give_same_scores_as_consecutive_sequences():
    samples = generate_samples((0.5, -0.5))
    consecutive = create_replay_buffer(*samples)
    consecutive.arrays.next_offsets[999::1000] = 0
    interleaved = create_replay_buffer(*(array.reshape(4, -1).T.ravel() for array in samples), 4)
    for array in interleaved.arrays:  # The oldest state is in row 123.
        array[:] = np.roll(array, 123, axis=0)
    interleaved.start, interleaved.stop = 123, 4123
    scores = fit_scores(create_model(), interleaved)
    assert scores[0] > 0 > scores[1]
    assert scores.tolist() == fit_scores(create_model(), consecutive).tolist()


@pytest.mark.parametrize("save_step", [1, 5])
def test_model_saved_during_refit_continues_identically(save_step):
    replay_buffer = create_replay_buffer(*generate_samples((0.5, -0.5)))
    unsaved, saved = create_model(), create_model()
    for step_count in range(save_step):
        for model in unsaved, saved:
            model.update(replay_buffer, step_count)
    state = saved.get_state()
    assert "refit.delay" in state
    models = unsaved, saved, AdvantageModel.from_state(state, 1, ACTIONS, CONFIG)
    replay_buffer.arrays.rewards[:] = 0  # The refit must use its snapshot.
    for step_count in range(save_step, 128):
        for model in models:
            model.update(replay_buffer, step_count)
        scores = [model.compute_scores(STATES, TEACHER_ACTIONS).tolist() for model in models]
        assert scores[0] == scores[1] == scores[2]
    assert scores[0][0][1] > 0


def test_teacher_index_selects_exact_continuous_action():
    actions, teacher_action = ActionEncoder(Box(-1, 1)), np.float32([1.3])
    action = create_model(actions).select_action(
        STATES[0], actions.full_mask, teacher_action, np.zeros(1, np.int64), create_rng_state(0)
    )
    assert action is not teacher_action and action == teacher_action


def test_out_of_range_feature_index_is_rejected():
    state = {**create_model().get_state(), "feature_indices": np.array([0, 1])}
    with pytest.raises(ValueError, match="feature_indices contains 1; expected 0 to 0"):
        AdvantageModel.from_state(state, 1, ACTIONS, CONFIG)
