"""The `tiercel` command. Commands import the library when they run, so that help is quick."""

import io
import sys

import typer

from tiercel.cli import reproduce
from tiercel.cli.absorb import absorb
from tiercel.cli.compile import compile_rules
from tiercel.cli.diff import diff
from tiercel.cli.eval import evaluate
from tiercel.cli.explain import explain
from tiercel.cli.export import export
from tiercel.cli.imitate import imitate
from tiercel.cli.play import play
from tiercel.cli.rules import print_rules
from tiercel.cli.serve import serve
from tiercel.cli.sweep import sweep
from tiercel.cli.train import train
from tiercel.cli.verify import verify

app = typer.Typer(
    help="Game characters that learn from examples and rewards, as rules you can read.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("train")(train)
app.command("imitate")(imitate)
app.command("play")(play)
app.command("rules")(print_rules)
app.command("compile")(compile_rules)
app.command("explain")(explain)
app.command("verify")(verify)
app.command("diff")(diff)
app.command("eval")(evaluate)
app.command("serve")(serve)
app.command("export")(export)
app.command("absorb")(absorb)
app.command("sweep")(sweep)
app.add_typer(reproduce.app, name="reproduce")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Rules are piped into files.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app()
    except (ValueError, OSError) as error:
        sys.exit(f"Error: {error}")
