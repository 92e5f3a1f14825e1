"""Prints what `tiercel imitate` read, and how well it copied that."""

from collections import defaultdict
from typing import TYPE_CHECKING

from tiercel.cli.console import print_notice

if TYPE_CHECKING:
    from tiercel.experiments.agreement import Agreement
    from tiercel.recordings import Recording

_MAX_LISTED_COLUMNS, _MAX_LISTED_ACTIONS = 64, 20
_MIN_CAP_COST = 0.005  # In agreement or balanced accuracy.


def group_columns(recording: Recording) -> dict[str, list[str]]:
    """Return the names of the columns that have each role."""
    names_by_role = defaultdict(list)
    for name, role in recording.column_roles.items():
        names_by_role[role].append(name)
    return names_by_role


def print_column_roles(recording: Recording) -> None:
    episode_count = 1 if recording.ends is None else int(recording.ends.sum())
    print(f"Read {len(recording):,} rows in {episode_count:,} episode{'s' * (episode_count > 1)}.")
    for role, names in group_columns(recording).items():
        omitted_count = len(names) - _MAX_LISTED_COLUMNS
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        print(f"  {role}: {', '.join(names[:_MAX_LISTED_COLUMNS])}{suffix}")


def print_agreement(agreement: Agreement, has_history: bool) -> None:
    print(
        f"A copy that did not see the last {agreement.test_row_count:,} agrees with "
        f"{agreement.fraction:.1%} of them."
    )
    if has_history and agreement.change_fraction is not None:
        print(
            f"Where the teacher changed its action, it agrees with {agreement.change_fraction:.1%}."
        )
    if scores := agreement.scores[:_MAX_LISTED_ACTIONS]:
        print(
            f"Balanced accuracy: {agreement.balanced_accuracy:.1%}. Majority baseline (always "
            f"the commonest action): {agreement.majority_fraction:.1%}."
        )
        print("  Recorded    Played  Recall  Action")
        for name, recorded, played, recalled in scores:
            recall = f"{recalled / recorded:.1%}" if recorded else "-"
            print(f"  {recorded:8,}  {played:8,}  {recall:>6}  {name}")
        if omitted_count := len(agreement.scores) - len(scores):
            print(f"  and {omitted_count:,} rarer actions")
    for expected, actual, count in agreement.confusions:
        print(f"  It chose {actual} where the teacher chose {expected}: {count:,}")
    for name, error, constant_error in agreement.errors:
        print(f"RMS error of {name}: {error:.3g}. That of a constant is {constant_error:.3g}.")


def print_cap_cost(capped: Agreement, uncapped: Agreement) -> None:
    """Print a notice if a copy with a much higher max_rules has more rules and is better."""
    gain = max(
        uncapped.fraction - capped.fraction, uncapped.balanced_accuracy - capped.balanced_accuracy
    )
    if uncapped.rule_count > capped.rule_count and gain >= _MIN_CAP_COST:
        print_notice(
            f"The rule cap (--max-rules) costs accuracy: {uncapped.rule_count:,} rules agree with "
            f"{uncapped.fraction:.1%}, at a balanced accuracy of {uncapped.balanced_accuracy:.1%}."
        )
