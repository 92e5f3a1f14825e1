"""Regions: conjunctions of inclusive bounds on the columns of a `StateSpace`.

A region maps sides to bounds. Side 2 * column requires `value >= bound`, and side 2 * column + 1
requires `-value >= bound`. So a greater bound is always stricter, and `side ^ 1` is the opposite.
"""

import math
from collections.abc import Mapping

Region = Mapping[int, float]


def intersect_regions(first: Region, second: Region) -> Region | None:
    """Return the intersection, or None if its bounds on some column contradict each other."""
    result = dict(first)
    for side, bound in second.items():
        if bound > -first.get(side ^ 1, -math.inf):
            return None
        if bound > first.get(side, -math.inf):
            result[side] = bound
    return result


def contains_region(outer: Region, inner: Region) -> bool:
    """Return whether each bound of outer is implied by the same side of inner."""
    for side, bound in outer.items():  # noqa: SIM110 (a generator takes three times as long)
        if inner.get(side, -math.inf) < bound:
            return False
    return True
