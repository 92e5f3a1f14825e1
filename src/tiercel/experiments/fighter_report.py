"""The fighter experiments as the paper's Figures 2 and 4, with tables."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from tiercel.experiments.fighter import (
    BEHAVIOR_POLICIES,
    EVALUATION_FRACTIONS,
    GAMMAS,
    OPPONENT_CHANGES,
    STRATEGIES,
    FighterResults,
    Points,
    compute_score_difference,
    compute_score_ratio,
)
from tiercel.experiments.markdown import format_findings, format_table
from tiercel.experiments.plots import create_figure, plot_confidence_band
from tiercel.experiments.statistics import estimate_mean
from tiercel.games.fighter.scripted_opponents import OPPONENT_NAMES

_CHANGE_LABELS = [" to ".join(change) for change in OPPONENT_CHANGES]


def format_fighter_tables(results: FighterResults) -> str:
    """Return the tables and findings in Markdown."""
    recovery_cells = [
        f"{estimate_mean(results.compute_recovery_steps(strategy).mean(axis=0)):.0f}"
        for strategy in STRATEGIES
    ]
    return "\n\n".join(
        [
            "## From scratch (Figure 2)",
            f"Score ratio after {results.step_count:,} decisions, with 95% confidence intervals "
            "over the seeds. In brackets: the score difference per round.",
            _format_final_scores(results.from_scratch, OPPONENT_NAMES),
            "## Adaptation (Figure 4)",
            _format_final_scores(results.adaptation, _CHANGE_LABELS),
            "Decisions until 90% of the better behavior policy's final score difference:",
            format_table(STRATEGIES, [recovery_cells]),
            "## Gamma",
            "Final score ratio over all opponent changes, on the first three seeds.",
            _format_gamma_sweep(results.gamma_sweep),
            "## Findings",
            format_findings(results.evaluate_claims()),
        ]
    )


def plot_fighter_results(results: FighterResults) -> Figure:
    figure, subplots = create_figure(column_count=3, row_count=3, share_y_axis=False)
    figure.set_size_inches(12, 9)
    titles = [f"From scratch: {pattern}" for pattern in OPPONENT_NAMES]
    titles += [f"Adaptation: {label}" for label in _CHANGE_LABELS]
    steps = results.step_count * EVALUATION_FRACTIONS
    for index, strategy in enumerate(STRATEGIES):
        cases = [*results.from_scratch[strategy], *results.adaptation[strategy]]
        for axes, points in zip(subplots, cases, strict=True):
            plot_confidence_band(axes, steps, compute_score_ratio(points), strategy, f"C{index}")
    for axes, title in zip(subplots, titles, strict=True):
        axes.axhline(1, color="grey", linewidth=0.8)
        axes.set(title=title, ylim=(0, None))
    figure.supxlabel("Decisions")
    figure.supylabel("Score ratio (mean, 95% interval)")
    figure.legend(
        *subplots[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False
    )
    return figure


def _format_final_scores(points_by_strategy: dict[str, Points], case_labels: Sequence[str]) -> str:
    def format_cell(points: Points) -> str:
        ratio = estimate_mean(compute_score_ratio(points))
        return f"{ratio:.2f} ({compute_score_difference(points).mean():+.0f})"

    rows = [
        [label, *(format_cell(points_by_strategy[name][index, :, -1]) for name in STRATEGIES)]
        for index, label in enumerate(case_labels)
    ]
    return format_table(["Opponent", *STRATEGIES], rows)


def _format_gamma_sweep(gamma_sweep: dict[tuple[str, float], Points]) -> str:
    def format_cell(points: Points) -> str:
        return f"{estimate_mean(compute_score_ratio(points).mean(axis=0)):.2f}"

    rows = [
        [name, *(format_cell(gamma_sweep[name, gamma]) for gamma in GAMMAS)]
        for name in BEHAVIOR_POLICIES
    ]
    return format_table(["Behavior policy", *map(str, GAMMAS)], rows)
