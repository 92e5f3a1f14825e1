"""The search for bounds that avoid a set of regions, and for a state within such bounds.

`space` is the tuple (term_starts, term_features, term_weights, parameters) of a `StateSpace`, and
bounds has one entry for each side. Every rounding step of an expression is monotonic, so its values
at two corners of a box are its exact minimum and maximum there.
"""

import math
from typing import Any

import numpy as np

from tiercel.array_types import Bools, Doubles, Ints
from tiercel.jit import jitable, kernel
from tiercel.policy.formulas import encode_total
from tiercel.policy.linear_conditions import round_total
from tiercel.rules.solver.state_space import MAX_ENCODED_ACTION

EMPTY, FOUND, OVER_BUDGET = range(3)
# The rows of the scratch arrays of `search_bounds`.
_TRAIL_SIDE, _LITERAL, _TRAIL_SIZE, _LIVE_COUNT, INTEGER_ROW_COUNT = range(5)

_OVERSHOOT = 0.8  # Of the violation, in a projection.
_MIN_MARGIN = 1e-4  # Relative.
_WALK_NOISE = 0.05  # Added to the distance of each move, before a random factor.
_RANDOM_MULTIPLIER, _RANDOM_MODULUS = 48271, 2**31 - 1  # Lehmer's generator.


@kernel
def search_bounds(
    bounds: Doubles,
    live: Ints,
    blockers: Any,
    space: Any,
    used: Ints,
    budget: int,
    current: Doubles,
    integers: Ints,
    trail_bounds: Doubles,
) -> tuple[int, int]:
    """Tighten bounds until they are disjoint from the blockers in live, by DPLL.

    Each branch is on the blocker with the fewest open bounds for its number of past conflicts
    (Boussemart et al. 2004). The result may still be empty because of its bounds on expressions.

    Args:
        blockers: Regions, as the tuple (starts, sides, thresholds, negations, conflict_counts).
        used: The expressions that bounds or those blockers refer to.
        current: Scratch: bounds, tightened by the range of each expression.

    Returns:
        The status, and the number of comparisons.
    """
    starts, sides, thresholds, negations, conflict_counts = blockers
    feature_count = bounds.size // 2 - len(space[3]) // 3
    for side in range(2 * feature_count):
        current[side] = bounds[side]
    live_count, trail_size, depth, work = live.size, 0, 0, 0
    while work < budget:
        is_conflict = not _update_expressions(bounds, space, used, feature_count, current)
        work += 8 * used.size + 1
        position, is_changed, best_literal, best_score = 0, False, -1, math.inf
        while position < live_count and not is_conflict:
            blocker, open_count, open_literal = live[position], 0, -1
            for literal in range(starts[blocker], starts[blocker + 1]):
                work += 1
                side = sides[literal]
                if current[side ^ 1] >= negations[literal]:
                    open_count = -1
                    break
                if current[side] < thresholds[literal]:
                    open_count += 1
                    if open_literal < 0:
                        open_literal = literal
            if open_count == 0:
                is_conflict = True
                conflict_counts[blocker] += 1
            elif open_count > 1:
                score = 4.0 ** min(open_count, 16) / (1 + conflict_counts[blocker])
                if score < best_score:
                    best_literal, best_score = open_literal, score
                position += 1
            else:
                if open_count == 1:
                    side, is_changed = sides[open_literal] ^ 1, True
                    integers[_TRAIL_SIDE, trail_size], trail_bounds[trail_size] = side, bounds[side]
                    bounds[side] = current[side] = negations[open_literal]
                    trail_size += 1
                live_count -= 1
                live[position], live[live_count] = live[live_count], blocker
        if is_conflict:
            if depth == 0:
                return EMPTY, work
            depth -= 1
            while trail_size > integers[_TRAIL_SIZE, depth]:
                trail_size -= 1
                side = integers[_TRAIL_SIDE, trail_size]
                bounds[side] = current[side] = trail_bounds[trail_size]
            literal, live_count = integers[_LITERAL, depth], integers[_LIVE_COUNT, depth]
            side, bound = sides[literal], thresholds[literal]
        elif is_changed:
            continue
        elif live_count == 0:
            return FOUND, work
        else:
            integers[_LITERAL, depth], integers[_LIVE_COUNT, depth] = best_literal, live_count
            integers[_TRAIL_SIZE, depth] = trail_size
            side, bound = sides[best_literal] ^ 1, negations[best_literal]
            depth += 1
        integers[_TRAIL_SIDE, trail_size], trail_bounds[trail_size] = side, bounds[side]
        bounds[side] = current[side] = bound
        trail_size += 1
    return OVER_BUDGET, work


