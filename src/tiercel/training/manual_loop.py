"""Builds transitions when the caller owns the loop, as in `observe` and `observe_batch`."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tiercel.array_types import Bools, Floats
from tiercel.learners.base import Transition
from tiercel.training.history_tracker import OPPONENT, HistoryTracker
from tiercel.training.step_encoder import StepEncoder, convert_flag

# The last observation for which an action was selected, with its flat form and mask; or a batch.
LastInput = tuple[Any, Floats, Bools] | None


def build_transition(
    encoder: StepEncoder,
    tracker: HistoryTracker,
    last_input: LastInput,
    observations: tuple[Any, Any],
    masks: tuple[Any, Any],
    action: Any,
    reward: Any,
    terminated: Any,
    truncated: Any,
    opponent: tuple[Any, Any] | None,
) -> Transition:
    """observations and masks each hold the values before and after the action."""
    terminated, truncated = (
        convert_flag(terminated, "terminated"),
        convert_flag(truncated, "truncated"),
    )
    vector, env_mask = encoder.encode_observation(observations[0], masks[0])
    next_mask = None if terminated else masks[1]
    next_vector, next_env_mask = encoder.encode_observation(observations[1], next_mask, truncated)
    state, encoded_action, next_state = vector, encoder.actions.encode(action), next_vector
    step = None if encoder.states.is_identity else tracker.resume_step(vector[None])
    if step:
        state = step.states[0]
        next_state = tracker.compute_next_states(step, encoded_action, next_vector[None])[0]
    if opponent is not None:
        memory = step.memory[OPPONENT] if step else encoder.states.create_memory(1)
        opponent = encoder.encode_opponent(opponent, memory)
    transition = encoder.build_transition(
        state,
        encoder.constraints.restrict_mask(state, env_mask),
        encoded_action,
        reward,
        next_state,
        next_env_mask,
        terminated,
        truncated,
        opponent=opponent,
    )
    _check_buffers(observations, masks, (vector, env_mask), last_input, terminated)
    if step:
        tracker.finish_transition(step, [terminated or truncated])
    return transition


def build_transitions(
    encoder: StepEncoder,
    tracker: HistoryTracker,
    last_input: LastInput,
    observations: tuple[Any, Any],
    masks: tuple[Any, Any],
    actions: Any,
    rewards: Any,
    terminated: Any,
    truncated: Any,
    opponents: Any,
) -> list[Transition]:
    """The batch form of `build_transition`. The row index is the env_index."""
    vectors, env_masks = encoder.encode_observations(observations[0], masks[0])
    row_count = len(vectors)
    rewards = _get_rows(rewards, "rewards", row_count)
    terminated, truncated = (
        [convert_flag(flag, name) for flag in _get_rows(flags, name, row_count)]
        for name, flags in (("terminated", terminated), ("truncated", truncated))
    )
    is_last = np.logical_or(terminated, truncated)
    next_vectors, next_masks = encoder.encode_observations(observations[1], masks[1], is_last)
    _check_buffers(observations, masks, (vectors, env_masks), last_input, all(terminated))
    encoded_actions = encoder.actions.encode_batch(actions)
    _check_row_count(encoded_actions, "actions", row_count)
    _check_row_count(next_vectors, "next_observations", row_count)
    step = tracker.resume_step(vectors)
    opponents = [None] * row_count if opponents is None else opponents
    opponents = [
        None if opponent is None else encoder.encode_opponent(opponent, memory[None])
        for opponent, memory in zip(
            _get_rows(opponents, "opponents", row_count), step.memory[OPPONENT], strict=True
        )
    ]
    columns = (
        step.states,
        encoder.constraints.restrict_masks(step.states, env_masks),
        encoded_actions,
        rewards,
        tracker.compute_next_states(step, encoded_actions, next_vectors),
        next_masks,
        terminated,
        truncated,
        range(row_count),
        [0] * row_count,
        opponents,
    )
    transitions = list(map(encoder.build_transition, *columns, strict=True))
    tracker.finish_transition(step, is_last.astype(bool))
    return transitions


def _check_row_count(values: Any, name: str, row_count: int) -> None:
    has_rows = hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0
    if not has_rows or len(values) != row_count:
        raise ValueError(f"{name} must have {row_count} rows: one for each NPC.")


def _get_rows(values: Any, name: str, row_count: int) -> list[Any]:
    _check_row_count(values, name, row_count)
    # Python scalars are faster to validate than NumPy's.
    is_column = isinstance(values, np.ndarray) and values.ndim == 1
    return list(values.tolist() if is_column else values)


def _check_buffers(
    observations: tuple[Any, Any],
    masks: tuple[Any, Any],
    encoded: tuple[Floats, Bools],
    last_input: LastInput,
    terminated: bool,
) -> None:
    """Refuse an observation or mask that the environment may have overwritten with the next one.

    Two harmless cases are accepted if the values equal those from which the action was selected:
    a constant part of a Dict or Tuple, and obs as a placeholder for a terminal next_obs.
    """
    is_shared = list(_compare_buffers(*observations))
    has_shared_mask = masks[0] is not None and any(_compare_buffers(*masks))
    if not (any(is_shared) or has_shared_mask):
        return
    if last_input and last_input[0] is observations[1] is not observations[0]:
        last_input = None  # It was encoded after the step, so it proves nothing.
    is_same_state = last_input is not None and np.array_equal(
        last_input[1], encoded[0], equal_nan=True
    )
    if any(is_shared) and not (is_same_state and (terminated or not all(is_shared))):
        raise ValueError(
            "obs shares memory with next_obs, so the environment may have overwritten it. "
            "Copy obs before calling env.step, with obs.copy() or copy.deepcopy(obs)."
        )
    if last_input and is_same_state and has_shared_mask and (last_input[2] != encoded[1]).any():
        raise ValueError(
            "mask shares memory with next_mask, and has changed since the action was selected. "
            "Copy mask before calling env.step."
        )


def _compare_buffers(first: Any, second: Any) -> Iterator[bool]:
    """Yield, for each part of first, whether writing to second could have changed it."""
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        yield first is second or (
            (first.base is not None or second.base is not None) and np.shares_memory(first, second)
        )
    elif isinstance(first, int | float | str | np.generic) or first is None:
        yield False
    elif first is second and not isinstance(first, tuple):
        yield True
    elif isinstance(first, Mapping) and isinstance(second, Mapping):
        for key in first.keys() & second.keys():
            yield from _compare_buffers(first[key], second[key])
    elif _is_sequence(first) and _is_sequence(second):
        for parts in zip(first, second, strict=False):
            yield from _compare_buffers(*parts)
    else:  # Tensors, for example.
        is_array = hasattr(first, "__array__") and hasattr(second, "__array__")
        yield is_array and np.shares_memory(np.asarray(first), np.asarray(second))


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
