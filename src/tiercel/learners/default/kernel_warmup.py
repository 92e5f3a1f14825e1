"""Compiles the default learner's kernels before its first step, so that none stalls a later one."""

from functools import cache

import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.vectors import VectorEncoder
from tiercel.induction.imitation import fit_demonstrations
from tiercel.induction.oblique import InductionLimits
from tiercel.learners.base import Transition
from tiercel.learners.default import advantage_model, rule_fitting, tabular_planner
from tiercel.learners.default.config import Config
from tiercel.learners.default.incremental_task import IncrementalTask
from tiercel.learners.default.q_network import QNetwork
from tiercel.learners.default.replay_buffer import NO_TEACHER_ACTION, ReplayBuffer
from tiercel.policy.base import Policy
from tiercel.rng import create_rng_state

_SAMPLE_COUNT = 64


@cache
def compile_kernels() -> None:
    """Run each part on a tiny problem, whose rules need a weighted sum and a formula."""
    tabular_planner.compile_kernels()
    advantage_model.compile_kernels()
    generator = np.random.default_rng(0)
    features = VectorEncoder(Box(-9, 9, (2,)), "obs", "observation").columns
    actions = ActionEncoder(Tuple([Discrete(2), Box(-1, 1)]))
    states = generator.normal(size=(_SAMPLE_COUNT, 2)).astype(np.float32)
    masks = np.tile(actions.full_mask, (_SAMPLE_COUNT, 1))
    teacher_actions = np.full((_SAMPLE_COUNT, 2), NO_TEACHER_ACTION, np.float32)

    buffer = ReplayBuffer(_SAMPLE_COUNT, 2, actions)
    number = buffer.add_state(states[0], masks[0], teacher_actions[0])
    action = np.zeros(2, np.float32)
    transition = Transition(states[0], action, 1.0, states[1], True, False, masks[0], masks[1])
    buffer.add_transition(number, transition, teacher_actions[0])
    network = QNetwork(features, actions, Config(hidden_size=2), None, create_rng_state(0))
    network.update(buffer, 1, 0.0, selects_inputs=True)
    network.compute_outputs(states[0])

    sums, ones = states.sum(axis=1, dtype=np.float64), np.ones(_SAMPLE_COUNT)
    outputs = np.column_stack([sums, -sums, sums / 4, -ones, ones])
    preferences = rule_fitting.Preferences(states, masks, outputs, teacher_actions, 0.0, len(ones))
    limits = InductionLimits(features, 4, 2)
    search = rule_fitting.fit_rules(preferences, None, limits, actions, 0.01, generator)
    discrete_actions, labels = ActionEncoder(Discrete(2)), (states[:, :1] > 0).astype(np.float32)
    policies: list[Policy] = [
        network.create_policy(),
        IncrementalTask(search).finish()[0],
        fit_demonstrations(states, labels, ones.astype(np.float32), limits, discrete_actions),
    ]
    for policy in policies:
        policy.select_action(states[0], masks[0])
        policy.select_actions(states, masks)
