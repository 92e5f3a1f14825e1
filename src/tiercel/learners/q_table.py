"""Tabular one-step Q-learning, the baseline of Feng and Tan 2016."""

import numpy as np

from tiercel.array_types import Bools, Floats, RngState, StateDict
from tiercel.encoding.actions import ActionEncoder
from tiercel.encoding.normalization import normalize_state
from tiercel.encoding.vectors import VectorEncoder
from tiercel.learners.base import Transition
from tiercel.learners.discrete_learner import DISCOUNT, TD_LEARNING_RATE, DiscreteLearner
from tiercel.policy.box_rule import BoxRule
from tiercel.policy.validation import MAX_COUNT, check_finite, check_integers, check_range
from tiercel.state_dict import read_array

_BIN_COUNT = 8

# A cell (the bin index of each input, as bytes) -> action index -> (Q-value, visit count).
_Table = dict[bytes, dict[int, tuple[float, int]]]


class QTable(DiscreteLearner):
    """Stores a Q-value for each action taken in each cell of a grid over normalized states."""

    decision_procedure = "Among the rules that match, the one with the highest value acts."

    def __init__(
        self, features: VectorEncoder, actions: ActionEncoder, rng_state: RngState
    ) -> None:
        super().__init__(features, actions, rng_state)
        self._normalized_state = np.zeros(2 * self._normalizer.input_size, np.float32)
        self._table: _Table = {}

    def __len__(self) -> int:
        return sum(map(len, self._table.values()))

    def imitate(self, states: Floats, encoded_actions: Floats, weights: Floats) -> None:
        raise ValueError("Q-learning learns from rewards alone. Use another strategy to imitate.")

    def update(self, transition: Transition) -> None:
        target = transition.reward
        if not transition.terminated:
            next_q_values = self._get_q_values(transition.next_state, transition.next_action_mask)
            target += DISCOUNT * max(next_q_values.values())
        entries = self._table.setdefault(self._compute_cell(transition.state), {})
        action_index = int(transition.encoded_action.item())
        q_value, visit_count = entries.get(action_index, (0.0, 0))
        entries[action_index] = q_value + TD_LEARNING_RATE * (target - q_value), visit_count + 1
        self._step_count += 1

    def get_rules(self) -> list[BoxRule]:
        rules = []
        for cell, action_index, q_value, visit_count in self._list_entries():
            bins = np.frombuffer(cell, np.uint8).astype(np.float32)
            bounds = self._normalizer.denormalize_box(bins / _BIN_COUNT, (bins + 1) / _BIN_COUNT)
            rules.append(BoxRule(*bounds, 0, action_index, q_value, visit_count))
        return rules

    def find_deciding_rules(self, state: Floats, action_mask: Bools) -> list[int]:
        action_index = self._select_greedy_action(state, action_mask, explore=False)
        key = self._compute_cell(state), action_index
        return [index for index, entry in enumerate(self._list_entries()) if entry[:2] == key]

    def get_state(self) -> StateDict:
        entries = self._list_entries()
        cells = np.frombuffer(b"".join(entry[0] for entry in entries), np.uint8)
        return {
            **super().get_state(),
            "cells": cells.reshape(-1, self._normalizer.input_size),
            "entries": np.array([entry[1:] for entry in entries], np.float64).reshape(-1, 3),
        }

    def set_state(self, state: StateDict) -> None:
        cells = read_array(state, "cells", np.uint8, None, self._normalizer.input_size)
        rows = read_array(state, "entries", np.float64, len(cells), 3)
        check_range("cells", cells, 0, _BIN_COUNT - 1)
        check_finite("entries[:, 1] (Q-value)", rows[:, 1])
        for key, values, max_value in (
            ("entries[:, 0] (action)", rows[:, 0], self._action_count - 1),
            ("entries[:, 2] (visit count)", rows[:, 2], MAX_COUNT),
        ):
            check_range(key, values, 0, max_value)
            check_integers(key, values)
        table: _Table = {}
        for cell, (action_index, q_value, visit_count) in zip(cells, rows.tolist(), strict=True):
            entries = table.setdefault(cell.tobytes(), {})
            if action_index in entries:
                raise ValueError(
                    f"entries contains action {action_index:g} twice for cell {cell}; expected once"
                )
            entries[int(action_index)] = q_value, int(visit_count)
        super().set_state(state)
        self._table = table

    def _select_greedy_action(self, state: Floats, action_mask: Bools, explore: bool) -> int:
        q_values = self._get_q_values(state, action_mask)
        return max(q_values, key=q_values.__getitem__)

    def _get_q_values(self, state: Floats, action_mask: Bools) -> dict[int, float]:
        """Return the Q-value of each allowed action index. It is 0 until the action is taken."""
        entries = self._table.get(self._compute_cell(state), {})
        return {
            action_index: entries[action_index][0] if action_index in entries else 0.0
            for action_index, is_allowed in enumerate(action_mask.tolist())
            if is_allowed
        }

    def _compute_cell(self, state: Floats) -> bytes:
        normalize_state(state, self._normalizer.table, self._normalized_state)
        inputs = self._normalized_state[: self._normalizer.input_size]
        return np.minimum(inputs * _BIN_COUNT, _BIN_COUNT - 1).astype(np.uint8).tobytes()

    def _list_entries(self) -> list[tuple[bytes, int, float, int]]:
        """Return the cell, action index, Q-value and visit count of every entry."""
        return [
            (cell, action_index, *entry)
            for cell, entries in self._table.items()
            for action_index, entry in entries.items()
        ]
