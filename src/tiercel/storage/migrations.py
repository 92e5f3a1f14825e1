"""Converts the arrays of formats 1 to 4. It uses literals, as released formats never change."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiercel.array_types import Ints, StateDict
from tiercel.state_dict import add_prefix, read_array, select_prefix

_State = dict[str, NDArray[Any]]

# Each mapping is from a key of format 4 to one of format 5.
_RULE_KEYS = {"positions": "encoded_actions", "blocked": "has_fallbacks", "sums": "linear_weights"}
_PAPER_LEARNER_KEYS = {
    "steps": "step_count",
    "first": "hidden_weights",
    "second": "output_weights",
    "squared_reward": "mean_squared_reward",
    "mean_reward_size": "mean_absolute_reward",
    "weights": "weights",
    "support": "support",
    "cells": "cells",
    "entries": "entries",
}
_ADAPTATION_KEYS = {"steps_left": "remaining_steps", "changes_noticed": "drift_count"}
_DETECTOR_KEYS = {
    "block_steps": "block_step_count",
    "blocks": "block_count",
    "evidence": "cusum",
    "suspect_steps": "drop_step_count",
    "alarms": "alarm_count",
}
_PLANNER_ARRAY_KEYS = {
    "allowed": "action_masks",
    "chances": "probabilities",
    "rewards": "reward_statistics",
}
_PLANNER_COUNTER_KEYS = {
    "retired": "is_disabled",
    "steps": "step_count",
    "repeats": "repeat_count",
    "luck": "noise_ratio",
    "squared_error": "mean_squared_td_error",
    "surprises": "outlier_count",
    "largest_reward": "max_abs_reward",
    "hope": "optimistic_value",
    "usual_value": "default_value",
    "turn": "cursor",
}
_ADVANTAGE_MODEL_KEYS = {
    "senses": "feature_indices",
    "bounds": "bounds",
    "usually_holds": "majority_values",
    "effects": "weights",
    "hopes": "exploration_bonuses",
    "whims": "noise_scales",
}

_FIRST_FIT_STEP = 4000  # The new Q-network trains for this long before rules are fitted to it.


class Layout(NamedTuple):
    """What a migration needs to know of the file's spaces."""

    feature_count: int
    action_offsets: Ints  # Each branch's first index in an action mask, then the mask's size.
    has_continuous_action: bool


def migrate_state(state: StateDict, version: int, layout: Layout) -> StateDict:
    """Return the arrays of a file of format 1 to 4 in format 5."""
    learner = _convert_learner(state, version, layout)
    no_weights = np.zeros((0, layout.feature_count), np.float32)
    return {
        **(learner if "memory.events" in state else add_prefix("trainer.learner", learner)),
        "policy.constraints.rows": state["orders"],
        "policy.constraints.linear_weights": no_weights if version < 3 else state["orders.sums"],
        **add_prefix(
            "trainer.behavior_policy",
            _convert_behavior_policy(select_prefix("scheme", state), version, layout),
        ),
        "trainer.rng_state": state["stream"],
    }


def infer_label_roles(header: dict[str, Any], state: StateDict) -> list[str]:
    """Return the value of "inferred_labels" for a header of format 1 to 4 that lacks the key.

    `imitate` wrote an agent that has no training steps, was not compiled from rule text, and has
    its labels in alphabetical order.
    """
    if header["steps"] or state.get("clocks.since_imitation", np.zeros(1)).any():
        return []
    spaces = {"observation": header["observation_space"], "action": header["action_space"]}
    return [
        role
        for role, space in spaces.items()
        if (label_lists := _list_labels(space))
        and all(list(labels) == sorted(labels, key=str.casefold) for labels in label_lists)
    ]


def _list_labels(space: dict[str, Any]) -> list[list[str]]:
    if space["type"] == "Dict":
        return [labels for _, part in space["parts"] for labels in _list_labels(part)]
    if space["type"] == "NamedDiscrete":
        return [space["names"]]
    return list((space.get("labels") or {}).values())


def _convert_behavior_policy(state: StateDict, version: int, layout: Layout) -> StateDict:
    converted = _rename_keys(select_prefix("0", state), _ADAPTATION_KEYS)
    for index in range(4):
        detector = _rename_keys(select_prefix(str(index + 1), state), _DETECTOR_KEYS)
        converted |= add_prefix(f"drift_detectors.{index}", detector)
    frozen_learner = _convert_learner(select_prefix("frozen", state), version, layout)
    return {**converted, **add_prefix("frozen_learner", frozen_learner)}