@kernel
def mark_expressions(live: Ints, blockers: Any, feature_count: int, is_used: Bools) -> None:
    """Set is_used for each expression that the blockers in live refer to."""
    starts, sides = blockers[0], blockers[1]
    for blocker in live:
        for literal in range(starts[blocker], starts[blocker + 1]):
            if sides[literal] >= 2 * feature_count:
                is_used[sides[literal] // 2 - feature_count] = True


@kernel
def project_point(
    point: Doubles, bounds: Doubles, space: Any, used: Ints, is_integer: Bools, max_sweeps: int
) -> int:
    """Move point into bounds by relaxed projections (Motzkin and Schoenberg 1954).

    Return the number of sweeps that moved it. If that is below max_sweeps, point is a state that
    is exactly within bounds.
    """
    for feature in range(point.size):
        point[feature] = _clip_value(point[feature], bounds, feature, is_integer[feature])
    for sweep in range(max_sweeps):
        is_inside = True
        for index in used:
            side = 2 * (point.size + index)
            value = _round_expression(_sum_terms(point, space, index), space[3], index)
            if not bounds[side] <= value <= -bounds[side + 1]:
                is_inside, side = False, side + (value >= bounds[side])
                if not _move_point(point, side, bounds[side], bounds, space, is_integer):
                    return max_sweeps
        if is_inside:
            return sweep
    return max_sweeps


@kernel
def walk_point(
    point: Doubles,
    bounds: Doubles,
    live: Ints,
    blockers: Any,
    space: Any,
    used: Ints,
    is_integer: Bools,
    max_moves: int,
    values: Doubles,
) -> tuple[bool, int]:
    """Move point out of one blocker at a time, as WalkSAT does (Selman et al. 1994).

    On success, bounds are tightened around point until they are disjoint from the blockers.

    Args:
        values: Scratch: the value of each side at point.

    Returns:
        Whether it succeeded, and the number of comparisons.
    """
    starts, sides, thresholds, negations, _ = blockers
    for feature in range(point.size):
        point[feature] = _clip_value(point[feature], bounds, feature, is_integer[feature])
    position, random, work = 0, 1, 0
    for _ in range(max_moves):
        side, bound = _evaluate_sides(point, bounds, space, used, values), 0.0
        work += 4 * used.size + point.size
        if side >= 0:
            bound = bounds[side]
        else:
            for _ in range(live.size):
                position, work = (position + 1) % live.size, work + 2
                literal, stop = starts[live[position]], starts[live[position] + 1]
                while literal < stop and values[sides[literal]] >= thresholds[literal]:
                    literal += 1
                if literal == stop:
                    break
            else:
                for blocker in live:
                    literal = starts[blocker]
                    while values[sides[literal]] >= thresholds[literal]:
                        literal += 1
                    side = sides[literal] ^ 1
                    bounds[side] = max(bounds[side], negations[literal])
                return True, work
            min_cost = math.inf
            for literal in range(starts[live[position]], starts[live[position] + 1]):
                random = random * _RANDOM_MULTIPLIER % _RANDOM_MODULUS
                cost = (values[sides[literal]] - thresholds[literal] + _WALK_NOISE) * random
                if bounds[sides[literal]] < thresholds[literal] and cost < min_cost:
                    side, bound, min_cost = sides[literal] ^ 1, negations[literal], cost
        if side < 0 or not _move_point(point, side, bound, bounds, space, is_integer):
            break
    return False, work


@jitable
def _evaluate_sides(point: Doubles, bounds: Doubles, space: Any, used: Ints, out: Doubles) -> int:
    """Write each side's value into out. Return an expression's side that violates bounds, or -1."""
    for feature in range(point.size):
        out[2 * feature], out[2 * feature + 1] = point[feature], -point[feature]
    violated_side = -1
    for index in used:
        side = 2 * (point.size + index)
        value = _round_expression(_sum_terms(point, space, index), space[3], index)
        out[side], out[side + 1] = value, -value
        if not bounds[side] <= value <= -bounds[side + 1]:
            violated_side = side + (value >= bounds[side])
    return violated_side


@jitable
def _move_point(
    point: Doubles,
    side: int,
    bound: float,
    bounds: Doubles,
    space: Any,
    is_integer: Bools,
) -> bool:
    """Move point toward the bound of side, within bounds. Return False if no feature can move."""
    term_starts, features, weights, parameters = space
    sign, index = -1.0 if side % 2 else 1.0, side // 2 - point.size
    if index < 0:
        point[side // 2] = sign * bound
        return True
    total, edge = _sum_terms(point, space, index), _compute_total(sign * bound, parameters, index)
    width = abs(_compute_total(-sign * bounds[side ^ 1], parameters, index) - edge)
    margin = _OVERSHOOT * abs(edge - total) + _MIN_MARGIN * (1 + abs(edge))
    distance, squared_norm = abs(edge + sign * min(margin, width / 2) - total), 0.0
    for term in range(term_starts[index], term_starts[index + 1]):
        feature, is_rising = features[term], sign * weights[term] > 0
        if point[feature] != (-bounds[2 * feature + 1] if is_rising else bounds[2 * feature]):
            squared_norm += weights[term] ** 2
    if squared_norm == 0:
        return False
    for term in range(term_starts[index], term_starts[index + 1]):
        feature = features[term]
        moved = point[feature] + sign * distance * weights[term] / squared_norm
        point[feature] = _clip_value(moved, bounds, feature, is_integer[feature])
    return True


@jitable
def _sum_terms(point: Doubles, space: Any, index: int) -> float:
    term_starts, features, weights, parameters = space
    total: float = parameters[3 * index]
    for term in range(term_starts[index], term_starts[index + 1]):
        total += weights[term] * point[features[term]]
    return total


@jitable
def _update_expressions(
    bounds: Doubles, space: Any, used: Ints, feature_count: int, current: Doubles
) -> bool:
    """Write the range of each used expression into current. Return False if one is empty."""
    term_starts, features, weights, parameters = space
    for index in used:
        low = high = parameters[3 * index]
        for term in range(term_starts[index], term_starts[index + 1]):
            first = weights[term] * bounds[2 * features[term]]
            second = weights[term] * -bounds[2 * features[term] + 1]
            low, high = low + min(first, second), high + max(first, second)
        side = 2 * (feature_count + index)
        current[side] = max(bounds[side], _round_expression(low, parameters, index))
        current[side + 1] = max(bounds[side + 1], -_round_expression(high, parameters, index))
        if current[side] > -current[side + 1]:
            return False
    return True


@jitable
def _round_expression(total: float, parameters: Any, index: int) -> float:
    low, high = parameters[3 * index + 1], parameters[3 * index + 2]
    return np.float64(round_total(total) if math.isnan(low) else encode_total(total, low, high))


@jitable
def _compute_total(value: float, parameters: Any, index: int) -> float:
    """Invert `_round_expression`, up to rounding."""
    low, high = parameters[3 * index + 1], parameters[3 * index + 2]
    return value if math.isnan(low) else float(low + value * (high - low) / MAX_ENCODED_ACTION)


@jitable
def _clip_value(value: float, bounds: Doubles, feature: int, is_integer: bool) -> float:
    value = min(max(value, bounds[2 * feature]), -bounds[2 * feature + 1])
    return np.float64(np.float32(np.rint(value) if is_integer else value))
