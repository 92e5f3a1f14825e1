"""The promotion test and the NPC tracker, on simulated returns."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from hypothesis import example, given
from hypothesis import strategies as st

from tiercel.encoding.actions import ActionEncoder
from tiercel.learners.base import Transition
from tiercel.learners.default.config import DEFAULT
from tiercel.learners.default.npc_tracker import NpcTracker
from tiercel.learners.default.promotion_test import Decision, PromotionTest, Role, Status

ACTIONS = ActionEncoder(Discrete(2))
STATE, SELECTED_ACTION, OTHER_ACTION = np.float32([[0], [0], [1]])


class Simulation:
    """Calls a PromotionTest and an NpcTracker as DefaultLearner does."""

    def __init__(self, has_teacher=True):
        self.test, self.step_count, self.decisions = PromotionTest(DEFAULT), 0, []
        self.tracker = NpcTracker(ACTIONS, self.test)
        if has_teacher:
            self.test.set_teacher()

    def select_action(self, env_index=0):
        """Return the role that selected the action."""
        npc = self.tracker.get_npc(env_index)
        npc.segment = npc.segment or self.test.start_segment(npc.episode_steps, Role.EXPLORER)
        npc.selected_action = SELECTED_ACTION
        return npc.segment.role

    def record_step(
        self, reward, terminated, env_index=0, action=SELECTED_ACTION, is_consecutive=True
    ):
        mask, npc = ACTIONS.full_mask, self.tracker.get_npc(env_index)
        step = Transition(STATE, action, reward, STATE, terminated, False, mask, mask, env_index)
        self.step_count += 1
        decision = self.tracker.record_step(npc, step, is_consecutive)
        self.decisions += filter(None, [decision, self.tracker.remove_idle(self.step_count)])

    def run_until_decision(self, draw_return, max_episodes=1000):
        """Play episodes of one step. Return the decision, or None after max_episodes."""
        self.decisions.clear()
        for _ in range(max_episodes):
            self.record_step(float(draw_return(self.select_action())), True)
            if self.decisions:
                return self.decisions[0]
        return None


@pytest.mark.parametrize(
    ("mean_difference", "min_rate", "max_rate"), [(-1, 0, 0.01), (0, 0, 0.5), (2, 0.9, 1)]
)
def test_promotion_rate_against_teacher(mean_difference, min_rate, max_rate):
    generator, decisions = np.random.default_rng(0), []
    for _ in range(200):
        simulation = Simulation()
        simulation.test.start(0, 1)
        decisions.append(
            simulation.run_until_decision(
                lambda role: generator.normal(mean_difference * (role == Role.CANDIDATE))
            )
        )
    assert None not in decisions
    assert min_rate <= decisions.count(Decision.PROMOTE) / len(decisions) <= max_rate


@pytest.mark.parametrize("has_teacher", [False, True])
@pytest.mark.parametrize("fault", ["none", "reset", "other_action", "greedy_action"])
def test_interrupted_or_off_policy_segments_never_promote(fault, has_teacher):
    simulation = Simulation(has_teacher)
    simulation.test.start(0, 1)
    for _ in range(200):
        is_candidate = simulation.select_action() == Role.CANDIDATE
        simulation.record_step(float(is_candidate), False)
        current_fault = fault if is_candidate else "none"
        if current_fault != "greedy_action":
            simulation.select_action()
        action = OTHER_ACTION if current_fault == "other_action" else SELECTED_ACTION
        simulation.record_step(0.0, True, action=action, is_consecutive=current_fault != "reset")
    assert simulation.decisions == [Decision.PROMOTE if fault == "none" else Decision.REJECT]


@pytest.mark.parametrize("npc_count", [1, 16, 1600])
@pytest.mark.parametrize(
    ("short_return", "long_return", "expected"),
    [(1.0, -9.0, Decision.REJECT), (-0.1, 9.0, Decision.PROMOTE)],
)
def test_short_episodes_that_finish_first_do_not_bias_decision(
    npc_count, short_return, long_return, expected
):
    # The teacher returns 0 in one step. Every second episode of the candidate lasts 10 steps.
    simulation, episodes, candidate_count = Simulation(), {}, 0
    simulation.test.start(0, 1)
    while not simulation.decisions and simulation.step_count < 50_000:
        for env_index in range(npc_count):
            role = simulation.select_action(env_index)
            if env_index not in episodes:
                episodes[env_index] = [0.0]
                if role == Role.CANDIDATE:
                    candidate_count += 1
                    is_long = candidate_count % 2 == 0
                    episodes[env_index] = [long_return] + [0.0] * 9 if is_long else [short_return]
        for env_index, rewards in list(episodes.items()):
            simulation.record_step(rewards.pop(), not rewards, env_index)
            if not rewards:
                del episodes[env_index]
    assert simulation.decisions == [expected]


def test_vanished_npc_does_not_block_test():
    simulation = Simulation()
    simulation.test.start(0, 1)
    assert simulation.select_action(env_index=1) == Role.CANDIDATE
    simulation.record_step(0.0, False, env_index=1)
    decision = simulation.run_until_decision(lambda role: role == Role.CANDIDATE, 10_000)
    assert decision is Decision.PROMOTE
    assert len(simulation.tracker) == 0


@pytest.mark.parametrize(
    ("mean_change", "expected"),
    [(-3, Decision.CONFIRM_DRIFT), (0, Decision.DISMISS_DRIFT), (3, Decision.DISMISS_DRIFT)],
)
def test_retest_confirms_only_a_fall_in_returns(mean_change, expected):
    simulation, generator = Simulation(), np.random.default_rng(0)
    for _ in range(30):
        simulation.test.request_baseline()
        assert simulation.run_until_decision(lambda _: generator.normal(), 1) is None
    simulation.test.record_absence_of_drift()
    assert simulation.test.request_retest()
    assert not simulation.test.request_retest()
    assert simulation.run_until_decision(lambda _: generator.normal(mean_change)) is expected
    assert not simulation.test.is_retesting


@given(
    has_teacher=st.booleans(),
    min_steps=st.integers(0, 60),
    events=st.lists(
        st.tuples(st.integers(0, 7), st.sampled_from([*["finish"] * 6, "discard", "wait"])),
        min_size=1,
        max_size=30,
    ),
    restart_step=st.integers(0, 100),
    mean_difference=st.floats(-1, 5),
)
@example(has_teacher=True, min_steps=0, events=[(0, "finish")], restart_step=30, mean_difference=5)
def test_promotion_follows_enough_finished_candidate_segments(
    has_teacher, min_steps, events, restart_step, mean_difference
):
    test, generator = Simulation(has_teacher).test, np.random.default_rng(0)
    min_count = DEFAULT.min_teacher_segments if has_teacher else DEFAULT.min_segments
    segments, candidate_segments, decision = {}, [], None
    for step in range(300):
        if step in (0, restart_step) or decision:
            test.start(min_steps, 1)
            candidate_segments, decision = [], None
        env_index, event = events[step % len(events)]
        if env_index not in segments:
            segments[env_index] = test.start_segment(env_index % 2, Role.EXPLORER)
            if segments[env_index].role == Role.CANDIDATE:
                candidate_segments.append(segments[env_index])
        segment = segments[env_index]
        segment.step_count += 1
        segment.total_reward += generator.normal(mean_difference * (segment.role == Role.CANDIDATE))
        if event == "wait":
            continue
        finished = [s for s in candidate_segments if s.status == Status.FINISHED]
        if event == "finish" and segment in candidate_segments:
            finished.append(segment)
        decision = test.end_segment(segments.pop(env_index), is_valid=event == "finish")
        if decision is Decision.PROMOTE:
            assert len(finished) >= min_count
            assert sum(s.step_count for s in finished) >= min_steps


@pytest.mark.parametrize("has_teacher", [False, True])
def test_candidate_with_more_segments_than_incumbent_window_is_promoted(has_teacher):
    simulation = Simulation(has_teacher)
    simulation.test.start(DEFAULT.max_fit_interval // 2, 1)
    decision = simulation.run_until_decision(lambda role: role == Role.CANDIDATE, 5000)
    assert decision is Decision.PROMOTE


def test_baseline_request_ends_if_every_segment_is_discarded():
    # Otherwise a segment is always pending, and the learner starts no fit.
    simulation = Simulation(has_teacher=False)
    simulation.test.request_baseline()
    for _ in range(DEFAULT.max_segments):
        assert simulation.select_action() == Role.INCUMBENT
        simulation.record_step(0.0, True, action=OTHER_ACTION)
    assert simulation.select_action() == Role.EXPLORER
    assert not simulation.test.is_running
