"""Missing values and history features as ONNX nodes.

A row of the input `history` holds whether the episode has begun, the last action, a slot for each
history feature, and whether each slot's value is missing. It never contains NaN.
"""

from typing import NamedTuple

import numpy as np

from tiercel.encoding.history import MAX_STEPS_SINCE, Operation
from tiercel.export.onnx_builder import GraphBuilder
from tiercel.export.rule_matching import MAX_FLOAT32
from tiercel.export.tables import RuntimeTables


class State(NamedTuple):
    features: str  # (batch, state size), all finite.
    invalid: str  # In the same shape: 1 where a feature that is not optional was NaN.
    next_slots: list[str]  # The parts of the next history that follow the action.


class _Values(NamedTuple):
    """Finite numbers, and in the same shape, 1 where they stand for a missing value."""

    numbers: str
    missing: str


def get_history_size(tables: RuntimeTables) -> int:
    return tables.memory_size + len(tables.history_sources)


def build_state(graph: GraphBuilder, tables: RuntimeTables, obs: str, history: str) -> State:
    node = graph.add_node
    # In MatMul, 0 * inf and 0 * NaN would be NaN. Infinity counts as the largest float32.
    is_nan = node("IsNaN", obs)
    numbers = node("Clip", node("Where", is_nan, 0.0, obs), -MAX_FLOAT32, MAX_FLOAT32)
    values, next_slots = _Values(numbers, graph.cast_to_float(is_nan)), list[str]()
    if not tables.has_derived_features:
        return State(*values, next_slots)
    if tables.has_history:
        history_values, next_slots = _build_history(graph, tables, values, history)
        values = _concatenate(graph, values, history_values)
    numbers = graph.select_by_flags(values.missing, tables.fill_values, values.numbers)
    columns = np.zeros(len(tables.features), int)  # Nothing reads an unused history feature.
    is_required = np.zeros(len(tables.features))
    for index, flag_index in enumerate(tables.flag_indices):
        columns[tables.feature_indices[index]] = index
        if flag_index >= 0:
            columns[flag_index] = len(tables.flag_indices) + index
        elif not tables.fill_values[index]:  # A missing category is never 0.
            is_required[tables.feature_indices[index]] = 1
    table = node("Concat", numbers, values.missing, axis=1)
    missing = node("Gather", values.missing, columns % len(tables.flag_indices), axis=1)
    return State(
        node("Gather", table, columns, axis=1), node("Mul", missing, is_required), next_slots
    )


def build_next_history(graph: GraphBuilder, history: str, actions: str, state: State) -> str:
    """Add the next value of history. actions is (batch, branches)."""
    node = graph.add_node
    ones = node("Add", node("Mul", graph.slice_columns(history, 0, 1), 0.0), 1.0)
    return node("Concat", ones, actions, *state.next_slots, axis=1)


def _build_history(
    graph: GraphBuilder, tables: RuntimeTables, observation: _Values, history: str
) -> tuple[_Values, list[str]]:
    """Add the history features, (batch, features), and the next slots with their flags."""
    node, select = graph.add_node, graph.select_by_flags
    branch_count, operations = len(tables.actions), np.array(tables.history_operations)
    has_begun = graph.slice_columns(history, 0, 1)
    actions = _Values(
        graph.slice_columns(history, 1, 1 + branch_count),
        select(has_begun, np.zeros(branch_count), 1.0),
    )
    slots = graph.slice_columns(history, 1 + branch_count, tables.memory_size)
    slots_missing = graph.slice_columns(history, tables.memory_size, get_history_size(tables))
    value, missing = (
        node("Gather", part, tables.history_sources, axis=1)
        for part in _concatenate(graph, observation, actions)
    )
    previous = select(has_begun, slots, value)
    previous_missing = select(has_begun, slots_missing, missing)
    delta = node("Clip", node("Sub", value, previous), -MAX_FLOAT32, MAX_FLOAT32)

    lows, highs = np.clip([tables.history_lows, tables.history_highs], -MAX_FLOAT32, MAX_FLOAT32)
    inside = graph.cast_to_float(
        node("And", node("GreaterOrEqual", value, lows), node("LessOrEqual", value, highs))
    )
    is_true = select(operations == Operation.COUNT_OUTSIDE, node("Sub", 1.0, inside), inside)
    is_true = select(operations == Operation.COUNT_MISSING, missing, select(missing, 0.0, is_true))
    max_count = float(MAX_STEPS_SINCE)
    count = select(has_begun, node("Clip", node("Add", slots, 1.0), 0.0, max_count), max_count)
    restarts = 1.0 * np.greater_equal(tables.history_sources, len(tables.is_optional))
    count = select(is_true, restarts, count)

    is_counter = operations >= Operation.COUNT_INSIDE
    is_delta, is_previous = operations == Operation.DELTA, operations == Operation.PREVIOUS
    numbers = select(is_delta, delta, select(is_previous, previous, value))
    flags = select(missing, 1.0, previous_missing)
    flags = select(is_delta, flags, select(is_previous, previous_missing, missing))
    features = _Values(select(is_counter, count, numbers), select(is_counter, 0.0, flags))
    return features, [select(is_counter, count, value), missing]


def _concatenate(graph: GraphBuilder, first: _Values, second: _Values) -> _Values:
    return _Values(
        *(graph.add_node("Concat", *pair, axis=1) for pair in zip(first, second, strict=True))
    )
