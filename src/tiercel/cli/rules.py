"""`tiercel rules`."""

import csv
import sys
from typing import Annotated

from typer import Option

import tiercel
from tiercel.cli import options
from tiercel.cli.console import print_notice


def print_rules(
    path: options.AgentFile,
    max_rules: Annotated[
        int | None,
        Option("--summary", min=1, help="Print at most this many rules that act like it."),
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print a table.")] = False,
) -> None:
    """Print an agent's rules, as text that `compile` reads back."""
    agent = tiercel.load(path)
    if max_rules:
        agent, agreement = tiercel.summarise(agent, max_rules)
        comment = f"# A summary. It makes {agreement:.1%} of the agent's decisions."
        print(comment, file=sys.stderr if as_csv else sys.stdout)
    if as_csv:
        if agent.has_network_policy:
            print_notice(
                "The policy is a network, so the table has only its constraints. "
                "Add --summary 20 to distill rules."
            )
        # Each statement begins with a keyword, so no spreadsheet takes it for a formula.
        rows = [
            (rule.statement, f"{rule.value:.6g}", rule.support, rule.measure)
            for rule in agent.rules()
        ]
        header = "rule", "value", "support", "measure"
        csv.writer(sys.stdout, lineterminator="\n").writerows([header, *rows])
    else:
        print(agent.rules_text())
