"""`tiercel compile`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from tiercel.cli import options
from tiercel.cli.console import print_notice, print_saved
from tiercel.output_files import OutputFile


def compile_rules(
    path: Annotated[Path, Argument(metavar="RULES", help="Text as `tiercel rules` prints it.")],
    env_id: Annotated[
        str | None, Option("--game", help="A Gymnasium id that gives the features and actions.")
    ] = None,
    seed: options.Seed = 0,
    output: options.Output = options.DEFAULT_OUTPUT,
    force: options.Force = False,
) -> None:
    """Create an agent from written rules, and warn of those that can never act."""
    from tiercel.authoring import compile_lines
    from tiercel.rules.program import MAX_CHARACTERS
    from tiercel.rules.rule_checks import check_lines
    from tiercel.text import read_text

    output_file = OutputFile(output, force, [path])
    text = read_text(path, MAX_CHARACTERS)
    try:
        agent, lines = compile_lines(text, env_id, seed)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    for warning in check_lines(lines, agent.state_encoder):
        print_notice(f"Warning: {path}: {warning}")
    output_file.write(agent.serialize())
    print(f"Compiled {len(agent)} rules.")
    print_saved(output)
