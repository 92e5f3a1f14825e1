"""`tiercel verify`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import tiercel
from tiercel.cli import options

if TYPE_CHECKING:
    from tiercel.rules.verifier import Verdict

Effort = Annotated[
    float, Option("--effort", help="Multiplies the work limit, past which a result is undecided.")
]


def verify(
    path: options.AgentFile,
    specification_path: Annotated[
        Path, Argument(metavar="SPEC", help="Lines such as: EXPECT Flee IF health < 10")
    ],
    effort: Effort = 1,
    as_json: options.AsJson = False,
) -> None:
    """Prove what an agent does in every state. Exit with 1 unless every line is proved."""
    from tiercel.rules.program import MAX_CHARACTERS
    from tiercel.text import read_text

    agent, text = tiercel.load(path), read_text(specification_path, MAX_CHARACTERS)
    try:
        result = tiercel.verify(agent, text, effort)
    except ValueError as error:
        raise ValueError(f"Cannot verify {path} against {specification_path}. {error}") from None
    if as_json:
        verdicts = list(map(_serialize_verdict, result.verdicts))
        print(json.dumps({"verdicts": verdicts, "assumptions": result.assumptions}))
    else:
        print(result)
    if not result:
        raise Exit(1)


def _serialize_verdict(verdict: Verdict) -> dict[str, Any]:
    data: dict[str, Any] = {
        "line": verdict.line_number,
        "expectation": verdict.statement,
        "status": verdict.status,
        "note": verdict.note,
    }
    if verdict.counterexample and (explanation := verdict.explanation) is not None:
        data["counterexample"] = verdict.counterexample.values
        data["action"] = explanation.action
        data["rules"] = [rule.statement for rule in (*explanation, *explanation.bans)]
    return data
