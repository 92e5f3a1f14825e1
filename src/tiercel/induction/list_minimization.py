"""Shortens a rule list without changing its action in any sample, by sequential covering.

A tree repeats a script's later branches under each earlier split, but it finds the thresholds.
Those divide the samples into few cells, and a set of cells is the bits of one integer. A beam
search then picks rules that are pure on the cells that remain (Rivest 1987), and grows each one by
FOIL's information gain (Quinlan 1990).
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tiercel.array_types import Bools, Floats
from tiercel.encoding.spaces import Column
from tiercel.induction.rule_table import find_deciding_rows, select_rows
from tiercel.policy.linear_conditions import append_linear_values
from tiercel.policy.rule_list import RuleTable

_MAX_TESTS = 48  # Distinct thresholds and equalities. A longer list approximates a curve.
_MAX_LIST_BEAM, _RULE_BEAM = 12, 3
_BEAM_BUDGET = 40_000  # The list beam's width times the counts of rules, classes and literals.
_NEGATION_COST = 0.1  # Of a negated flag, as a fraction of the cost of a condition.
_CONDITION_COST = 0.1  # In the square roots of cell counts that rank partial lists.


class _Literal(NamedTuple):
    column: int
    low: float
    high: float
    cells: int
    cost: float


class _Rule(NamedTuple):
    literals: tuple[_Literal, ...]
    label: int


def minimize_list(table: RuleTable, states: Floats, features: Sequence[Column]) -> RuleTable:
    """Return a table of one discrete branch with fewer rules or simpler conditions, or else table.

    The support, values and preferences of a new table are those of another rule of its class.
    """
    labels, rule_count = table.encoded_actions.astype(np.int64), len(table.branches)
    tests = _list_tests(table, features)
    if rule_count == len(np.unique(labels)) or len(tests) > _MAX_TESTS:
        return table
    extended = append_linear_values(states, table.linear_weights)
    keys = np.zeros(len(states), np.int64)
    for column, low, high in tests:
        keys = 2 * keys + ((low <= extended[:, column]) & (extended[:, column] <= high))
    rows = np.unique(keys, return_index=True)[1]
    literals = []
    for test in tests:
        for column, low, high in (test, *_negate_test(*test, features)):
            values = extended[rows, column]
            is_negation = high < 1 and column < len(features) and features[column].is_flag
            cells = _pack_bits((low <= values) & (values <= high))
            literals.append(_Literal(column, low, high, cells, 1 + _NEGATION_COST * is_negation))
    cell_labels = labels[find_deciding_rows(table, states[rows])]
    classes = {label: _pack_bits(cell_labels == label) for label in np.unique(cell_labels).tolist()}
    width = _BEAM_BUDGET // (rule_count * len(classes) * len(literals))
    rules = _search_list(classes, literals, rule_count, min(max(width, 1), _MAX_LIST_BEAM))
    if not rules:
        return table
    source_rows = [int((labels == rule.label).argmax()) for rule in rules]
    upper = np.full((len(rules), table.upper.shape[1]), np.inf, np.float32)
    lower = -upper
    for row, rule in enumerate(rules):
        for column, low, high, _, _ in rule.literals:
            lower[row, column] = max(lower[row, column], low)
            upper[row, column] = min(upper[row, column], high)
    shortened = select_rows(table, np.array(source_rows))._replace(
        lower=lower, upper=upper, linear_weights=table.linear_weights
    )
    shortened = select_rows(shortened, np.arange(len(rules)))
    return min(table, shortened, key=lambda one: _measure_table(one, features))


def _measure_table(table: RuleTable, features: Sequence[Column]) -> tuple[int, int, int]:
    """Return the counts of rules, of conditions, and of negated flags, which are harder to read."""
    is_flag = np.array([feature.is_flag for feature in features])
    is_bounded = np.isfinite(table.lower) | np.isfinite(table.upper)
    negated_count = (table.upper[:, : len(features)][:, is_flag] < 1).sum()
    return len(table.branches), int(is_bounded.sum()), int(negated_count)


def _list_tests(table: RuleTable, features: Sequence[Column]) -> list[tuple[int, float, float]]:
    """Return the equalities on discrete features, and every other bound as an upper bound."""
    tests = set()
    for row, column in np.argwhere(np.isfinite(table.lower) | np.isfinite(table.upper)).tolist():
        low, high = table.lower[row, column].item(), table.upper[row, column].item()
        if low == high and _is_discrete(column, features):
            tests.add((column, low, high))
            continue
        if low > -math.inf:
            tests.add((column, -math.inf, _step_value(low, -1, _is_discrete(column, features))))
        if high < math.inf:
            tests.add((column, -math.inf, high))
    return sorted(tests)


def _negate_test(
    column: int, low: float, high: float, features: Sequence[Column]
) -> list[tuple[int, float, float]]:
    """Return the opposite of an upper bound. An equality has none that one interval can hold."""
    if low == high:
        return []
    return [(column, _step_value(high, 1, _is_discrete(column, features)), math.inf)]


def _is_discrete(column: int, features: Sequence[Column]) -> bool:
    return column < len(features) and features[column].is_discrete


def _step_value(value: float, direction: int, is_discrete: bool) -> float:
    if is_discrete:
        return value + direction
    return float(np.nextafter(np.float32(value), np.float32(direction * math.inf)))


def _pack_bits(mask: Bools) -> int:
    return int.from_bytes(np.packbits(mask).tobytes())


def _search_list(
    classes: dict[int, int], literals: list[_Literal], max_rules: int, width: int
) -> list[_Rule] | None:
    """Return the shortest list that is found, if it has at most max_rules."""

    def compute_cost(item: tuple[int, list[_Rule]]) -> float:
        remaining, rules = item
        sizes = (math.sqrt((cells & remaining).bit_count()) for cells in classes.values())
        return sum(sizes) + _CONDITION_COST * _sum_costs(rules)

    beam: list[tuple[int, list[_Rule]]] = [(sum(classes.values()), [])]
    for _ in range(max_rules):
        complete = [
            [*rules, _Rule((), label)]
            for remaining, rules in beam
            for label, cells in classes.items()
            if not remaining & ~cells
        ]
        if complete:
            return min(complete, key=_sum_costs)
        successors: dict[int, list[_Rule]] = {}
        for remaining, rules in beam:
            for label, cells in classes.items():
                for conjunction, covered in _grow_pure_rules(remaining, cells, literals):
                    extended, rest = [*rules, _Rule(conjunction, label)], remaining & ~covered
                    successors[rest] = min(successors.get(rest, extended), extended, key=_sum_costs)
        beam = sorted(successors.items(), key=compute_cost)[:width]
    return None


def _sum_costs(rules: list[_Rule]) -> float:
    return sum(literal.cost for rule in rules for literal in rule.literals)


def _grow_pure_rules(
    remaining: int, positives: int, literals: list[_Literal]
) -> Iterator[tuple[tuple[_Literal, ...], int]]:
    """Yield conjunctions that match only positives among remaining, and the cells they match."""
    beam: list[tuple[tuple[_Literal, ...], int]] = (
        [((), remaining)] if remaining & positives else []
    )
    base_rate = (remaining & positives).bit_count() / remaining.bit_count()
    while beam:
        candidates: dict[int, tuple[float, tuple[_Literal, ...]]] = {}
        for conjunction, covered in beam:
            for literal in literals:
                cells = covered & literal.cells
                if cells != covered and (hit_count := (cells & positives).bit_count()):
                    gain = hit_count * math.log(hit_count / cells.bit_count() / base_rate)
                    candidates.setdefault(cells, (gain, (*conjunction, literal)))
        ranked = sorted(candidates, key=lambda cells: -candidates[cells][0])
        beam = [
            (candidates[cells][1], cells) for cells in ranked[:_RULE_BEAM] if cells & ~positives
        ]
        if pure := next((cells for cells in ranked if not cells & ~positives), 0):
            yield _remove_redundant_literals(candidates[pure][1], remaining, positives)
            beam = [item for item in beam if (item[1] & positives).bit_count() > pure.bit_count()]


def _remove_redundant_literals(
    conjunction: tuple[_Literal, ...], remaining: int, positives: int
) -> tuple[tuple[_Literal, ...], int]:
    def match_cells(literals: Sequence[_Literal]) -> int:
        cells = remaining
        for literal in literals:
            cells &= literal.cells
        return cells

    for literal in conjunction:
        others = tuple(other for other in conjunction if other is not literal)
        if not match_cells(others) & ~positives:
            conjunction = others
    return conjunction, match_cells(conjunction)