def _convert_learner(state: StateDict, version: int, layout: Layout) -> StateDict:
    """The default learner loses its critic, its recorded returns and its last candidate."""
    if "memory.events" not in state:
        return {new: state[old] for old, new in _PAPER_LEARNER_KEYS.items() if old in state}
    rules = _convert_rules(select_prefix("rules", state), version)
    # The Q-network's TD errors have another scale than the critic's, so its detector warms up.
    network_drift = _create_counters(
        *("block_total", "block_step_count", "block_count", "mean", "variance"),
        *("cusum", "drop_step_count"),
        allowance=1.5,
        threshold=6,
        alarm_count=_read_counter(state, "detector.alarms"),
    )
    # The rules count as a teacher's, so that only a clearly better candidate replaces them.
    promotion_test = _create_counters(
        *("has_candidate", "is_measured", "retest_steps", "baseline_segments", "started_segments"),
        *("discarded_segments", "candidate_steps", "min_candidate_steps", "size_credit"),
        "stale_candidate_steps",
        has_teacher=bool(rules),
        is_teacher_incumbent=bool(rules),
    )
    sections: dict[str, StateDict] = {
        "candidate.rules": rules,
        "teacher": {
            "demonstrations": state["teacher.examples"],
            "opponent_decisions": state["teacher.watched"],
        },
        "teacher.policy.rules": _convert_rules(select_prefix("teacher.rules", state), version),
        "replay_buffer": _convert_replay_buffer(select_prefix("memory", state), layout),
        "planner": _convert_planner(state, version, layout),
        "advantage_model": _convert_advantage_model(select_prefix("nudges", state), version),
        "promotion_test": {"moments": np.zeros((7, 2, 3)), **promotion_test},
        "counters": _convert_counters(state, version),
        "network_drift": network_drift,
        "planner_drift": _rename_keys(select_prefix("planners_detector", state), _DETECTOR_KEYS),
    }
    converted = dict(add_prefix("policy.rules", rules))
    for name, section in sections.items():
        converted |= add_prefix(f"trainer.{name}", section)
    return converted


def _convert_rules(state: StateDict, version: int) -> StateDict:
    rules = _rename_keys(state, _RULE_KEYS)
    if rules and version < 3:
        rules["linear_weights"] = rules["lower"][:0]
    return rules


def _convert_replay_buffer(state: StateDict, layout: Layout) -> StateDict:
    # An event is 1 if the next row holds the successor, and 2 in a terminal state.
    events = read_array(state, "events", np.int8, None)
    # A label is -1 for a masked action, 0 for an allowed one, and 1 for the teacher's.
    labels = read_array(state, "standing", np.int8, len(events), int(layout.action_offsets[-1]))
    branches = (labels[:, start:stop] == 1 for start, stop in pairwise(layout.action_offsets))
    teacher_actions = [np.where(mask.any(axis=1), mask.argmax(axis=1), -1) for mask in branches]
    return {
        "states": state["states"],
        "action_masks": labels != -1,
        "teacher_actions": np.column_stack(teacher_actions).astype(np.float32),
        "encoded_actions": state["choices"],
        "rewards": state["rewards"],
        "next_offsets": (events == 1).astype(np.int32) - (events == 2),
        "stop": np.array([len(events)], np.int64),
    }


def _convert_planner(state: StateDict, version: int, layout: Layout) -> StateDict:
    if layout.has_continuous_action or len(layout.action_offsets) > 2:
        return {}  # A new planner is disabled for these actions.
    if version >= 3:
        keys = _PLANNER_ARRAY_KEYS | _PLANNER_COUNTER_KEYS
        return _rename_keys(select_prefix("planner", state), keys)
    if not len(state["memory.events"]):
        return {}
    # A planner that has missed earlier training would undo it, so it is disabled.
    shape = 0, layout.action_offsets[-1]
    return {
        "states": np.zeros((0, layout.feature_count), np.float32),
        "action_masks": np.zeros(shape, bool),
        "successors": np.zeros((*shape, 12), np.int16),
        "probabilities": np.zeros((*shape, 12), np.float32),
        "reward_statistics": np.zeros((*shape, 3)),
        "values": np.zeros((0, 2)),
        **_create_counters(*_PLANNER_COUNTER_KEYS.values(), is_disabled=1),
    }


def _convert_advantage_model(state: StateDict, version: int) -> StateDict:
    if not state:
        return {}
    if version < 4:  # It keeps its conditions, and is refitted from the replay buffer.
        weights = np.zeros(state["weights"].shape[1:])
        state = {**state, "effects": weights, "hopes": weights[:, 0], "whims": weights[:, 0]}
    return {new: state[old] for old, new in _ADVANTAGE_MODEL_KEYS.items()}


def _convert_counters(state: StateDict, version: int) -> StateDict:
    """Step counts restart with the Q-network, unless they mark the teacher as outdated."""
    teacher_steps = _read_counter(state, "clocks.since_advice")
    has_drifted_since_teacher = _read_counter(state, "trials.age") < teacher_steps
    return _create_counters(
        *("step_count", "value_source", "episode_steps"),
        teacher_steps=teacher_steps if has_drifted_since_teacher else 0,
        origin=_read_counter(state, "clocks.since_imitation") > 0,
        next_fit_step=_FIRST_FIT_STEP if len(state["memory.events"]) else 0,
        rule_cost_scale=1,
        informative_steps=0 if version < 3 else _read_counter(state, "news.steps_since"),
        drift_start=0,
        last_reward=0 if version < 3 else _read_counter(state, "news.last_reward"),
    )


def _rename_keys(state: StateDict, new_keys: Mapping[str, str]) -> _State:
    return {new_keys.get(key, key): array for key, array in state.items()}


def _read_counter(state: StateDict, key: str) -> float:
    return float(read_array(state, key, np.float64, 1).item())


def _create_counters(*zero_keys: str, **values: float) -> _State:
    counters = dict.fromkeys(zero_keys, 0.0) | values
    return {key: np.array([value], np.float64) for key, value in counters.items()}
