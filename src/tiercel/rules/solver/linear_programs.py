"""Bounds on several weighted sums at once.

HiGHS proposes a point and dual multipliers. Neither is trusted: the caller tests the point in the
arithmetic of `act`, and the multipliers must pass Farkas' lemma in rational arithmetic.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tiercel.array_types import Doubles
from tiercel.rules.solver.regions import Region
from tiercel.rules.solver.state_space import MAX_ENCODED_ACTION, StateSpace

# Rounding errors are bounded for features up to this magnitude, if they have no declared bound.
MAX_MAGNITUDE = 1e9

_INFINITY = 1e19  # HiGHS takes larger numbers for infinite.
_EPSILON = Fraction(1, 2**52)  # Twice the relative error of one float64 operation.
_MIN_FLOAT32 = Fraction(1, 2**149)  # Every float32 is a multiple of it.
_RESIDUAL_TOLERANCE = 1e-10  # Relative. A smaller weight in a certificate is the solver's noise.
_MAX_DENOMINATOR = 10**4
_EQUALITY_WIDTH = 1e-6  # Relative.


class Certificate(NamedTuple):
    """A region that has no state. assumes_magnitude: whether that relies on MAX_MAGNITUDE."""

    region: Region
    assumes_magnitude: bool


class LinearProgram:
    """One inequality for each side in sides, apart from those of features.

    Attributes:
        features: Its variables: the features in those expressions.
    """

    def __init__(self, space: StateSpace, bounds: Doubles, sides: Sequence[int]) -> None:
        sides = [side for side in sides if side >= 2 * space.feature_count]
        self._space, self._bounds, self._sides = space, bounds, sides
        self._expressions = [space.expressions[side // 2 - space.feature_count] for side in sides]
        self.features = sorted({index for one in self._expressions for index, _ in one.terms})
        positions = {feature: position for position, feature in enumerate(self.features)}
        # matrix @ point >= limits
        self._matrix, self._limits = np.zeros((len(sides), len(positions))), np.empty(len(sides))
        for row, (side, expression) in enumerate(zip(sides, self._expressions, strict=True)):
            sign, limit = -1 if side % 2 else 1, bounds[side]
            for feature, weight in expression.terms:
                self._matrix[row, positions[feature]] = sign * weight
            if expression.action_range:
                low, high = expression.action_range
                limit = sign * low + limit * (high - low) / MAX_ENCODED_ACTION
            self._limits[row] = limit - sign * expression.intercept
        self._scales = np.abs(self._matrix).max(axis=1, initial=0)
        self._scales[self._scales == 0] = 1

    def maximize_margin(self, point: Doubles, keep_equalities: bool) -> Doubles | None:
        """Move point to where its least distance to an inequality is greatest.

        Return the dual multipliers, or None if the solver failed. With keep_equalities, a sum that
        is confined to one value needs no distance.
        """
        from scipy.optimize import linprog  # It takes longer to import than most proofs take.

        sides, features = np.array(self._sides), np.array(self.features, np.int64)
        widths = -self._bounds[sides ^ 1] - self._bounds[sides]
        is_equality = widths <= _EQUALITY_WIDTH * np.maximum(np.abs(self._bounds[sides]), 1e-30)
        margins = np.where(is_equality & keep_equalities, 0, 1)
        box = np.column_stack([self._bounds[2 * features], -self._bounds[2 * features + 1]])
        box = np.where(np.abs(box) < _INFINITY, box, [-np.inf, np.inf])
        result = linprog(
            np.r_[np.zeros(len(features)), -1],
            np.column_stack([-self._matrix / self._scales[:, None], margins]),
            np.clip(-self._limits / self._scales, -_INFINITY, _INFINITY),
            bounds=np.vstack([box, [-np.inf, 1]]),
            options={"presolve": False},
        )
        if not result.success:
            return None
        point[features] = result.x[:-1]
        multipliers: Doubles = np.maximum(-result.ineqlin.marginals, 0) / self._scales
        return multipliers

    def prove_empty(self, multipliers: Doubles) -> Certificate | None:
        """Return a certificate if multipliers combine the inequalities into a contradiction."""
        rows = np.flatnonzero(multipliers).tolist()
        exact = {row: Fraction(multipliers[row] / multipliers.max()) for row in rows}
        # Inequalities that only touch, as in a < b < c <= a, need multipliers without any error.
        rounded = {row: value.limit_denominator(_MAX_DENOMINATOR) for row, value in exact.items()}
        return self._check_multipliers(rounded) or self._check_multipliers(exact)

    def _check_multipliers(self, multipliers: dict[int, Fraction]) -> Certificate | None:
        region, minimum, assumes_magnitude = {}, Fraction(0), False
        residuals: defaultdict[int, Fraction] = defaultdict(Fraction)
        scales: defaultdict[int, float] = defaultdict(float)
        for row, multiplier in multipliers.items():
            side = self._sides[row]
            region[side] = float(self._bounds[side])
            limit, is_assumed = self._compute_exact_limit(row)
            minimum += multiplier * limit
            assumes_magnitude |= is_assumed
            for feature, weight in self._expressions[row].terms:
                residuals[feature] += multiplier * Fraction(-weight if side % 2 else weight)
                scales[feature] += float(multiplier) * abs(weight)
        maximum = Fraction(0)  # Of the combined sum, within the bounds on features.
        for feature, residual in residuals.items():
            if abs(residual) > _RESIDUAL_TOLERANCE * scales[feature]:
                side = 2 * feature + (residual > 0)
                maximum -= abs(residual) * Fraction(self._bounds[side])
                if self._bounds[side] > self._space.domain[side]:
                    region[side] = float(self._bounds[side])
            elif residual:
                magnitude, is_assumed = self._get_magnitude(feature)
                maximum += abs(residual) * magnitude
                assumes_magnitude |= is_assumed
        return Certificate(region, assumes_magnitude) if maximum < minimum else None

    def _compute_exact_limit(self, row: int) -> tuple[Fraction, bool]:
        """Return a lower bound on the real sum of a row's terms, wherever the row holds.

        The second result is whether it relies on MAX_MAGNITUDE.
        """
        side, (terms, intercept, action_range) = self._sides[row], self._expressions[row]
        sign, bound = -1 if side % 2 else 1, np.float32(self._bounds[side])
        previous = np.nextafter(bound, np.float32(-np.inf))
        limit = (Fraction(float(bound)) + Fraction(float(previous))) / 2
        limit -= 2 * _EPSILON * abs(limit)
        if action_range:
            low, high = map(Fraction, action_range)
            limit = sign * low + limit * (high - low) / MAX_ENCODED_ACTION
            limit -= 4 * _EPSILON * (abs(low) + abs(high))
        limit -= sign * Fraction(intercept)
        is_assumed = False
        if action_range or len(terms) > 2:  # Otherwise only the result is rounded.
            total = abs(Fraction(intercept))
            for feature, weight in terms:
                magnitude, is_unbounded = self._get_magnitude(feature)
                total += abs(Fraction(weight)) * magnitude
                is_assumed |= is_unbounded
            limit -= (len(terms) + 1) * _EPSILON * total
        if all(weight.is_integer() for _, weight in terms):
            is_integer = all(self._space.is_integer[feature] for feature, _ in terms)
            quantum = Fraction(1) if is_integer else _MIN_FLOAT32
            limit = math.ceil(limit / quantum) * quantum
        return limit, is_assumed

    def _get_magnitude(self, feature: int) -> tuple[Fraction, bool]:
        """Return a bound on a feature's absolute value, and whether it is only assumed."""
        bounds = [abs(bound) for bound in self._space.domain[2 * feature : 2 * feature + 2]]
        magnitude = max(MAX_MAGNITUDE if bound >= _INFINITY else bound for bound in bounds)
        return Fraction(magnitude), max(bounds) >= _INFINITY
