"""Finds a state that is inside one region and outside others, or proves that there is none."""

import math
from array import array
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tiercel.array_types import Doubles, Floats, Ints
from tiercel.rules.solver import kernels
from tiercel.rules.solver.linear_programs import Certificate, LinearProgram
from tiercel.rules.solver.regions import Region, intersect_regions
from tiercel.rules.solver.state_space import StateSpace

# Work is counted in comparisons, so that a result does not depend on the machine's speed.
WORK_LIMIT = 2 * 10**9
_REGION_COST, _SEARCH_COST, _PROGRAM_COST = 10**3, 10**4, 10**6

_MAX_SWEEPS, _MAX_MOVES = 400, 1000
_MAX_DECIMALS = 7
_MAX_EXACT_INTEGER = 2**23  # Its neighbors are exact in float32.


class UndecidedError(Exception):
    """Neither a state nor a proof was found. The message names the cause."""


class WorkLimitError(UndecidedError):
    def __init__(self) -> None:
        super().__init__("the search reached its work limit; a higher effort raises it")


class Witness(NamedTuple):
    """A state, and bounds around it within which every state also answers the query."""

    state: Floats
    bounds: Doubles
    expression_indices: Ints


class Solver:
    """Answers queries that share blockers, and the empty regions that earlier queries found.

    Attributes:
        remaining_work: Queries decrease it, and raise WorkLimitError once it is spent.
        assumes_magnitude: Whether a proof so far relies on `linear_programs.MAX_MAGNITUDE`.
    """

    def __init__(self, space: StateSpace, effort: float) -> None:
        if not 0 < effort <= 1e6:
            raise ValueError(f"effort is {effort}; expected a number above 0, up to 1e6.")
        self.space, self.assumes_magnitude = space, False
        self.work_limit = self.remaining_work = int(effort * WORK_LIMIT)
        self._blockers: tuple[Any, ...] = (array("q", [0]), *(array(code) for code in "qddq"))
        self._lemmas = self.add_blockers(space.exclusions)
        self._point = np.zeros(space.feature_count)

    def add_blockers(self, regions: Iterable[Region]) -> Ints:
        """Return an id for each region."""
        starts, sides, thresholds, negations, conflict_counts = self._blockers
        first_id = len(conflict_counts)
        for region in regions:
            for side, bound in sorted(region.items()):  # The search branches on features first.
                sides.append(side)
                thresholds.append(bound)
                negations.append(self.space.negate_bound(side, bound))
            starts.append(len(sides))
            conflict_counts.append(0)
        return np.arange(first_id, len(conflict_counts))

    def spend_work(self, region_count: int) -> None:
        """Account for a loop over regions outside the solver."""
        self.remaining_work -= _REGION_COST * region_count
        if self.remaining_work <= 0:
            raise WorkLimitError

    def find_witness(self, region: Region, *blocker_ids: Ints) -> Witness | None:
        """Return a state in region and in none of the blockers, or None if there is none."""
        pending, skipped = [region], np.zeros(0, np.int64)
        while pending:
            live = np.concatenate([self._lemmas, skipped, *blocker_ids])
            if not (leaf := self._search_bounds(pending[-1], live)):
                pending.pop()
                continue
            if self._project_point(self._point, *leaf, _MAX_SWEEPS):
                return Witness(self._point.astype(np.float32), *leaf)
            bounds = leaf[0]
            sides = np.flatnonzero(bounds > self.space.domain).tolist()
            program = LinearProgram(self.space, bounds, sides)
            result = self._solve_program(program, *leaf)
            if isinstance(result, Witness):
                return result
            if result:
                self._lemmas = np.r_[self._lemmas, self.add_blockers([result.region])]
                self.assumes_magnitude |= result.assumes_magnitude
            elif halves := self._split_integer_feature(pending[-1], program, bounds):
                pending[-1:] = halves
            else:  # Another part of region may still have a state.
                leaf_region = {side: float(bounds[side]) for side in sides}
                skipped = np.r_[skipped, self.add_blockers([leaf_region])]
        if len(skipped):
            raise UndecidedError("weighted sums meet within their rounding error")
        return None

    def simplify_state(self, witness: Witness) -> Floats:
        """Return a state within the witness's bounds, with as few digits as it allows."""
        point = witness.state.astype(np.float64)
        for feature, value in enumerate(point.tolist()):
            candidates = [0.0]
            for scale in (10.0**decimals for decimals in range(_MAX_DECIMALS)):
                candidates += [math.floor(value * scale) / scale, math.ceil(value * scale) / scale]
            for candidate in np.array(candidates, np.float32).tolist():
                moved = point.copy()
                moved[feature] = candidate
                is_inside = self._project_point(moved, *witness[1:], max_sweeps=1)
                if is_inside and moved[feature] == candidate:
                    point = moved
                    break
        return point.astype(np.float32)

    def _search_bounds(self, region: Region, live: Ints) -> tuple[Doubles, Ints] | None:
        """Return bounds that avoid the blockers in live, and the expressions that are involved."""
        space = self.space
        bounds, is_used = np.array(space.domain), np.zeros(len(space.expressions), bool)
        for side, bound in region.items():
            bounds[side] = bound
            if side >= 2 * space.feature_count:
                is_used[side // 2 - space.feature_count] = True
        if space.expressions:
            kernels.mark_expressions(live, self._blockers, space.feature_count, is_used)
        used, capacity = is_used.nonzero()[0], len(self._blockers[1]) + 1
        self.remaining_work -= _SEARCH_COST + len(live) + len(bounds)
        if len(used) and self._walk_point(bounds, live, used):
            return bounds, used
        status, work = kernels.search_bounds(
            bounds,
            live,
            self._blockers,
            self._get_expression_arrays(),
            used,
            self.remaining_work,
            np.empty(len(bounds)),
            np.empty((kernels.INTEGER_ROW_COUNT, capacity), np.int64),
            np.empty(capacity),
        )
        self.remaining_work -= work
        if status == kernels.OVER_BUDGET:
            raise WorkLimitError
        return (bounds, used) if status == kernels.FOUND else None

    def _walk_point(self, bounds: Doubles, live: Ints, used: Ints) -> bool:
        """Try a local search from the last witness. Unlike DPLL, it keeps the sums consistent."""
        point, values = self._point.copy(), np.empty(len(bounds))
        problem = bounds, live, self._blockers, self._get_expression_arrays(), used
        is_found, work = kernels.walk_point(
            point, *problem, self.space.is_integer, _MAX_MOVES, values
        )
        self.spend_work(work // _REGION_COST)
        if is_found:
            self._point = point
        return is_found

    def _project_point(self, point: Doubles, bounds: Doubles, used: Ints, max_sweeps: int) -> bool:
        arrays, is_integer = self._get_expression_arrays(), self.space.is_integer
        sweep_count = kernels.project_point(point, bounds, arrays, used, is_integer, max_sweeps)
        self.remaining_work -= 8 * sweep_count * len(used)
        return sweep_count < max_sweeps

    def _solve_program(
        self, program: LinearProgram, bounds: Doubles, used: Ints
    ) -> Witness | Certificate | None:
        """Unless there is a witness, this leaves _point at the program's solution."""
        self._point[:] = 0  # The projections may have diverged.
        for keep_equalities in (False, True):
            self.remaining_work -= _PROGRAM_COST
            if (multipliers := program.maximize_margin(self._point, keep_equalities)) is None:
                continue
            if self._project_point(rounded := self._point.copy(), bounds, used, _MAX_SWEEPS):
                self._point = rounded
                return Witness(rounded.astype(np.float32), bounds, used)
            if certificate := program.prove_empty(multipliers):
                return certificate
        return None

    def _split_integer_feature(
        self, region: Region, program: LinearProgram, bounds: Doubles
    ) -> list[Region]:
        """Split region at the program's most fractional integer feature that has several values."""
        features = [
            feature
            for feature in program.features
            if self.space.is_integer[feature]
            and bounds[2 * feature] < -bounds[2 * feature + 1]
            and abs(self._point[feature]) < _MAX_EXACT_INTEGER
        ]
        if not features:
            return []
        feature = min(features, key=lambda one: abs(self._point[one] % 1 - 0.5))
        value = min(max(self._point[feature], bounds[2 * feature]), -bounds[2 * feature + 1] - 1)
        below = float(math.floor(value))
        halves = {2 * feature + 1: -below}, {2 * feature: below + 1}
        parts = (intersect_regions(region, half) for half in halves)
        return [part for part in parts if part is not None]

    def _get_expression_arrays(self) -> tuple[Any, ...]:
        space = self.space
        return space.term_starts, space.term_features, space.term_weights, space.parameters
