"""Plotting learning curves without a display."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from tiercel.experiments.statistics import estimate_mean


def create_figure(
    column_count: int, row_count: int = 1, share_y_axis: bool = True
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(5 * column_count, 4.4 * row_count), dpi=100, layout="constrained")
    grid = figure.subplots(row_count, column_count, sharey=share_y_axis, squeeze=False)
    subplots = list(grid.flat)
    for axes in subplots:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, subplots


def plot_confidence_band(axes: Axes, x: ArrayLike, runs: ArrayLike, label: str, color: str) -> None:
    """Plot the mean of runs, of shape (run_count, len(x)), with its 95% confidence interval."""
    estimate = estimate_mean(runs)
    axes.plot(x, estimate.mean, color=color, label=label)
    axes.fill_between(x, estimate.low, estimate.high, color=color, alpha=0.15, linewidth=0)
