"""`tiercel diff`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import tiercel
from tiercel.cli import options
from tiercel.cli.console import print_notice
from tiercel.cli.verify import Effort

if TYPE_CHECKING:
    from tiercel.rules.diff import Change

# Git gives a driver a path; the file, hash and mode of each version; and two more for a rename.
_GIT_ARGUMENT_COUNTS = 7, 9
_GIT_ABSENT_FILE = "/dev/null"  # On every system.


def diff(
    arguments: Annotated[
        list[str], Argument(metavar="OLD NEW", help="Two saved agents, or a git diff driver's.")
    ],
    max_changes: Annotated[
        int, Option("--limit", min=0, help="Print this many changes at most. 0 prints all.")
    ] = 20,
    exit_code: Annotated[
        bool, Option("--exit-code", help="Exit with 1 if the agents differ.")
    ] = False,
    effort: Effort = 1,
    as_json: options.AsJson = False,
) -> None:
    """Print where two agents act differently, as rules, most frequent first."""
    if len(arguments) in _GIT_ARGUMENT_COUNTS:
        _print_git_diff(arguments[0], arguments[1], arguments[4], max_changes or None, effort)
        return
    if len(arguments) != 2:
        raise ValueError(f"Expected the two files OLD and NEW, but got {len(arguments)}.")
    old, new = (tiercel.load(Path(argument)) for argument in arguments)
    result = tiercel.diff(old, new, effort)
    if as_json:
        data = {
            "changes": list(map(_serialize_change, result.changes[: max_changes or None])),
            "change_count": len(result.changes),
            "state_count": result.state_count,
            "range_changes": result.range_changes,
            "undecided": result.undecided,
            "assumptions": result.assumptions,
        }
        print(json.dumps(data))
    else:
        if result:
            print(result.format_text(max_changes or None), flush=True)
        else:
            print_notice("The agents act alike in every state.")
        for assumption in result.assumptions:
            print_notice(f"Assumption: {assumption}")
    if result.undecided or (exit_code and result):
        raise Exit(1)


def _print_git_diff(
    name: str, old_path: str, new_path: str, max_changes: int | None, effort: float
) -> None:
    """Git stops at a driver that fails, so agents that cannot be compared are not an error."""
    print(f"--- a/{name}\n+++ b/{name}")
    try:
        if _GIT_ABSENT_FILE in (old_path, new_path):
            sign, path = ("+", new_path) if old_path == _GIT_ABSENT_FILE else ("-", old_path)
            print("\n".join(f"{sign}{rule.statement}" for rule in tiercel.load(path).rules()))
        else:
            result = tiercel.diff(tiercel.load(old_path), tiercel.load(new_path), effort)
            print(result.format_text(max_changes) or "# The agents act alike in every state.")
    except ValueError as error:
        print(f"# The files differ, and cannot be compared. {error}")


def _serialize_change(change: Change) -> dict[str, Any]:
    return {
        "conditions": change.conditions,
        "exceptions": change.exceptions,
        "old_action": change.old_action,
        "new_action": change.new_action,
        "count": change.count,
        "example": change.example.values,
    }
