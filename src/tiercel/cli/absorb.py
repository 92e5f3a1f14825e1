"""`tiercel absorb`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import tiercel
from tiercel.cli import options
from tiercel.cli.console import print_notice, print_saved
from tiercel.output_files import OutputFile

_MAX_STATE_CHARACTERS = 2**26


def absorb(
    path: Annotated[Path, Argument(metavar="FILE", help="The agent that was exported.")],
    state_path: Annotated[
        Path, Argument(metavar="STATE", help="Its saved state, as a JSON list of numbers.")
    ],
    output: Annotated[Path, Option("--out", help="Where to save the new agent.")],
    untested: Annotated[
        bool, Option("--untested", help="Include what a 0.5 export learned from rewards.")
    ] = False,
    numbers_path: Annotated[
        Path | None,
        Option("--numbers-from", help="The export, if it has an earlier export's numbers."),
    ] = None,
    force: options.Force = False,
) -> None:
    """Create an agent from what an exported NPC has learned."""
    from tiercel.export.numbering import apply_numbering, load_numbering
    from tiercel.text import read_text

    output_file = OutputFile(output, force, [path, state_path, numbers_path])
    exported = tiercel.load(path)
    if numbers_path:
        exported = apply_numbering(exported, load_numbering(numbers_path))
    npc, text = tiercel.Shipped(exported), read_text(state_path, _MAX_STATE_CHARACTERS)
    try:
        numbers = list(map(float, json.loads(text)))
    except ValueError, TypeError, OverflowError, RecursionError:
        raise ValueError(f"{state_path} must hold a JSON list of numbers: [1, 0.5, ...]") from None
    if not npc.load_state(numbers):
        raise ValueError(
            f"{state_path} is not a state of {path}. Give the agent that was exported, and if the "
            "export kept an earlier one's numbers, give the export with --numbers-from."
        )
    if npc.has_untested_learning and not untested:
        print_notice(
            f"{state_path} is from a 0.5 export, whose learning from rewards was never tested and "
            "may be harmful. That part is left out. Add --untested to include it."
        )
    agent = npc.as_agent(untested)
    output_file.write(agent.serialize())
    print_saved(output, agent.has_network_policy)
