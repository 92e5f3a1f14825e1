"""The geometry of the learning curve. Coordinates are fractions of the chart's width and height."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tiercel.experiments.statistics import Estimate, estimate_mean
from tiercel.training.collector import Episode
from tiercel.training.run_files import EpisodeMetrics

_MAX_POINTS = 200
_MAX_TICK_INTERVALS = 6


def build_curve(
    metrics: Sequence[EpisodeMetrics],
    start_episodes: Sequence[Episode],
    episodes_by_step: Mapping[int, Sequence[Episode]],
) -> dict[str, Any] | None:
    """Return the chart's parts. metrics are those of training, and the episodes are greedy."""
    if len(metrics) < 2:
        return None
    has_scores = all(row.score_difference is not None for row in metrics) and all(
        "score_difference" in one.info for episodes in episodes_by_step.values() for one in episodes
    )

    def estimate(episodes: Sequence[Episode]) -> Estimate:
        values = [
            one.info["score_difference"] if has_scores else one.total_reward for one in episodes
        ]
        return Estimate(*np.nan_to_num(estimate_mean(values)))

    rows = [(row.step, row.score_difference if has_scores else row.total_reward) for row in metrics]
    groups = np.array_split(np.array(rows, float), min(len(rows), _MAX_POINTS))
    steps, values = np.array([group.mean(axis=0) for group in groups]).T
    trend = [values[max(end - len(values) // 10, 0) : end + 1].mean() for end in range(len(values))]
    greedy = {step: estimate(episodes) for step, episodes in episodes_by_step.items() if episodes}
    means = [*values, *(one.mean for one in greedy.values())]
    # The interval of a few episodes can be far wider than the curve, so it may be cut off.
    reach = (max(means) - min(means)) / 4
    ends = [one.mean + sign * min(one.margin, reach) for one in greedy.values() for sign in (-1, 1)]
    y_ticks = _list_ticks(min(means + ends), max(means + ends))
    last_step = max(metrics[-1].step, *greedy, 1)

    def scale(value: float) -> float:
        return min(max((value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 0), 1)

    return {
        "title": "Score difference" if has_scores else "Return",
        "x_ticks": [
            (tick / last_step, f"{tick:,.0f}")
            for tick in _list_ticks(0, last_step)
            if tick <= last_step and tick.is_integer()
        ],
        "y_ticks": [(scale(tick), f"{tick:g}") for tick in y_ticks],
        "lines": [
            list(zip(steps / last_step, map(scale, line), strict=True)) for line in (values, trend)
        ],
        "start": scale(estimate(start_episodes).mean) if start_episodes else None,
        "greedy": [
            (
                step / last_step,
                *map(scale, (one.low, one.mean, one.high)),
                f"Step {step:,}: {one:.4g} in {len(episodes_by_step[step])} episodes",
            )
            for step, one in greedy.items()
        ],
    }


def _list_ticks(low: float, high: float) -> list[float]:
    """Return at least two round numbers whose range includes low and high."""
    span = max(high - low, 1e-6 * abs(high)) if high > low else max(abs(high), 1)
    power = 10.0 ** math.floor(math.log10(span / _MAX_TICK_INTERVALS))
    step = next(
        power * one for one in (1, 2, 5, 10, 20) if power * one * _MAX_TICK_INTERVALS >= span
    )
    first = math.floor(low / step)
    return [step * index for index in range(first, max(math.ceil(high / step), first + 1) + 1)]
