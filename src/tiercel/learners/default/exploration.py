"""Epsilon-greedy exploration with heavy-tailed action repeats (Dabney and others 2021)."""

import math

from tiercel.array_types import Bools, Doubles, Floats, Ints, RngState
from tiercel.jit import kernel
from tiercel.learners.default.td_errors import select_greedy_action
from tiercel.learners.discrete_learner import sample_action_index
from tiercel.policy.network_policy import MIDDLE_LEVEL, compute_score, is_continuous
from tiercel.rng import draw_uniform

_MAX_REPEAT = 100


@kernel
def explore(
    outputs: Doubles,
    action_mask: Bools,
    teacher_action: Floats,
    offsets: Ints,
    teacher_margin: float,
    epsilon: float,
    repeat_exponent: float,
    max_regret: float,
    action_noise: float,
    repeats: Ints,
    rng_state: RngState,
    out: Floats,
) -> None:
    """Fill out with an encoded action.

    A row of repeats, (branch_count, 2), is a random action index and its remaining steps. Repeats
    reach rewards that are far from the start. One lasts, on average, until it has lost max_regret.
    """
    for branch in range(out.size):
        branch_mask = action_mask[offsets[branch, 0] : offsets[branch + 1, 0]]
        action = select_greedy_action(
            outputs, action_mask, offsets, branch, teacher_action[branch], teacher_margin
        )
        if repeats[branch, 1] > 0:
            regret = compute_score(outputs, offsets, branch, action)
            regret -= compute_score(outputs, offsets, branch, repeats[branch, 0])
            limit = -max_regret * math.log(1 - draw_uniform(rng_state))
            if regret > limit or not branch_mask[repeats[branch, 0]]:
                repeats[branch, 1] = 0
        if repeats[branch, 1] <= 0 and draw_uniform(rng_state) < epsilon:
            repeats[branch, 0] = sample_action_index(branch_mask, rng_state)
            duration = (1 - draw_uniform(rng_state)) ** -repeat_exponent
            repeats[branch, 1] = int(min(duration, _MAX_REPEAT))
        if repeats[branch, 1] > 0:
            action = repeats[branch, 0]
            repeats[branch, 1] -= 1
        elif is_continuous(offsets, branch):
            radius = math.sqrt(-2 * math.log(1 - draw_uniform(rng_state)))
            noise = radius * math.cos(2 * math.pi * draw_uniform(rng_state))
            action = min(max(action + MIDDLE_LEVEL * action_noise * noise, 0), 2 * MIDDLE_LEVEL)
        out[branch] = action
