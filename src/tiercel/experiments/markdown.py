"""Formatting results as Markdown tables."""

from collections.abc import Iterable, Sequence

from tiercel.experiments.statistics import Finding


def format_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def format_findings(findings: Iterable[Finding]) -> str:
    rows = [
        [finding.claim, "yes" if finding.reproduced else "**no**", finding.evidence]
        for finding in findings
    ]
    return format_table(["The paper's finding", "Reproduced", "Evidence"], rows)
