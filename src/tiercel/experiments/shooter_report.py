"""The shooter experiment as the paper's Tables 7 and 8 and Figures 8 and 9."""

from matplotlib.figure import Figure

from tiercel.array_types import Doubles
from tiercel.experiments.markdown import format_findings, format_table
from tiercel.experiments.plots import create_figure, plot_confidence_band
from tiercel.experiments.shooter import BOTS, ShooterResults
from tiercel.experiments.statistics import estimate_mean

# Feng and Tan's results in Unreal Tournament after 5, 10 and 20 matches, as mean ± error.
_REPORTED_MATCHES = (5, 10, 20)
type _PublishedTable = dict[str, tuple[tuple[float, float], ...]]
_PUBLISHED_SCORE_DIFFERENCES: _PublishedTable = {
    "il": ((0.10, 3.68), (0.49, 4.24), (1.19, 3.86)),
    "oil": ((0.22, 4.18), (0.45, 5.12), (1.01, 2.30)),
    "rl": ((1.14, 3.52), (7.04, 3.11), (8.30, 4.16)),
    "ql": ((2.50, 5.34), (2.90, 3.34), (6.60, 5.41)),
    "dsl": ((7.28, 1.96), (7.72, 4.23), (8.72, 4.66)),
    "mml": ((7.25, 3.64), (7.10, 4.36), (7.68, 4.62)),
}
_PUBLISHED_RULE_COUNTS: _PublishedTable = {
    "il": ((36, 2.12), (40, 2.82), (42, 1.41)),
    "oil": ((35, 1.73), (39, 2.51), (43, 2.64)),
    "rl": ((72, 5.95), (89, 4.60), (111, 6.10)),
    "ql": ((85, 5.77), (93, 2.14), (113, 4.34)),
    "dsl": ((50, 0.50), (72, 2.49), (112, 2.51)),
    "mml": ((70, 3.82), (88, 5.19), (103, 5.70)),
}
_BOTS_BY_FIGURE = {
    "Figure 8: IL, RL, DSL and QL": ("il", "rl", "dsl", "ql", "default"),
    "Figure 9: the bots that learn online": ("oil", "rl", "mml"),
}


def format_shooter_tables(results: ShooterResults) -> str:
    """Return the tables and findings in Markdown."""
    return "\n\n".join(
        [
            "## Score difference (Table 7)",
            _format_comparison(results.score_differences, _PUBLISHED_SCORE_DIFFERENCES, "+.1f"),
            "## Codes (Table 8)",
            _format_comparison(results.rule_counts, _PUBLISHED_RULE_COUNTS, ".0f"),
            "Tiercel's results are means with 95% confidence intervals over the sets. The paper's "
            "are from Unreal Tournament, so compare rankings and trends, not magnitudes.",
            "## Findings",
            format_findings(results.check_findings()),
        ]
    )


def plot_shooter_results(results: ShooterResults) -> Figure:
    figure, subplots = create_figure(column_count=2)
    for axes, (title, bots) in zip(subplots, _BOTS_BY_FIGURE.items(), strict=True):
        axes.axhline(0, color="grey", linewidth=0.8)
        for bot in bots:
            sets, color = results.score_differences[bot], f"C{BOTS.index(bot)}"
            plot_confidence_band(axes, range(1, sets.shape[1] + 1), sets, _format_label(bot), color)
            if bot in _PUBLISHED_SCORE_DIFFERENCES:
                means = [mean for mean, _ in _PUBLISHED_SCORE_DIFFERENCES[bot]]
                axes.plot(_REPORTED_MATCHES, means, "D", color=color, markerfacecolor="white")
        axes.plot([], [], "D", color="black", markerfacecolor="white", label="paper (Unreal)")
        axes.set(title=title, xlabel="Match", xticks=(1, 5, 10, 15, 20))
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.14), ncols=3, frameon=False)
    subplots[0].set_ylabel("Kills ahead of the Hunter (mean, 95% interval)")
    return figure


def _format_label(bot: str) -> str:
    return bot if bot == "default" else bot.upper()


def _format_comparison(
    measured: dict[str, Doubles], published: _PublishedTable, format_spec: str
) -> str:
    played_matches = [match for match in _REPORTED_MATCHES if match <= measured["il"].shape[1]]
    rows = []
    for bot, sets in measured.items():
        measured_cells = [
            f"{estimate_mean(sets[:, match - 1]):{format_spec}}" for match in played_matches
        ]
        published_cells = [
            f"{mean:{format_spec}} ± {error:.1f}" for mean, error in published.get(bot, ())
        ] or [""] * len(_REPORTED_MATCHES)
        rows.append([_format_label(bot), *measured_cells, *published_cells])
    headers = ["Bot", *(f"Match {match}" for match in played_matches)]
    headers += [f"Paper, {match}" for match in _REPORTED_MATCHES]
    return format_table(headers, rows)
